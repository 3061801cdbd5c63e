"""Seeds derive from where they are used, so a resumed run has no generator state to restore."""

import hashlib


def derive_seed(*parts: object) -> int:
    """A 63-bit number that depends on every part."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) >> 1


def chance(*parts: object) -> float:
    """A number in [0, 1) that depends on every part."""
    return (derive_seed(*parts) >> 10) / 2**53
