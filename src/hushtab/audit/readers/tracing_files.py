"""Reading people and published means for tracing: CSV, NumPy and PLINK files."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hushtab.audit.arguments import imported
from hushtab.audit.readers.text_tables import numbers_in, text_frame
from hushtab.errors import DataError


def people_in(path: Path) -> Any:
    """Read a row for each person. A genotype of 0, 1 or 2 alleles becomes 0, 0.5 or 1."""
    if path.suffix == ".npy":
        return _array(path)
    if path.suffix != ".bed":
        table = text_frame(path, [], str(path))
        return pd.DataFrame(numbers_in(table, str(path)), columns=table.columns)
    reader = imported("bed_reader", "audit")
    try:
        with reader.open_bed(path) as bed:
            return _oriented(pd.DataFrame(bed.read() / 2), bed.sid, bed.allele_1, bed.allele_2)
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {path} with its .bim and .fam files: {error}") from None


def means_in(path: Path) -> Any:
    """Read means from .npy, PLINK's .frq, or a CSV of one row or of a name and a mean a line."""
    if path.suffix == ".npy":
        return _array(path)
    if path.suffix == ".frq":
        try:
            table = pd.read_csv(path, sep=r"\s+", dtype={"SNP": str, "A1": str, "A2": str})
            return _oriented(
                pd.DataFrame([table.MAF.to_numpy(float)]), table.SNP, table.A1, table.A2
            ).iloc[0]
        except (OSError, ValueError, AttributeError) as error:
            raise DataError(f"Cannot read {path} as PLINK frequencies: {error}") from None
    table = text_frame(path, [], str(path))
    if len(table) == 1:
        return pd.Series(numbers_in(table, str(path))[0], table.columns)
    if table.shape[1] != 2:
        raise DataError(f"{path} needs one row of means, or a name and a mean on each line.")
    return pd.Series(numbers_in(table.iloc[:, 1:], str(path))[:, 0], table.iloc[:, 0])


def _oriented(shares: pd.DataFrame, variants: Any, first: Any, second: Any) -> pd.DataFrame:
    """Count the allele that is first in the alphabet, since files differ in which they count."""
    pairs = list(zip(first, second, strict=True))
    flipped = np.array([a > b for a, b in pairs])
    names = [
        f"{variant}_{min(pair)}_{max(pair)}" for variant, pair in zip(variants, pairs, strict=True)
    ]
    return pd.DataFrame(np.where(flipped, 1 - shares, shares), columns=names)


def _array(path: Path) -> np.ndarray:
    try:
        return np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise DataError(f"Cannot read {path} as an array of numbers: {error}") from None
