"""The arithmetic that an update needs.

It counts the matrix products on real tokens: no padding, no masked attention, and no gradient for a frozen weight.
"""

from collections import Counter
from collections.abc import Sequence

from coach.config.schema import Recipe
from coach.sizing.roles import settings
from coach.sizing.shape import Shape
from rollout.model.sketching import WIDTH


def layer_flops(shape: Shape, prompt: int, replies: Sequence[int], rank: int | None, actor: bool) -> tuple[int, int]:
    """Of the linear layers, forward and backward. `rank` is the adapter's, or None if all weights are trained."""
    tokens = prompt + sum(replies) - actor * len(replies)  # the actor predicts a reply's last token, and never reads it

    def products(weights: int, for_keys: int) -> int:
        """Of the last layer, the prompt needs only its keys and values."""
        return 2 * (weights * tokens - (weights // shape.layers - 2 * for_keys) * (prompt - 1))

    dense = products(shape.projections, shape.hidden * shape.keys)
    dense += 2 * shape.hidden * shape.vocabulary * sum(replies) * actor
    if rank is None:
        return dense, 2 * dense
    adapter = rank * products(shape.adapter, shape.hidden + shape.keys)
    unneeded = 2 * tokens * shape.hidden * (shape.queries + 2 * shape.keys + 3 * rank)  # below the first layer
    return dense + adapter, dense + 2 * adapter - unneeded


def attention_flops(shape: Shape, prompt: int, replies: Sequence[int]) -> int:
    """Forward. The backward pass takes twice as many."""
    within_prompt = prompt * (prompt + 1) // 2
    from_replies = sum(reply * prompt + reply * (reply + 1) // 2 for reply in replies)
    return 4 * shape.queries * ((shape.layers - 1) * within_prompt + shape.layers * from_replies)


def screen_flops(recipe: Recipe, shape: Shape, prompt: int, replies: Sequence[int], recomputes: bool) -> Counter[str]:
    """Of default SSMA with a learned PRM, for one screen."""

    def passes(role: str, reply_only: bool) -> tuple[int, int]:
        """Forward and backward."""
        options = settings(recipe, role)
        rank = options.rank if options.tuning == "lora" else None
        forward, backward = layer_flops(shape, 1 if reply_only else prompt, replies, rank, actor=role == "actor")
        attention = attention_flops(shape, prompt, replies) - reply_only * attention_flops(shape, prompt, [])
        return forward + attention, backward + 2 * attention

    frozen = layer_flops(shape, prompt, [], None, actor=False)[0] + attention_flops(shape, prompt, [])
    sketching = passes("actor", True)[0] + shape.hidden * WIDTH * sum(replies)
    (forward, backward), epochs = passes("actor", recipe.actor.reply_only), recipe.actor.epochs
    needed = frozen + sketching + passes("prm", recipe.scorers_reply_only)[0] + epochs * (forward + backward)
    return Counter(without_recomputation=needed, with_recomputation=needed + epochs * forward * recomputes)
