"""Quick hashes of many rows at once. Ledgers store sums of them, so they must never change."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hushtab.support.compiled import compiled

_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)
_HALF = np.uint64(32)


@compiled()
def mix_codes(hashes: np.ndarray, codes: np.ndarray) -> None:
    """Mix codes[column, row] into each row's hash, in place."""
    for column in range(codes.shape[0]):
        for row in range(codes.shape[1]):
            product = (hashes[row] ^ np.uint64(codes[column, row])) * _MULTIPLIER
            hashes[row] = product ^ (product >> _HALF)


def mix_texts(hashes: np.ndarray, values: pa.Array) -> None:
    """Mix each value, as a line of text, into its row's hash, in place."""
    if len(hashes):
        texts = pc.binary_join_element_wise(values.cast(pa.string()).fill_null(""), "", "\n")
        _, offsets, text = texts.cast(pa.large_binary()).buffers()
        _mix_bytes(hashes, np.frombuffer(offsets, np.int64), np.frombuffer(text, np.uint8))


@compiled()
def _mix_bytes(hashes: np.ndarray, starts: np.ndarray, text: np.ndarray) -> None:
    for row in range(hashes.size):
        for at in range(starts[row], starts[row + 1]):
            product = (hashes[row] ^ np.uint64(text[at])) * _MULTIPLIER
            hashes[row] = product ^ (product >> _HALF)
