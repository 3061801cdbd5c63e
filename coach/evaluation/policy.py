"""Measures a policy's success on held-out instances."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from functools import partial
from itertools import product

from torch import Tensor

from coach.agent.agent import Agent
from coach.collection.backlog import Backlog
from coach.collection.fleet import Fleet, Tries
from coach.collection.journal import Journal
from coach.collection.judging import Review, awaits_judge, unreviewed
from coach.config.run import EvalConfig
from coach.evaluation.tallies import EpisodeResult, Report, tally, tally_by, unstable
from coach.storage.evaluations import StoredEvaluation
from coach.tasks.taskset import Part, TaskSet
from rollout.model.features import in_passing
from rollout.pool import Actor, Job, Turn
from rollout.pool.merging import MergedCalls
from rollout.seeds import derive_seed
from rollout.types import ONE_INSTANCE, Candidate, Group, Screen, State, Task

_BLANK = State("", Screen("", (0, 0), b""))
_DIFFICULTIES = {"easy": 0, "medium": 1, "hard": 2}


def evaluate_policy(
    agent: Agent,
    fleet: Fleet,
    tasks: TaskSet,
    part: Part,
    options: EvalConfig,
    seed: int,
    review: Review = unreviewed,
    journal: Journal | None = None,
    stored: StoredEvaluation | None = None,
) -> Report:
    """Episodes that the journal has are not played again. It must be of these weights."""
    decoding = options.decoding if options.best_of == 1 else f"best of {options.best_of}"
    chosen, attempts = tasks.for_evaluation(part, options.episodes), options.attempts
    keys = {(t, n): f"{decoding} {t.template} {t.seed} {n}" for t, n in product(chosen, range(attempts))}
    known = {key: EpisodeResult(*value) for key, value in (journal.read() if journal else {}).items()}
    slots = {key: slot for slot, key in enumerate(keys.values())}

    def keep(key: str, tries: Tries) -> Tries:
        tries = review(tries)
        if stored:
            stored.keep(slots[key], tries)
        tries = tries if awaits_judge(tries[-1]) else without_screens(tries)
        if journal and tries[-1].outcome:
            journal.add(key, astuple(_result(tries)))
        return tries

    act, left = evaluation_actor(agent, options), {pair: key for pair, key in keys.items() if key not in known}
    backlog = Backlog(journal.folder / "unjudged" if journal else None, fleet.ranks)
    batch, by_slot = derive_seed(list(slots)), list(slots)
    played = {slot: tries for slot, tries in backlog.read(batch).items() if by_slot[slot] not in known}
    left = {pair: key for pair, key in left.items() if slots[key] not in played}
    jobs = [
        Job(task, tasks.max_steps[task.template], act, derive_seed(seed, n) if n else seed, partial(keep, key))
        for (task, n), key in left.items()
    ]
    played |= zip(map(slots.__getitem__, left.values()), fleet.collect(jobs), strict=True)
    played = backlog.settle(batch, played, lambda slot, tries: keep(by_slot[slot], tries), whole=False)
    known |= {by_slot[slot]: _result(tries) for slot, tries in played.items()}
    results = {task: [known[keys[task, n]] for n in range(attempts)] for task in chosen}
    return {"split": part, "decoding": decoding, **_figures(results, tasks), "resumed": len(keys) - len(left)}


def _figures(results: dict[Task, list[EpisodeResult]], tasks: TaskSet) -> Report:
    played = {task.template for task in results}
    difficulties = tally_by(results, lambda task: [tasks.template(task).difficulty])
    overlap, splits = tasks.overlap(list(results)), tally_by(results, lambda task: [tasks.template(task).split])
    return {
        **tally(results),
        "device_steps": sum(result.device_steps for own in results.values() for result in own),
        "retries": sum(result.retries for own in results.values() for result in own),
        "unstable": unstable(results),
        "overlap": {key: [name for name in names if name in played] for key, names in overlap.items()},
        "templates": tally_by(results, lambda task: [task.template]),
        "apps": tally_by(results, lambda task: tasks.template(task).apps),
        "difficulties": dict(sorted(difficulties.items(), key=lambda item: _DIFFICULTIES.get(item[0], 3))),
        "regimes": tally_by(results, lambda task: [tasks.regimes.get(task, "")]),
        **({"splits": splits} if ONE_INSTANCE in splits else {}),
    }


def evaluation_actor(agent: Agent, options: EvalConfig) -> Actor:
    """With `best_of` above 1, the critic picks among that many samples, whatever the decoding."""
    policy = agent.policy.for_evaluation()

    def act(turns: Sequence[Turn]) -> Sequence[tuple[Candidate, ...]]:
        states, seeds = [turn.state for turn in turns], [turn.seed for turn in turns]
        with in_passing():
            if options.best_of == 1:
                return policy.sample(states, 1, seeds, options.decoding == "greedy")
            groups = list(map(Group, states, policy.sample(states, options.best_of, seeds)))
            return list(map(_highest, groups, agent.q(groups)))

    return agent.grounding.executing(MergedCalls(act))  # with SGLang, a pool hands over each screen as it comes


def _highest(group: Group, q: Tensor) -> tuple[Candidate]:
    ranks = [
        (candidate.action is not None, value) for candidate, value in zip(group.candidates, q.tolist(), strict=True)
    ]
    return (group.candidates[ranks.index(max(ranks))],)


def without_screens(tries: Tries) -> Tries:
    """Once an episode is judged, a report needs none, and a benchmark's would fill the memory."""
    return [
        replace(episode, steps=tuple(replace(step, state=_BLANK) for step in episode.steps), last_state=None)
        for episode in tries
    ]


def _result(tries: Tries) -> EpisodeResult:
    last, outcome = tries[-1], tries[-1].outcome
    return EpisodeResult(
        outcome.score if outcome else None,
        len(last.steps),
        bool(outcome and outcome.side_effects),
        bool(outcome and outcome.solved_at_reset),
        sum(episode.device_steps for episode in tries),
        len(tries) - 1,
        last.asked,
        sum(step.chosen.action is None for step in last.steps),
    )
