"""The lengths and endings of a column's codes, which show when it is ambiguous.

The code 1001 beside 01001 may have lost a zero, and 250.0 beside 250.00 may be one code or two.
What is seen here only ever stops a run. It never changes how a cell is read.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hushtab.support.compiled import compiled

_FRACTION = -1  # the ending of 250.01, which is not all zeros


@dataclass
class CodeForms:
    """The lengths and endings seen in a column's codes. A length counts digits before a point."""

    longest: int = 0
    unpadded_lengths: set[int] = field(default_factory=set)  # of codes with no leading zero
    final_zeros: set[int] = field(default_factory=set)  # 0 for 250, 1 for 250.0, 2 for 250.00
    has_fractions: bool = False

    def add(self, more: "CodeForms") -> None:
        """Add the forms in some other rows."""
        self.longest = max(self.longest, more.longest)
        self.unpadded_lengths |= more.unpadded_lengths
        self.final_zeros |= more.final_zeros
        self.has_fractions |= more.has_fractions

    def length_doubt(self, name: str) -> str | None:
        """Explain the doubt, if a short code may have lost the zeros that began its prefix."""
        shortest = min(self.unpadded_lengths, default=self.longest)
        if shortest == self.longest:
            return None
        return (
            f'Column "{name}" has codes of {shortest} and of {self.longest} digits, so its prefix '
            "is in doubt: the short ones may have lost their leading zeros. Under [input], set "
            f'digits = {{ "{name}" = {self.longest} }} to put those back, or digits = '
            f'{{ "{name}" = "any" }} to read the codes as they are written.'
        )

    def ending_doubt(self, name: str) -> str | None:
        """Explain the doubt, if 250.0 and 250.00 may be two codes.

        A mix of just 34 and 34.0 is plain: it is how programs save whole numbers.
        """
        if len(self.final_zeros if self.has_fractions else self.final_zeros - {0}) < 2:
            return None
        first, second = (f"{250:.{zeros}f}" for zeros in sorted(self.final_zeros)[-2:])
        return (
            f'Column "{name}" has values that end like {first} and like {second}, which could be '
            "one number or two codes. Give the column exact = true to keep them apart, or "
            "exact = false to count them together."
        )


def forms_of(texts: pa.Array, missing: Collection[str]) -> CodeForms:
    """Collect the lengths and endings of some codes, ignoring those that mean missing."""
    texts = texts.cast(pa.large_binary())
    texts = texts.filter(pc.invert(pc.is_in(texts, pa.array(missing, pa.large_binary()))))
    forms = np.zeros((len(texts), 3), np.int64)
    if len(texts):
        _, offsets, text = texts.buffers()
        starts = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
        _read_forms(starts, np.frombuffer(text or b"", np.uint8), forms)
    lengths, is_padded, endings = forms[forms[:, 0] > 0].T
    return CodeForms(
        int(lengths.max(initial=0)),
        set(np.flatnonzero(np.bincount(lengths[is_padded == 0])).tolist()),
        set(np.flatnonzero(np.bincount(endings[endings != _FRACTION])).tolist()),
        bool((endings == _FRACTION).any()),
    )


@compiled()
def _read_forms(starts: np.ndarray, text: np.ndarray, forms: np.ndarray) -> None:
    """Fill in each code's length, whether it has a leading zero, and its zeros after any point.

    Text that is not digits, with at most one point, keeps the length 0.
    """
    for row in range(len(forms)):
        first, end = starts[row], starts[row + 1]
        while first < end and text[first] <= ord(" "):
            first += 1
        while first < end and text[end - 1] <= ord(" "):
            end -= 1
        point, ending, is_code = end, 0, first < end
        for at in range(first, end):
            if text[at] == ord(".") and point == end:
                point = at
            elif not ord("0") <= text[at] <= ord("9"):
                is_code = False
            elif at > point and ending != _FRACTION:
                ending = ending + 1 if text[at] == ord("0") else _FRACTION
        if is_code:
            forms[row, 0] = point - first
            forms[row, 1] = text[first] == ord("0") and point - first > 1
            forms[row, 2] = ending
