"""The actor: samples N replies per screen, and gives their log-probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from rollout.model.drawing import Drawing, Reply
from rollout.model.network import Network
from rollout.model.packing import Prompt, Tokens, pack, reply_mask
from rollout.model.plain import each_reply
from rollout.model.sampling import sample_screens
from rollout.types import Candidate, State

LOGITS_PER_CHUNK = 2**25  # 128 MB in float32, or about 200 tokens of a 150,000-entry vocabulary


@dataclass(frozen=True)
class TokenScores:
    """For C replies of up to T tokens. Values are 0 where the mask is False."""

    log_probs: Tensor  # [C, T]
    entropy: Tensor  # [C, T], without gradient
    mask: Tensor  # [C, T]


class Policy(nn.Module):
    def __init__(self, network: Network, temperature: float = 1.0, max_tokens: int = 16, micro_batch: int = 32) -> None:
        super().__init__()
        self.network, self.backbone = network, network.backbone
        self.temperature, self.max_tokens, self.micro_batch = temperature, max_tokens, micro_batch
        self.version = 0
        self.beside_update = False  # whether sampling must leave memory for one

    def sample(
        self, states: Sequence[State], n: int, seeds: Sequence[int], greedy: bool = False
    ) -> list[tuple[Candidate, ...]]:
        """N independent candidates for each state."""
        how, lengths = Drawing(n, self.max_tokens, self.temperature, greedy), self.backbone.sampling_lengths(states)

        def prompts(rows: list[int]) -> list[Prompt]:
            return self.backbone.prompts([states[row] for row in rows])

        replies = sample_screens(self.network, prompts, lengths, seeds, how, self.micro_batch, self.beside_update)
        return list(map(self._candidates, states, replies))

    def forward(self, prompts: Sequence[Prompt], replies: Sequence[Sequence[Tokens]]) -> TokenScores:
        """Scores every reply of every prompt, in order, at the sampling temperature."""
        if self.backbone.own_layers:
            values = self._score_chunks(*self._predictors(prompts, replies))
        else:
            values = torch.cat(each_reply(self._score_plainly, prompts, replies, self.network.recomputes))
        mask = reply_mask(replies).to(values.device)
        log_probs, entropy = (values.new_zeros(mask.shape).masked_scatter(mask, column) for column in values.unbind(1))
        return TokenScores(log_probs, entropy.detach(), mask)

    @torch.no_grad()
    def read(self, prompts: Sequence[Prompt], replies: Sequence[Sequence[Tokens]]) -> list[tuple[Tensor, Tensor]]:
        """For each reply, the outputs that predict its tokens, and their log-probs and entropy. [T, H], [T, 2]."""
        if not self.backbone.own_layers:
            model, pairs = self.network.through_transformers, zip(prompts, replies, strict=True)
            found = ((model.predictions(prompt, reply), reply) for prompt, own in pairs for reply in own)
            return [(hidden.float(), self._score_logits(logits, reply)) for (hidden, logits), reply in found]
        hidden, tokens = self._predictors(prompts, replies)
        lengths = [len(reply) for own in replies for reply in own]
        return list(zip(hidden.float().split(lengths), self._score_chunks(hidden, tokens).split(lengths), strict=True))

    def frozen_copy(self) -> "Policy":
        return self._over(self.network.frozen_copy())

    def sampling_copy(self) -> "Policy":
        return self._over(self.network.sampling_copy())

    def for_evaluation(self) -> "Policy":
        """On a CPU, folding an adapter in saves a quarter of the time, and memory is to spare."""
        network = self.network
        folds = network.has_adapter and network.device.type == "cpu" and network.dtype == torch.float32
        return self.sampling_copy() if folds else self

    def _over(self, network: Network) -> "Policy":
        twin = Policy(network, self.temperature, self.max_tokens, self.micro_batch)
        twin.version, twin.beside_update = self.version, True  # a copy is made so that the weights can go on learning
        return twin

    def _candidates(self, state: State, replies: Sequence[Reply]) -> tuple[Candidate, ...]:
        read = {tokens: self.backbone.read_reply(tokens, state) for tokens in dict(replies)}
        return tuple(replace(read[tokens], log_probs=logs, policy_version=self.version) for tokens, logs in replies)

    def _predictors(self, prompts: Sequence[Prompt], replies: Sequence[Sequence[Tokens]]) -> tuple[Tensor, Tensor]:
        packed, device = pack(prompts, replies, predict=True), self.network.device
        hidden = self.network(packed.inputs).index_select(0, packed.outputs[packed.mask].to(device))
        return hidden, packed.tokens[packed.mask].to(device)

    def _score_chunks(self, hidden: Tensor, tokens: Tensor) -> Tensor:
        rows = max(1, LOGITS_PER_CHUNK // self.network.output_layer.out_features)
        if len(tokens) <= rows:
            return self._score_outputs(hidden, tokens)
        # Each chunk's logits are dropped, and recomputed in the backward pass.
        chunks = zip(hidden.split(rows), tokens.split(rows), strict=True)
        return torch.cat([checkpoint(self._score_outputs, *chunk, use_reentrant=False) for chunk in chunks])

    def _score_outputs(self, hidden: Tensor, tokens: Tensor) -> Tensor:
        return self._token_scores(self.network.logits(hidden), tokens)

    def _score_plainly(self, prompt: Prompt, reply: Tokens) -> Tensor:
        return self._score_logits(self.network.through_transformers.logits(prompt, reply), reply)

    def _score_logits(self, logits: Tensor, reply: Tokens) -> Tensor:
        return self._token_scores(logits.float(), torch.tensor(reply, device=logits.device))

    def _token_scores(self, logits: Tensor, tokens: Tensor) -> Tensor:
        """[M, vocabulary], [M] -> [M, 2]: each token's log-probability, and the entropy of its distribution."""
        log_probs = (logits / self.temperature).log_softmax(dim=1)
        entropy = -log_probs.detach().exp().mul_(log_probs.detach()).sum(dim=1)  # in place, or a fourth such tensor
        return torch.stack([log_probs.gather(1, tokens[:, None])[:, 0], entropy], dim=1)
