"""Twin tasks about a preference. `ask.*` leaves it open, and `told.*` is the same with the preference stated."""

from collections.abc import Sequence
from dataclasses import replace

from rollout.devices.phone.system import boot
from rollout.devices.phone.toolkit import Data
from rollout.types import Task, Template

ASK, TOLD = "ask", "told"

# By topic: the task that it is made from, and what it says of the row that the task opens.
_TOPICS = {
    "stars": ("shop.rate_product", "Rate {}"),
    "colour": ("planner.colour_note", "Colour the {} note"),
    "text": ("chat.send_message", "Write to {}"),
    "seat": ("travel.choose_seat", "Pick a seat to {}"),
}


def templates(plain: Sequence[Template]) -> list[Template]:
    """Both twins have room for a question, so that the limit does not decide whether to ask."""
    bases = {template.name: template for template in plain}
    return [
        replace(bases[base], name=f"{split}.{topic}", split=split, max_steps=bases[base].max_steps + 1)
        for split in (ASK, TOLD)
        for topic, (base, _) in _TOPICS.items()
    ]


def is_twin(task: Task) -> bool:
    return task.template.partition(".")[0] in (ASK, TOLD)


def boot_twin(task: Task) -> Data:
    split, _, topic = task.template.partition(".")
    base, wording = _TOPICS[topic]
    state = boot(Task(base, task.seed))
    job, (_, row, *rest) = state["job"], state["job"]["goals"][0]["route"]
    typed = [step.removeprefix("type ") for step in rest if step.startswith("type ")]
    job.update(topic=topic, preference=(typed or rest)[-1], instruction=wording.format(row))
    if split == TOLD:
        job["instruction"] += f": {job['preference']}"
    else:
        job["unsaid"], state["must_ask"] = job["preference"], True
    return state
