"""Step labels that an episode gives for free: a step of a success is good, and one that led in a circle is bad.

Coming back to a screen proves nothing by itself, since much of what a phone changes does not show. So a circle counts
only if the policy went round it again, or closed it at once with Back.
"""

import math
from collections.abc import Hashable

from rollout.actions import Back
from rollout.types import Episode, State, transitions_of

LONGEST_CIRCLE = 3  # steps. In a longer one, such as a visit to an app, there is room to get something done


def hindsight_labels(episode: Episode) -> list[float]:
    """For each step 1, 0, or NaN where the episode does not tell. A failure tells nothing of its other steps."""
    moves = transitions_of([episode])
    ran = [row for row, move in enumerate(moves) if move.candidate.device_action]
    labels = [1.0 if episode.success and row in ran else math.nan for row in range(len(moves))]
    # A device that ends an episode may go on showing the last screen.
    edges = {
        row: (_seen(moves[row].state), _seen(after))
        for row in ran
        if (after := moves[row].after) and (row < len(moves) - 1 or episode.end == "out_of_steps")
    }
    path: list[int] = []  # the steps that led here, without the circles
    for row, following in zip(ran, [*ran[1:], None], strict=False):
        if row not in edges:
            continue
        path.append(row)
        if (first := next((step for step in path if edges[step][0] == edges[row][1]), None)) is None:
            continue
        path, circle = path[: path.index(first)], path[path.index(first) :]
        again = following in edges and edges[following] == edges[first] and len(circle) <= LONGEST_CIRCLE
        undone = len(circle) == 2 and isinstance(moves[row].candidate.device_action, Back)
        if again or undone or len(circle) == 1:
            for step in circle:  # after a wrong turn, coming back may well be right
                labels[step] = math.nan
        if again or undone:
            labels[first] = 0.0
    return labels


def _seen(state: State) -> Hashable:
    return state.instruction, state.screen, state.elements
