"""Which screens share a forward pass."""

from collections.abc import Sequence

PADDING = 0.2  # the largest share of a pass that it may be


def micro_batches(lengths: Sequence[int], screens: int, tokens: int | None) -> list[list[int]]:
    """Indices into `lengths`, at most `screens` to a pass and, counting padding, at most `tokens`.

    Under a token budget, screens of like length go together. One that exceeds it goes alone.
    """
    order = range(len(lengths)) if tokens is None else sorted(range(len(lengths)), key=lambda row: -lengths[row])
    batches: list[list[int]] = []
    for row in order:
        last = batches[-1] if batches else []
        if 0 < len(last) < screens and (tokens is None or _fits([lengths[each] for each in (*last, row)], tokens)):
            last.append(row)
        else:
            batches.append([row])
    return batches


def _fits(lengths: Sequence[int], tokens: int) -> bool:
    slots = len(lengths) * max(lengths)
    return slots <= tokens and sum(lengths) >= (1 - PADDING) * slots
