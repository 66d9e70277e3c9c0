"""Reading people and published means for tracing: CSV, NumPy and PLINK files."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hushtab.audit.inputs import imported
from hushtab.audit.published import text_frame
from hushtab.errors import DataError


def people_in(path: Path) -> Any:
    """A row for each person. A genotype becomes its share of one allele."""
    if path.suffix == ".npy":
        return _array(path)
    if path.suffix != ".bed":
        return numeric(text_frame(path), path)
    reader = imported("bed_reader", "audit")
    try:
        with reader.open_bed(path) as bed:
            return _oriented(pd.DataFrame(bed.read() / 2), bed.sid, bed.allele_1, bed.allele_2)
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {path} with its .bim and .fam files: {error}") from None


def means_in(path: Path) -> Any:
    """From PLINK's .frq; or from a CSV with one row of means, or with a name and a mean a line."""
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
    table = text_frame(path)
    if len(table) > 1 and table.shape[1] == 2:
        table = table.set_index(table.columns[0]).T
    if len(table) != 1:
        raise DataError(f"{path} needs one row of means, or a name and a mean on each line.")
    return numeric(table, path).iloc[0]


def _oriented(shares: pd.DataFrame, variants: Any, first: Any, second: Any) -> pd.DataFrame:
    """Files differ in which allele they count, so count the one that is first in the alphabet."""
    pairs = list(zip(first, second, strict=True))
    flipped = np.array([a > b for a, b in pairs])
    names = [
        f"{variant}_{min(pair)}_{max(pair)}" for variant, pair in zip(variants, pairs, strict=True)
    ]
    return pd.DataFrame(np.where(flipped, 1 - shares, shares), columns=names)


def numeric(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    text = table.to_numpy(str)
    try:
        values = np.where(np.isin(text, ["", "NA"]), "nan", text).astype(float)
    except ValueError as error:
        raise DataError(f"{path} must hold only numbers and blanks: {error}.") from None
    return pd.DataFrame(values, columns=table.columns)


def _array(path: Path) -> np.ndarray:
    try:
        return np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise DataError(f"Cannot read {path} as an array of numbers: {error}") from None
