"""An audit's own random choices, kept apart from those of the code that it audits."""

import hashlib

import numpy as np

from hushtab.errors import HushtabError


def generator(purpose: str, seed: int | None = 0) -> np.random.Generator:
    """Make a random generator that `purpose` and `seed` fix, or a fresh one if `seed` is None.

    An audit is valid only if its coins are independent of the audited code's. That code is often
    given the same small seed, so the seed is hashed with the purpose, and never used as it is.
    """
    try:
        entropy = np.random.default_rng(seed).bytes(32)
    except (TypeError, ValueError):
        raise HushtabError(
            f"seed is {seed!r}, but it must be a whole number from 0, or None."
        ) from None
    digest = hashlib.sha256(f"hushtab.audit: {purpose}".encode() + entropy).digest()
    return np.random.default_rng(int.from_bytes(digest))
