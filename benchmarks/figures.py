"""Draws the README's picture: one screen with its scored candidates, and the curves of the study sssa-vs-ssma."""

import argparse
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import torch

from coach.agent.rewards import build_rewards
from coach.algorithms.objectives import candidate_scores, leave_one_out, shrink
from coach.comparison.records import read_records
from coach.storage.exporting import load_trained
from coach.storage.origins import trained_origin
from rollout import Screen, State, Tap, Task
from rollout.devices.phone import Phone
from rollout.types import Group

ZOOM = 5
GOOD, BAD = "#188038", "#d93025"


def draw_screen(axes: Any, run: Path, task: Task, button: str) -> None:
    """Plays the task up to the screen with `button`, then samples and scores as training does."""
    origin = trained_origin(run)
    recipe, agent = origin.recipe, load_trained(origin)
    phone, history = Phone(), ()
    seen = phone.reset(task)
    state = State(seen.instruction, Screen.of(seen.screenshot))
    while (move := phone.lesson().moves[0]).thought != button:
        history += (agent.backbone.write_reply(move, state),)
        state = State(seen.instruction, Screen.of(phone.step(move.action).screenshot), history)
    group = Group(state, agent.policy.sample([state], recipe.algorithm.candidates, [0])[0])
    q = torch.stack(agent.q([group]))
    rewards = torch.tensor(build_rewards(recipe, [], None, agent.probes).score([group]))
    valid = torch.tensor([[candidate.action is not None for candidate in group.candidates]])
    options = recipe.algorithm
    trusted = shrink(q, agent.probes.fit.critic_trust)
    advantages = leave_one_out(candidate_scores(trusted, rewards, valid, options.prm_weight, options.invalid_score))

    large = Phone(*(ZOOM * side for side in state.screen.size))
    large.restore(phone.snapshot())
    axes.imshow(large.observe().screenshot)
    axes.set(xticks=[], yticks=[], title=f'"{state.instruction}"')
    distinct = sorted(set(group.candidates), key=lambda candidate: getattr(candidate.action, "x", 0))
    for row, candidate in enumerate(distinct):
        i = group.candidates.index(candidate)
        colour = GOOD if advantages[0, i] > 0 else BAD
        label = (
            f"{candidate.text}\n{group.candidates.count(candidate)} of {len(group.candidates)} candidates"
            f"{', executed' if i == 0 else ''}\nQ {q[0, i]:.2f}   PRM {rewards[0, i]:.2f}\n"
            f"advantage {advantages[0, i]:+.2f}"
        )
        place = {"xytext": (1.15, 0.8 - row * 0.27), "textcoords": "axes fraction", "color": colour, "va": "center"}
        if isinstance(tap := candidate.action, Tap):
            point = (tap.x * ZOOM, tap.y * ZOOM)
            axes.add_patch(plt.Circle(point, 14 * ZOOM, fill=False, color=colour, linewidth=2.5))
            line = {"arrowstyle": "-", "color": colour, "shrinkB": 18, "relpos": (0, 0.5)}
            axes.annotate(label, point, arrowprops=line, **place)
        else:
            axes.annotate(label, (0, 0), **place)


def draw_curve(axes: Any, study: Path) -> None:
    for arm in ("ssma", "ppo", "grpo", "gigpo"):
        curves = [run.curve() for run in read_records([study / arm])[0]]
        steps, success = np.mean([[curve.x, curve.y] for curve in curves], axis=0)
        axes.plot(steps, 100 * success, marker="o", markersize=4, label=arm)
    title = f"Long tasks, mean of {len(curves)} seeds"
    axes.set(xlabel="device steps", ylabel="success on held-out instances, %", ylim=(0, 100), title=title)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, loc="lower right")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a short run of recipes/demo.yaml, whose candidates still differ")
    parser.add_argument("study", type=Path, help="the folder of the study")
    arguments = parser.parse_args()
    figure = plt.figure(figsize=(10, 3.7))
    draw_screen(figure.add_axes((0.04, 0.03, 0.16, 0.87)), arguments.run, Task("shop.add_to_cart", 0), "add")
    draw_curve(figure.add_axes((0.5, 0.14, 0.48, 0.76)), arguments.study)
    figure.savefig(Path(__file__).parents[1] / "docs" / "demo.png", dpi=130)


if __name__ == "__main__":
    main()
