"""Supervised training on the demonstrations of a device's own demonstrator."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random

import torch
from torch import Tensor

from coach.algorithms.base import Algorithm, Update
from coach.algorithms.config import SFTConfig
from rollout.actions import Tap
from rollout.devices.base import Caption, Move
from rollout.errors import InputError
from rollout.model.families.base import Features
from rollout.model.packing import Tokens
from rollout.pool import Turn
from rollout.types import Candidate, Episode, Metrics, State


@dataclass(frozen=True)
class SFTTarget:
    tokens: Tokens
    weight: float
    given: int = 0  # leading tokens that are shown, not taught


@dataclass(frozen=True)
class SFTItem:
    state: State
    targets: tuple[SFTTarget, ...]
    captions: tuple[Caption, ...]

    @property
    def reply_length(self) -> int:
        return sum(len(target.tokens) for target in self.targets)


@dataclass
class SFT(Algorithm[SFTConfig]):
    demonstrations: list[SFTItem] = field(default_factory=list)  # of the iteration under way

    def act(self, turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
        return [(self._demonstrate(turn),) for turn in turns]

    def update(self, episodes: Sequence[Episode], iteration: int) -> Update:
        demonstrations = [shown for own in self.agent.ranks.gather(self.demonstrations) for shown in own]
        self.demonstrations = []
        return Update(self.agent.learners["actor"].fit(demonstrations, self._loss, self.seed(iteration)))

    def _demonstrate(self, turn: Turn) -> Candidate:
        """Records what the screen teaches, and returns the move to play. A slip is played but never taught."""
        rng, state = Random(turn.seed), turn.state
        lesson = turn.ask(lambda device: device.lesson(self.config.guess))
        targets = [
            SFTTarget(self._tokens(move, state), n / len(lesson.moves)) for move, n in Counter(lesson.moves).items()
        ]
        others = [drill for drill in lesson.drills if drill.thought not in {move.thought for move in lesson.moves}]
        for drill in rng.sample(others, min(self.config.drills, len(others))):
            given = len(self.agent.backbone.tokenise(drill.thought))
            targets.append(SFTTarget(self._tokens(drill, state), 1 / self.config.drills, given))
        self.demonstrations.append(SFTItem(state, tuple(targets), lesson.captions))
        move = rng.choice(others if others and rng.random() < self.config.slips else lesson.moves)
        return self.agent.backbone.write_reply(move, state)

    def _tokens(self, move: Move, state: State) -> Tokens:
        try:
            reply = self.agent.backbone.write_reply(move, state)
        except ValueError as error:
            raise InputError(f"format.name: cannot say a demonstration's step: {error}. Use another format.") from error
        self.agent.backbone.check_spelling(reply, state)
        return reply.tokens

    def _loss(self, batch: Sequence[SFTItem]) -> tuple[Tensor, Metrics]:
        features = self.agent.backbone.features([shown.state.screen for shown in batch if self.config.caption_weight])
        prompts = self.agent.backbone.prompts([shown.state for shown in batch], features)
        log_probs = self.agent.policy(
            prompts, [[target.tokens for target in shown.targets] for shown in batch]
        ).log_probs
        targets = [target for shown in batch for target in shown.targets]
        given, weight = (
            log_probs.new_tensor([getattr(t, name) for t in targets])[:, None] for name in ("given", "weight")
        )
        taught = torch.arange(log_probs.shape[1], device=log_probs.device) >= given
        losses = -(log_probs * taught * weight)
        loss, metrics = losses.sum(), {"drill_loss": (losses * (given > 0)).sum().item()}
        if self.config.caption_weight:
            captions = self._caption_loss(batch, features)
            loss, metrics["caption_loss"] = loss + self.config.caption_weight * captions, captions.item()
        return loss, metrics

    def _caption_loss(self, batch: Sequence[SFTItem], features: dict[str, Features]) -> Tensor:
        """Each captioned image token must predict the tokens of the reply that taps it: its word and its place.

        From random weights, this is what lets the language model find a word on the screen in minutes.
        """
        cells, replies, weights = [], [], []
        for shown in batch:
            (width, height), seen = shown.state.screen.size, features[shown.state.screen.digest]
            if seen.grid is None:
                raise InputError("algorithm.caption_weight: this model's image tokens form no grid. Set it to 0.")
            rows, columns = seen.grid
            cells.append(
                seen.embeddings[0, [c.y * rows // height * columns + c.x * columns // width for c in shown.captions]]
            )
            replies += [self._tokens(Move(c.word, Tap(c.x, c.y)), shown.state)[:-1] for c in shown.captions]
            weights += [1 / len(shown.captions) for _ in shown.captions]
        log_probs = self.agent.policy.network.logits(torch.cat(cells)).log_softmax(dim=1)
        owners = [index for index, reply in enumerate(replies) for _ in reply]
        shares = log_probs.new_tensor([weights[index] / len(replies[index]) for index in owners])
        return -(log_probs[owners, [token for reply in replies for token in reply]] * shares).sum()
