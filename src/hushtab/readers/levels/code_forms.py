"""How a column writes its codes of digits, which can show that it may be read in two ways.

What is seen here only ever stops a run. It never changes how a cell is read.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_CODE = r"^\s*(?P<zeros>0*)(?P<digits>[0-9]+)(?:\.(?P<ending>0*)(?P<fraction>[0-9]*))?\s*$"


@dataclass
class CodeForms:
    """The forms of a column's codes, without the codes. A length counts digits before any point."""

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
    """Find the forms among some text. Codes for missing values have none."""
    texts = texts.cast(pa.large_binary())
    texts = texts.filter(pc.invert(pc.is_in(texts, pa.array(missing, pa.large_binary()))))
    parts = pc.extract_regex(texts, _CODE).drop_null()
    zeros, digits, ending, fraction = (pc.binary_length(p).to_numpy() for p in parts.flatten())
    return CodeForms(
        int((zeros + digits).max(initial=0)),
        set(np.unique(digits[zeros == 0]).tolist()),
        set(np.unique(ending[fraction == 0]).tolist()),
        bool(fraction.any()),
    )
