"""Which screens share a forward pass."""

from collections.abc import Sequence


def micro_batches(lengths: Sequence[int], screens: int, tokens: int | None) -> list[list[int]]:
    """Indices into `lengths`, at most `screens` to a pass and, counting padding, at most `tokens`.

    Under a token budget, screens of like length go together. One that exceeds it goes alone.
    """
    order = range(len(lengths)) if tokens is None else sorted(range(len(lengths)), key=lambda row: -lengths[row])
    batches: list[list[int]] = []
    for row in order:
        last = batches[-1] if batches else []
        if 0 < len(last) < screens and (tokens is None or (len(last) + 1) * lengths[last[0]] <= tokens):
            last.append(row)
        else:
            batches.append([row])
    return batches
