"""Which of a file's demonstrations are kept from training, to test on."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from rollout.seeds import chance

MANY_GOALS = 10  # among fewer, each goal is a task that the policy is meant to learn


def hold_out_episodes(goals: Sequence[str], share: float) -> set[int]:
    """From each episode's goal, the numbers of those to test on. Whole goals are best, since none is then seen."""
    wanted, episodes = int(len(goals) * share + 0.5), defaultdict(list)
    for number, goal in sorted(enumerate(goals), key=lambda pair: chance("test", pair[1])):
        episodes[goal].append(number)
    groups = list(episodes.values())
    whole = _whole_goals(groups, wanted) if len(groups) * share >= 1 or len(groups) >= MANY_GOALS else set()
    if len(groups) >= MANY_GOALS and len(whole) >= 0.75 * wanted:
        return whole
    return max(_some_of_each(groups, wanted), whole, key=len)


def held_by_chance(goals: Sequence[str], share: float) -> set[int]:
    """As runs with version 1 of recipes began: one draw for each goal, however many that takes."""
    return {number for number, goal in enumerate(goals) if chance("test", goal) < share}


def describe_held(goals: Sequence[str], held: set[int]) -> str:
    if not held:
        return f"All {len(goals):,} demonstrations are trained on, so there is no test."
    tested, trained = Counter(goals[n] for n in sorted(held)), {g for n, g in enumerate(goals) if n not in held}
    named = ", ".join(f'"{goal:.60}"' for goal in list(tested)[:3]) + f" and {len(tested) - 3:,} more" * (
        len(tested) > 3
    )
    kind = "whose goals are trained on too" if trained & tested.keys() else "with goals that are not trained on"
    return f"{len(held):,} of {len(goals):,} demonstrations are held out to test on, {kind}: {named}."


def _whole_goals(groups: list[list[int]], wanted: int) -> set[int]:
    held: set[int] = set()
    for own in groups[:-1]:  # one is always trained on
        if len(held) + len(own) <= wanted:
            held.update(own)
    return held


def _some_of_each(groups: list[list[int]], wanted: int) -> set[int]:
    """In proportion to each goal's episodes, and never its last."""
    ranked = [
        ((rank + 0.5) / len(own), number)
        for own in groups
        for rank, number in enumerate(sorted(own, key=lambda number: chance("test", number))[:-1])
    ]
    return {number for _, number in sorted(ranked)[:wanted]}
