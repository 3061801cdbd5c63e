"""A trained policy in someone's own program."""

from collections.abc import Iterable
from typing import Any

from rollout.actions import Action, AskUser
from rollout.devices.base import MAX_INSTRUCTION
from rollout.elements import Element, read_elements_given
from rollout.errors import DeviceFault, InputError
from rollout.io.images import as_image
from rollout.io.png import check_size
from rollout.pool import Actor, Turn
from rollout.seeds import derive_seed
from rollout.types import Screen, Step, next_state
from rollout.users import NO_PREFERENCE, exchange


class LoadedPolicy:
    """It holds one episode's history, so give each episode that runs at once its own `copy.copy` and `reset`."""

    def __init__(self, actor: Actor, needs_elements: bool, seed: int) -> None:
        self._actor, self._needs_elements, self._seed = actor, needs_elements, seed
        self._episodes = 0  # so that sampled ones differ
        self.reset()

    def reset(self) -> None:
        """Forgets the history. Call it before each new task."""
        self._steps, self._dialogue = list[Step](), ""
        self._episodes += 1

    @property
    def reply(self) -> str:
        """The model's own words for its last action."""
        return self._steps[-1].chosen.text if self._steps else ""

    def act(
        self,
        screenshot: Any,
        instruction: str,
        elements: Iterable[Element | dict[str, Any]] | None = None,
        answer: str = "",
    ) -> Action | None:
        """None if the reply does not parse: then do nothing, and call again. `answer` answers an AskUser."""
        screen, listed = self._read(screenshot, instruction, elements)
        last = self._steps[-1].chosen.device_action if self._steps else None
        dialogue = self._dialogue + (
            exchange(last.question, answer or NO_PREFERENCE) if isinstance(last, AskUser) else ""
        )
        state = next_state(self._steps, instruction + dialogue, screen, listed)
        seed = derive_seed(self._seed, self._episodes, len(state.history))
        (candidates,) = self._actor([Turn(state, seed, lambda work: None)])
        if isinstance(candidates, DeviceFault):
            raise candidates
        self._steps, self._dialogue = [Step(state, candidates)], dialogue  # the state holds all earlier steps
        return candidates[0].device_action

    def _read(self, screenshot: Any, instruction: str, elements: Any) -> tuple[Screen, tuple[Element, ...]]:
        if not isinstance(instruction, str) or not 0 < len(instruction.strip()) <= MAX_INSTRUCTION:
            raise InputError(f"act: the instruction must be text of 1 to {MAX_INSTRUCTION:,} characters.")
        if elements is None and self._needs_elements:
            raise InputError("act: this policy reads the screen's elements. Give them as elements=[Element(...), ...].")
        try:
            check_size(image := as_image(screenshot))
            return Screen.of(image), read_elements_given(elements) or ()
        except (ValueError, DeviceFault) as error:
            raise InputError(f"act: {error}.") from error
