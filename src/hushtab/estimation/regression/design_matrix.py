"""A regression's design matrix and response, with a row for each cell of its columns' table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.estimation.algebra.domain import Domain
from hushtab.estimation.regression.response import response_of
from hushtab.kernel.cells.layout import PAD, Layout, padded
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.columns.column import Column
from hushtab.spec.formulas.expressions import Expression
from hushtab.spec.formulas.formula import Formula
from hushtab.spec.schema import Family
from hushtab.spec.statistics.measures import numbers_of


class ModelTooLarge(SpecError):
    """A regression has more terms or cells than the limits allow."""


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """`matrix[cell, term]` and `response[cell]`, for those `cells` of the table that are used."""

    names: Sequence[str]
    matrix: np.ndarray
    response: np.ndarray
    cells: np.ndarray
    modelled: str  # what the response is, such as "died = 1"


def table_of(domain: Domain, names: Sequence[str]) -> Layout:
    """Return a table that determines these columns, with one column of each nested set."""
    carriers = domain.carriers(Layout(domain.columns, padded([domain.spec.table(names)])))[0]
    layout = Layout(domain.columns, padded([domain.column_of[carriers[carriers != PAD]].tolist()]))
    if layout.cells > limits.MODEL_CELLS // 10:
        raise ModelTooLarge(
            f"The formula's columns make a table of {layout.cells:,} cells, and the limit is "
            f"{limits.MODEL_CELLS // 10:,}. Use fewer or coarser columns."
        )
    return layout


def design_of(
    spec: CheckedSpec,
    formula: Formula,
    family: Family,
    levels: Mapping[int, np.ndarray],
    numbers: Mapping[str, np.ndarray],
    usable: np.ndarray,
) -> DesignMatrix:
    """Build a design matrix from each cell's `levels`, and the `numbers` that levels stand for.

    A cell with `other` in any column is left out, as a row with a blank would be.
    """
    import formulaic
    import pandas as pd
    from formulaic.parser.types import Factor, Term

    columns = [spec.columns[spec.positions[name]] for name in formula.names]
    for column in columns:
        usable = usable & (levels[spec.positions[column.name]] < len(column.values))
    cells = np.flatnonzero(usable)
    if not len(cells):
        raise SpecError("No cell of the formula's table has a level in every column.")
    codes = {column.name: levels[spec.positions[column.name]][cells] for column in columns}
    reader = _Factors({column.name: column for column in columns}, codes, numbers)
    factors = {text: reader.values(expression) for text, expression in formula.factors.items()}
    _require_few_terms(formula, factors, len(usable))
    # Every factor is worked out above, so formulaic only looks it up, and runs no code.
    terms = [
        Term(
            [Factor(text, eval_method="lookup") for text in term]
            or [Factor("1", eval_method="literal")]
        )
        for term in formula.terms
    ]
    matrix = formulaic.Formula(terms).get_model_matrix(pd.DataFrame(factors), context={})
    text, factor = formula.response, formula.factors[formula.response]
    name = factor.names[0] if factor.is_a_name else ""
    source = reader.columns.get(name), codes.get(name)
    response, modelled = response_of(text, factors[text], family, *source)
    return DesignMatrix(list(matrix.columns), matrix.to_numpy(float), response, cells, modelled)


@dataclass(frozen=True, eq=False)
class _Factors:
    columns: Mapping[str, Column]
    codes: Mapping[str, np.ndarray]
    numbers: Mapping[str, np.ndarray]

    def values(self, factor: Expression) -> Any:
        """Evaluate one factor of the formula in each cell, as numbers or as ordered categories."""
        import pandas as pd

        name = factor.names[0]
        if factor.is_a_name and (factor.is_categorical or name not in self.numbers):
            column = self.columns[name]
            labels = pd.Index(column.levels[: len(column.values)], dtype=object)
            return pd.Categorical.from_codes(self.codes[name], labels).remove_unused_categories()
        values = factor.of({name: self._operand(name, factor) for name in factor.names})
        if values.dtype.kind not in "bf" or not np.isfinite(values).all():
            raise SpecError(
                f'"{factor.text}" is not a finite number at every level. For a logarithm of what '
                "may be zero, use log1p."
            )
        if factor.is_categorical:
            is_whole = values.dtype.kind == "f" and (values % 1 == 0).all()
            return pd.Categorical(values.astype(np.int64) if is_whole else values)
        return values.astype(float)

    def _operand(self, name: str, factor: Expression) -> np.ndarray:
        """Return a column's labels if it is compared with text, or else any numbers it has."""
        column = self.columns[name]
        numbers = self.numbers.get(name, numbers_of(column))
        labels = np.array([str(level) for level in column.levels])
        if factor.texts and name not in self.numbers:
            known = {str(level) for used in factor.names for level in self.columns[used].levels}
            for text in sorted(set(factor.texts) - known):
                raise SpecError(f'"{factor.text}" names "{text}", which is not a level.')
            numbers = None
        return (labels if numbers is None else numbers)[self.codes[name]]


def _require_few_terms(formula: Formula, factors: Mapping[str, Any], cells: int) -> None:
    sizes = {text: len(getattr(values, "categories", [0])) for text, values in factors.items()}
    terms = sum(math.prod(sizes[text] for text in term) for term in formula.terms)
    if terms > limits.MODEL_TERMS or terms * cells > limits.MODEL_CELLS:
        raise ModelTooLarge(
            f"The model has up to {terms:,} terms, on a table of {cells:,} cells. The limits are "
            f"{limits.MODEL_TERMS:,} terms, and {limits.MODEL_CELLS:,} for the two multiplied. Use "
            "fewer or coarser columns."
        )
