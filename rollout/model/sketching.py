"""A reply as one vector, made from a frozen model's outputs. Shapes: M tokens of C replies, H hidden units.

Two sketches are alike where the model chose the same token in a like situation. A token counts by how unsure the model
was of it, so that a reply's few choices are not lost among the tokens that only spell them out.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

# Checkpoints hold sketches, so changing any of these needs a migration.
WIDTH = 2048
_BANDWIDTH = 0.3  # of the Gaussian kernel between two situations, which are unit vectors
_OTHER_TOKEN = 0.2  # how alike two different tokens are in one situation
_SURE = 0.02  # the weight of a token with no entropy
_NO_CHOICE = 0.3  # a sum that is this long is halved, so that a reply with no choice in it stays short
_DIGITS = 1024  # a token's signs are the product of two rows: one for each of its digits in this base


def standard_scale(hidden: Tensor) -> Tensor:
    """Each unit's mean and spread, since a few huge ones would decide every distance. [M, H] -> [2, H]."""
    variance = hidden.var(dim=0, correction=0)
    return torch.stack([hidden.mean(dim=0), (variance + 0.1 * variance.mean()).sqrt().clamp(min=1e-6)])


def sketcher_bytes(hidden: int) -> int:
    """What a Sketcher holds."""
    return 2 * _DIGITS * WIDTH + 4 * hidden * WIDTH // 2


class Sketcher:
    def __init__(self, scale: Tensor, device: torch.device) -> None:
        """`scale` is from `standard_scale`."""
        random = np.random.RandomState(0)  # whose numbers no release of numpy changes
        waves = random.standard_normal((scale.shape[1], WIDTH // 2)) / _BANDWIDTH**0.5
        signs = 2 * random.randint(2, size=(2, _DIGITS, WIDTH), dtype=np.int8) - 1
        self.scale = scale.to(device)
        self._waves, self._signs = torch.tensor(waves, dtype=torch.float32).to(device), torch.tensor(signs).to(device)

    def __call__(self, hidden: Tensor, tokens: Tensor, entropy: Tensor) -> Tensor:
        """Of one reply. `hidden` is the output that predicts each token. [M, H], [M], [M] -> [WIDTH]."""
        angles = normalize((hidden - self.scale[0]) / self.scale[1], dim=1) @ self._waves
        situations = torch.cat([angles.cos(), angles.sin()], dim=1) / (WIDTH / 2) ** 0.5  # random Fourier features
        signs = self._signs[0, tokens % _DIGITS] * self._signs[1, tokens // _DIGITS % _DIGITS]
        total = (entropy + _SURE) @ (situations * ((1 - _OTHER_TOKEN) ** 0.5 * signs + _OTHER_TOKEN**0.5))
        return total / (total.norm() + _NO_CHOICE)
