"""transformers' own passes, for a model that our layers do not cover. Scoring reads the prompt again for each reply."""

from collections.abc import Callable, Sequence
from functools import partial
from types import MethodType
from typing import Any

import torch
import transformers as hf
from torch import Tensor
from transformers.modeling_layers import GradientCheckpointingLayer

from rollout.model.layers import maybe_recomputed, mixed_precision
from rollout.model.packing import Prompt, Tokens


class PlainModel:
    def __init__(self, model: Any, dtype: torch.dtype, image_token: int, stand_in: int) -> None:
        """A reply's `image_token` is fed as `stand_in`, or transformers would look for its image."""
        self.model, self.dtype, self.image_token, self.stand_in = model, dtype, image_token, stand_in

    def logits(self, prompt: Prompt, reply: Tokens) -> Tensor:
        """Those that predict each token of the reply. -> [T, vocabulary]."""
        inputs = self._inputs(prompt, reply[:-1])
        return self._run(self.model, **inputs, use_cache=False, logits_to_keep=len(reply)).logits[0, -len(reply) :]

    def predictions(self, prompt: Prompt, reply: Tokens) -> tuple[Tensor, Tensor]:
        """The last layer's outputs that those logits come from, and the logits. -> [T, hidden], [T, vocabulary]."""
        seen = list[Tensor]()
        with self.model.get_output_embeddings().register_forward_pre_hook(lambda _, given: seen.append(given[0])):
            logits = self.logits(prompt, reply)
        return seen[-1][0, -len(reply) :].clone(), logits

    def outputs(self, prompt: Prompt, reply: Tokens) -> Tensor:
        """The last layer's, for each token of the reply. -> [T, hidden]."""
        output = self._run(self.model.base_model, **self._inputs(prompt, reply), use_cache=False)
        return output.last_hidden_state[0, -len(reply) :].clone()  # a view would keep the prompt's too

    def read(self, prompt: Prompt, n: int) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The first token's logits, [1, vocabulary], and what gives N replies' next: [N] -> [N, vocabulary]."""
        body = self.model.base_model
        body.rope_deltas = None  # under M-RoPE, transformers keeps a prompt's offset of positions on the model
        output = self._run(self.model, **self._inputs(prompt, ()), use_cache=True, logits_to_keep=1)
        name, cache = next((name, value) for name, value in output.items() if isinstance(value, hf.Cache))
        cache.reorder_cache(output.logits.new_zeros(n, dtype=torch.long))  # as a beam search would copy it
        offset = body.rope_deltas

        def step(tokens: Tensor) -> Tensor:
            body.rope_deltas = offset
            return self._run(self.model, input_ids=self._fed(tokens)[:, None], use_cache=True, **{name: cache}).logits[
                :, 0
            ]

        return output.logits[:, -1], step

    def _run(self, module: Any, **inputs: Any) -> Any:
        with mixed_precision(self.model.device, self.dtype):
            return module(**inputs)

    def _inputs(self, prompt: Prompt, reply: Tokens) -> dict[str, Any]:
        ids = torch.cat([prompt.ids, self._fed(prompt.ids.new_tensor(reply))])[None]
        inputs, length = dict(prompt.processed), prompt.processed["input_ids"].shape[1]
        for name, value in inputs.items():
            if name.endswith(("_ids", "_mask")) and not name.startswith("pixel") and value.shape[:2] == (1, length):
                inputs[name] = value[:, torch.arange(ids.shape[1]).clamp(max=length - 1)]  # a prompt ends in text too
        return dict(hf.BatchFeature(inputs | {"input_ids": ids}).to(device=self.model.device, dtype=self.dtype))

    def _fed(self, tokens: Tensor) -> Tensor:
        return tokens.masked_fill(tokens == self.image_token, self.stand_in)


class PlainDecoder:
    """As `ReplyDecoder`, from the steps that `PlainModel.read` gave for each prompt."""

    def __init__(self, steps: Sequence[Callable[[Tensor], Tensor]]) -> None:
        self.steps = list(steps)

    def reach(self, step: int) -> None:
        """transformers' cache grows by itself."""

    def move(self, sources: Tensor, targets: Tensor) -> None:
        for source, target in zip(sources.tolist(), targets.tolist(), strict=True):
            self.steps[target] = self.steps[source]

    def __call__(self, tokens: Tensor) -> Tensor:
        return torch.cat([step(own) for step, own in zip(self.steps[: len(tokens)], tokens, strict=True)])


def each_reply(
    work: Callable[[Prompt, Tokens], Tensor],
    prompts: Sequence[Prompt],
    replies: Sequence[Sequence[Tokens]],
    recompute: bool,
) -> list[Tensor]:
    """With `recompute`, the backward pass holds one reply's pass at a time."""
    pairs = [(prompt, reply) for prompt, group in zip(prompts, replies, strict=True) for reply in group]
    return [maybe_recomputed(work, recompute and len(pairs) > 1, *pair) for pair in pairs]


def avoid_planning(device: torch.device) -> None:
    """transformers' keys grow at every step, and cuDNN would plan its attention for each length, and keep the plans.

    torch's switch is for the whole process. Turned for one decode, it would change an update's recomputation midway.
    """
    if device.type == "cuda":
        torch.backends.cuda.enable_cudnn_sdp(False)


def recompute_layers(model: Any) -> None:
    """transformers checkpoints its layers only in training mode, which would turn dropout on too."""
    for layer in model.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.forward = MethodType(_recomputed, layer)


def _recomputed(layer: Any, *args: Any, **keywords: Any) -> Any:
    return maybe_recomputed(partial(type(layer).forward, layer, **keywords), torch.is_grad_enabled(), *args)
