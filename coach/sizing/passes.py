"""Bytes that one pass holds at its peak. `width` is the bytes of one number in the model's dtype."""

from coach.sizing.shape import Shape
from coach.sizing.weights import FLOAT32
from coach.sizing.workload import Workload
from rollout.model.policy import LOGITS_PER_CHUNK


def training_bytes(shape: Shape, work: Workload, replies: int, width: int, checkpointing: bool) -> float:
    """Per screen, forward and backward."""
    layer = 2 * shape.hidden * FLOAT32 + (2 * shape.hidden + 5 * shape.queries + 4 * shape.mlp) * width
    kept = shape.layers * shape.hidden * width + layer if checkpointing else shape.layers * layer
    backward = (2 * shape.mlp + 4 * shape.hidden) * width
    return work.tokens(replies) * (kept + backward) + _mask_bytes(work, replies, width)


def reading_bytes(shape: Shape, work: Workload, replies: int, width: int) -> float:
    """Per screen, without gradients."""
    return work.tokens(replies) * (4 * shape.mlp + 5 * shape.hidden) * width + _mask_bytes(work, replies, width)


def cache_bytes(shape: Shape, tokens: float, width: int) -> float:
    """The keys and values of this many tokens."""
    return tokens * 2 * shape.layers * shape.keys * width


def logit_bytes(shape: Shape, tokens: float) -> float:
    """A chunk's logits, their log-probabilities, and the gradients of both."""
    return 4 * FLOAT32 * min(tokens * shape.vocabulary, LOGITS_PER_CHUNK)


def drawing_bytes(shape: Shape, replies: float) -> float:
    """Each reply's next-token distribution, and its running sum in float64."""
    return 6 * FLOAT32 * replies * shape.vocabulary


def vision_bytes(shape: Shape, work: Workload, width: int) -> float:
    """The tower, on one screenshot."""
    pixels = 3 * 2 * shape.patch_pixels * 3 * FLOAT32
    return work.image * shape.patches * (pixels + (3 * shape.vision_mlp + 4 * shape.vision_hidden) * width)


def feature_bytes(shape: Shape, work: Workload, width: int) -> float:
    """Of one screenshot."""
    return work.image * shape.levels * shape.hidden * width


def _mask_bytes(work: Workload, replies: int, width: int) -> float:
    return replies * work.reply * work.tokens(replies) * width
