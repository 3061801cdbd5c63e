"""The built-in grounders. Each is an ordinary agent, which is given one step as its whole task."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field, validate_call

from rollout.actions import Action, Intent
from rollout.elements import needs_elements
from rollout.errors import InputError
from rollout.formats import Format, load_format
from rollout.formats.pretrained import fill
from rollout.llm.endpoint import Endpoint
from rollout.llm.options import read_options
from rollout.model.backbone import Backbone
from rollout.model.drawing import Drawing
from rollout.model.loading import check_model, load_backbone
from rollout.model.network import Network
from rollout.model.packing import Prompt
from rollout.model.sampling import sample_screens
from rollout.model.served import chat_messages
from rollout.pool.merging import MergedCalls
from rollout.types import Screen, State

Question = tuple[Screen, Intent]

MAIN_SHARE = 1 / 8  # of main memory, for a local grounder's vision features on a GPU


def _pointing_format(name: str) -> Format:
    if needs_elements(format := load_format(name, {})):
        raise InputError(f"grounder.args.format: a grounder gets no elements, which {name} reads. Use another.")
    return format


class LocalGrounder:
    @validate_call
    def __init__(
        self,
        model: str,
        format: str = "ui-tars-1.5",
        prefill: str = "",
        max_pixels: Annotated[int, Field(ge=1024)] | None = None,
        max_tokens: Annotated[int, Field(ge=1, le=32_768)] = 128,
    ) -> None:
        """Each reply is made to start with `prefill`, in which {verb} and {target} stand for the step's."""
        check_model(model)
        self.model, self.format, self.prefill = model, _pointing_format(format), prefill
        self.max_pixels, self.max_tokens = max_pixels, max_tokens
        self.ground_batch = MergedCalls(self._ground)

    def load(self, beside: Backbone, micro_batch: int) -> None:
        """Its weights are its own, even if the planner started from the same model."""
        place = beside.model.device, beside.model.dtype
        backbone = load_backbone(
            self.model, self.format, *place, max_pixels=self.max_pixels, cache_megabytes=64, main_share=MAIN_SHARE
        )
        self.network = Network(backbone, "frozen", saved=backbone.source.saved.get("actor"))
        self.micro_batch = micro_batch

    def _ground(self, questions: Sequence[Question]) -> list[Action | None]:
        backbone, states = self.network.backbone, [State(str(intent), screen) for screen, intent in questions]
        begun = [backbone.tokenise(fill(self.prefill, vars(intent))) for _, intent in questions]

        def prompts(rows: list[int]) -> list[Prompt]:
            own = backbone.prompts([states[row] for row in rows])
            return [prompt.followed_by(begun[row]) for prompt, row in zip(own, rows, strict=True)]

        lengths = [length + len(own) for length, own in zip(backbone.sampling_lengths(states), begun, strict=True)]
        how, seeds = Drawing(1, self.max_tokens, greedy=True), [0] * len(states)
        replies = sample_screens(self.network, prompts, lengths, seeds, how, self.micro_batch, beside_update=True)
        return [
            backbone.read_reply((*given, *tokens), state).device_action
            for state, given, ((tokens, _),) in zip(states, begun, replies, strict=True)
        ]


class EndpointGrounder:
    def __init__(self, format: str = "ui-tars-1.5", **options: Any) -> None:
        self.format = _pointing_format(format)
        self.options = read_options(options, "An endpoint grounder", ("prompt", "rewards", "structured", "cache"))
        self._endpoint, self.concurrency = Endpoint(self.options), self.options.concurrency

    def ground(self, screen: Screen, intent: Intent) -> Action | None:
        text = self._endpoint.say(chat_messages(self.format, State(str(intent), screen), self.options.max_pixels))
        try:
            action = self.format.parse(text, *screen.size, self.options.max_pixels)
        except ValueError:
            return None
        return None if isinstance(action, Intent) else action
