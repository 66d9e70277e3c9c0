"""Checks, made before any charge, that what follows the noise will be able to run.

A mechanism's own `check` covers its measurements and the listed queries. This covers the rest:
whole counts, listed regressions and synthetic rows.
"""

import numpy as np

from hushtab.errors import HushtabError, SpecError
from hushtab.estimation.algebra.agreement import cell_levels
from hushtab.estimation.algebra.domain import Domain
from hushtab.estimation.algebra.possible import interior
from hushtab.estimation.records import exact_totals, whole
from hushtab.estimation.regression.design_matrix import (
    DesignMatrix,
    ModelTooLarge,
    design_of,
    table_of,
)
from hushtab.estimation.regression.solving import require_identified
from hushtab.mechanisms.common.problem import Problem
from hushtab.spec.checked import JUST_THE_TOTAL, CheckedSpec
from hushtab.spec.columns.column import Column
from hushtab.spec.columns.kinds import Bands, WholeNumbers
from hushtab.spec.formulas.formula import Regression
from hushtab.spec.model import Spec, checked_spec_of
from hushtab.spec.settling import settled

_STAND_INS = ("(a found level)", "(another)")


def require_whole_counts(problem: Problem) -> None:
    """Refuse whole counts that a search for records could not give."""
    tabled = problem.tabled
    whole.tables_to_fit(tabled.domain, tabled.workload)
    exact_totals.require_one_table(tabled.domain, tabled.workload)


def obstacle_to_rows(problem: Problem) -> str | None:
    """Say why a release will have no synthetic rows. A spec lists none, so it is not refused."""
    spec = problem.spec
    if spec.requests == (JUST_THE_TOTAL,) and spec.tabulations:
        return (
            f"Synthetic rows are fitted to tables of counts, and {spec.entity or 'this release'} "
            "has only statistics. Add [[tables]] with all = 2 to the spec."
        )
    try:
        whole.require_searchable(problem.domain, problem.workload, spec.release.whole)
    except SpecError as refusal:
        return str(refusal)
    return None


def require_regressions(spec: Spec) -> None:
    """Refuse a listed regression that no data could fit. The spec has edges for all its bands."""
    stated = checked_spec_of(spec)
    for view in checked_spec_of(_with_stand_ins(spec)).views:
        for listed in view.regressions:
            try:
                _require_known_response(stated, listed)
                design = _design(view, listed)
                if not _turns_on_edges(view, listed):
                    require_identified(design)
            except HushtabError as refusal:
                raise SpecError(f"model {listed.number}: {refusal}") from None


def require_small_regressions(spec: CheckedSpec) -> None:
    """Refuse found levels that are too many for a listed regression, so that fewer are kept."""
    for listed in spec.regressions:
        try:
            _design(spec, listed)
        except ModelTooLarge:
            raise
        except SpecError:  # such as a level that was not found, which fewer would not mend
            continue


def _with_stand_ins(spec: Spec) -> Spec:
    """Invent levels for each column whose levels are to be found: two, and any in a formula."""
    checked = checked_spec_of(spec)
    found = {column.name: {*_STAND_INS} for column in checked.columns if column.discovers}
    for listed in checked.regressions:
        for factor in listed.formula.factors.values():
            for name in found.keys() & factor.names:
                found[name].update(factor.texts)
    return settled(spec, {name: [*levels] for name, levels in found.items()}) if found else spec


def _require_known_response(spec: CheckedSpec, listed: Regression) -> None:
    response = listed.formula.factors[listed.formula.response]
    name = response.names[0]
    if response.is_a_name and spec.columns[spec.positions[name]].discovers:
        raise SpecError(
            f'The response "{name}" needs two categories, and its levels are still to be found. '
            f"List its values, or compare it with one level, as in I({name} == 'yes')."
        )


def _turns_on_edges(spec: CheckedSpec, listed: Regression) -> bool:
    """Whether a term transforms a banded column, whose bands' means are not yet measured."""
    transforms = [factor for factor in listed.formula.factors.values() if not factor.is_a_name]
    names = {name for factor in transforms for name in factor.names}
    return any(isinstance(spec.columns[at].kind, Bands) for at in spec.table(list(names)))


def _design(spec: CheckedSpec, listed: Regression) -> DesignMatrix:
    """Lay out the model as `regress` will."""
    domain = Domain(spec)
    layout = table_of(domain, listed.formula.names)
    columns = (spec.columns[at] for at in spec.table(listed.formula.names))
    numbers = {c.name: values for c in columns if (values := _supposed_numbers(c)) is not None}
    levels = cell_levels(domain, layout.axes_of(0))
    usable = interior(spec, layout) > 0
    return design_of(spec, listed.formula, listed.family, levels, numbers, usable)


def _supposed_numbers(column: Column) -> np.ndarray | None:
    """Give each level's number. Bands' means are supposed to lie as far apart as they could."""
    kind = column.kind
    if isinstance(kind, WholeNumbers):
        return np.arange(kind.low, kind.high + 1, dtype=float)
    if not isinstance(kind, Bands) or not kind.is_whole:
        return None
    least, most = kind.spans
    least = np.where(np.abs(least) < 1e100, least, most - 2 * np.abs(most) - 1)  # an open band
    most = np.where(np.abs(most) < 1e100, most, least + 2 * np.abs(least) + 1)
    inset = np.minimum(most - least, 1) / 2
    return np.append((least + inset)[:-1], (most - inset)[-1])
