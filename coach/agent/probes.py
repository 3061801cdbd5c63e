"""The default critic and PRM: two linear probes on the starting policy's sketches of replies.

Sketches never change, so both are fitted anew to all remembered steps in every iteration, with no pass of the model.
Leaving out each episode is exact and cheap too, so trust needs no held-out device steps.
Shapes: S steps, N candidates, D the width of a sketch.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace

import torch
from torch import Tensor

from coach.agent.reading import Reader
from critic.diagnostics import calibration_metrics
from critic.ridge import earned_trust, fit_ridge
from critic.update import fit_metrics
from rollout.model.sketching import WIDTH
from rollout.types import Candidate, Group, Metrics

REMEMBERED_STEPS = 8192
RETURN_NOISE, LABEL_NOISE = 1.0, 0.1  # ridge penalties. A return is mostly luck, and a label is mostly right
UNTRIED = 0.5  # the reward of a reply that is like none with a label


@dataclass(frozen=True)
class Evidence:
    """What the probes remember of executed actions."""

    ran: Tensor  # [S, D], their sketches
    screens: Tensor  # [S, D], the mean sketch of each one's candidates
    returns: Tensor  # [S], NaN where there is none
    labels: Tensor  # [S], likewise
    episodes: Tensor  # [S], rising

    @classmethod
    def none(cls) -> "Evidence":
        sketches, numbers = torch.zeros(0, WIDTH, dtype=torch.half), torch.zeros(0)
        return cls(sketches, sketches.clone(), numbers, numbers.clone(), numbers.long())

    def followed_by(self, new: "Evidence") -> "Evidence":
        """The oldest steps make room."""
        later = vars(new) | {"episodes": new.episodes + (self.episodes[-1] + 1 if len(self.episodes) else 0)}
        keep = max(REMEMBERED_STEPS, len(new.episodes))
        return Evidence(
            **{name: torch.cat([old, later[name].to(old.dtype)])[-keep:] for name, old in vars(self).items()}
        )


@dataclass(frozen=True)
class Fit:
    q: Tensor = field(default_factory=lambda: torch.zeros(WIDTH))
    prm: Tensor = field(default_factory=lambda: torch.zeros(WIDTH))
    mean_return: float = 0.0
    critic_trust: float = 0.0  # in the differences among a screen's candidates
    value_trust: float = 0.0  # in those between screens
    prm_trust: float = 0.0

    def expectation(self, ran: Tensor, screen: Tensor) -> Tensor:
        """How far above the mean a return should be, from the probe's values of the action and its screen. All [S]."""
        return self.value_trust * screen + self.critic_trust * (ran - screen)


def by_action(candidates: Sequence[Candidate], sketches: Tensor) -> Tensor:
    """Candidates with one action share the mean of their sketches, so no thought is worth more. [N, D] -> [N, D]."""
    kinds = [candidate.action or candidate.text for candidate in candidates]
    distinct = list(dict.fromkeys(kinds))
    means = torch.stack([sketches[[kind == own for kind in kinds]].mean(dim=0) for own in distinct])
    return means[[distinct.index(kind) for kind in kinds]]


class Probes:
    def __init__(self, reader: Reader, is_prm: bool) -> None:
        """Unless it `is_prm`, only the critic is fitted."""
        self.reader, self.is_prm = reader, is_prm
        self.evidence, self.fit = Evidence.none(), Fit()

    @property
    def episodes(self) -> int:
        return len(self.evidence.episodes.unique())

    def observe(self, groups: Sequence[Group]) -> list[Tensor]:
        """Of groups with the executed candidate and then the screen's: its sketch and their mean, [2, D] each.

        A lone candidate has no rivals to tell its screen's value, so it is measured against the mean return.
        """
        pooled = map(by_action, [group.candidates for group in groups], self.reader.sketches(groups))
        return [torch.stack([own[0], own[1:].mean(dim=0) * (len(own) > 2)]).half() for own in pooled]

    def q(self, groups: Sequence[Group]) -> list[Tensor]:
        """Each group's values. Equal actions' are equal to the last bit."""
        if not self.reader.sketcher:
            return [torch.zeros(len(group.candidates)) for group in groups]
        values = [(own * self.fit.q).sum(dim=1, keepdim=True) for own in self.reader.sketches(groups)]
        pooled = map(by_action, [group.candidates for group in groups], values)
        return [self.fit.mean_return + own[:, 0] for own in pooled]

    def score_batch(self, groups: Sequence[Group]) -> list[list[float]]:
        """As a PRM. Its rewards differ only as far as it has earned trust."""
        if not self.fit.prm_trust:
            return [[UNTRIED] * len(group.candidates) for group in groups]
        weights = self.fit.prm_trust * self.fit.prm
        return [(UNTRIED + (own * weights).sum(dim=1)).clamp(0, 1).tolist() for own in self.reader.sketches(groups)]

    def learn(self, new: Evidence) -> tuple[Metrics, Tensor]:
        """Also gives the `expectation` for each new step, from a critic that has not seen its episode. [S]."""
        self.evidence = known = self.evidence.followed_by(new)
        critic, ran, screen = _fit_critic(known)
        self.fit = _fit_prm(known, critic) if self.is_prm else critic
        rows, metrics = slice(len(ran) - len(new.returns), None), Metrics()
        q, has = self.fit.mean_return + ran[rows], new.returns.isfinite()
        if has.any():
            metrics = calibration_metrics(q, new.returns) | fit_metrics(q[has], new.returns[has])
            metrics["critic/trust"] = self.fit.critic_trust
        if self.is_prm:
            metrics |= {"prm/online_trust": self.fit.prm_trust, "prm/wasted_steps": int((new.labels == 0).sum())}
        return metrics, self.fit.expectation(ran[rows], screen[rows])

    def state_dict(self) -> dict[str, Tensor]:
        fit = {f"fit.{name}": torch.as_tensor(value, dtype=torch.float64) for name, value in vars(self.fit).items()}
        scale = {"scale": self.reader.sketcher.scale.cpu()} if self.reader.sketcher else {}
        return fit | scale | {f"evidence.{name}": value.contiguous() for name, value in vars(self.evidence).items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """An empty one forgets everything."""
        self.reader.use_scale(state.get("scale"))
        self.evidence, self.fit = Evidence.none(), Fit()
        if state:
            self.evidence = Evidence(*(state[f"evidence.{each.name}"] for each in fields(Evidence)))
            q, prm, *numbers = (state[f"fit.{each.name}"] for each in fields(Fit))
            self.fit = Fit(q.float(), prm.float(), *map(float, numbers))


def _fit_critic(known: Evidence) -> tuple[Fit, Tensor, Tensor]:
    """Also gives each step's held-out value of its action and of its screen, less the mean return. [S] twice."""
    rows, (ran, screen) = known.returns.isfinite(), torch.zeros(2, len(known.returns))
    if not rows.any():
        return Fit(), ran, screen
    sketches, episodes = known.ran[rows].float(), known.episodes[rows].unique(return_inverse=True)[1]
    surprises = known.returns[rows] - (mean := float(known.returns[rows].mean()))
    weights, held_out = fit_ridge(sketches, surprises, episodes, RETURN_NOISE)
    ran[rows], screen[rows] = ((each * held_out[episodes]).sum(dim=1) for each in (sketches, known.screens[rows]))
    value_trust = earned_trust(screen[rows], surprises, episodes)
    critic_trust = earned_trust((ran - screen)[rows], surprises - value_trust * screen[rows], episodes)
    return Fit(weights, mean_return=mean, critic_trust=critic_trust, value_trust=value_trust), ran, screen


def _fit_prm(known: Evidence, fit: Fit) -> Fit:
    if not (rows := known.labels.isfinite()).any():
        return fit
    sketches, episodes = known.ran[rows].float(), known.episodes[rows].unique(return_inverse=True)[1]
    weights, held_out = fit_ridge(sketches, known.labels[rows] - UNTRIED, episodes, LABEL_NOISE)
    predicted = (sketches * held_out[episodes]).sum(dim=1)
    return replace(fit, prm=weights, prm_trust=earned_trust(predicted, known.labels[rows], episodes))
