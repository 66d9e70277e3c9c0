import numpy as np
import pandas as pd
import pytest
from helpers import spec_of
from hypothesis import given
from hypothesis import strategies as st

import hushtab
from hushtab.estimation.algebra.query_weights import weights_for
from hushtab.estimation.algebra.residuals import Residuals
from hushtab.kernel.cells.layout import Layout, padded
from hushtab.kernel.requests.contrasts import contrast_of
from hushtab.mechanisms.common.problem import Problem
from hushtab.mechanisms.optimal import Optimal
from hushtab.spec.model import checked_spec_of
from hushtab.spec.sql.reader import SqlReader

COLUMNS = {
    "x": {"min": 0, "max": 2},
    "age": {"min": 0, "max": 8},
    "band": {"from": "age", "edges": [0, 1, 3, 6, 9]},
    "half": {"from": "age", "edges": [0, 3, 9]},
    "odd": {"from": "age", "recode": {"no": [0, 2, 4, 6, 8], "yes": [1, 3, 5, 7]}},
    "y": {"min": 0, "max": 3},
}
TERMS = checked_spec_of(
    spec_of(COLUMNS, [{"by": ["x", "age", "y"]}, {"by": ["band", "y"], "weight": 5}])
)
ERRORS = Optimal(Problem.of(TERMS)).errors


def dense_noise(table):
    """Each cell's response to each independent noise, found by pushing them through one by one."""
    layout = ERRORS.residuals
    algebra = Residuals(ERRORS.residuals)
    variances = np.repeat(ERRORS.noise, layout.table_cells)
    shapes = np.concatenate([*(contrast_of(axis).noise_shape for axis in layout.axes), [1]])
    for axes, positions in layout.positions():
        variances *= shapes[layout.axis_offsets[axes] + positions]
    responses = [algebra.to_tables(algebra.centre(unit)) for unit in np.diag(np.sqrt(variances))]
    return np.array([ERRORS.variance.domain.read(layout, each, table) for each in responses])


@given(
    st.lists(st.sampled_from(list(COLUMNS)), unique=True, max_size=3),
    st.sampled_from(["COUNT(*)", "AVG(age)", "SUM(y)", "SUM(y) / SUM(x)"]),
    st.sampled_from(["TRUE", "age > 3", "x = 1 OR y > 1", "band = '[3, 6)' AND x > 0"]),
)
@pytest.mark.slow
def test_covariances_equal_those_of_the_dense_noise(groups, figure, condition):
    grouping = f" GROUP BY {', '.join(groups)}" if groups else ""
    sql = f"SELECT {figure} FROM data WHERE {condition}{grouping}"
    domain = ERRORS.variance.domain
    query = weights_for(domain, SqlReader(TERMS.columns).read(sql).figures[0].statement)
    table = Layout(domain.columns, padded([[axis.column for axis in query.axes]]))
    noises = np.array([query.totals(cells) for cells in dense_noise(table)])
    expected = np.einsum("nag,nbg->abg", noises, noises)
    assert ERRORS.covariances(table, query) == pytest.approx(expected, abs=1e-8)


def test_a_filtered_query_on_many_nested_areas_is_answered():
    columns = {
        "area": {"min": 0, "max": 11_999},
        "region": {"from": "area", "edges": [0, 5000, 12_000]},
        "age": {"min": 0, "max": 9},
    }
    spec = spec_of(columns, [{"by": ["area", "age"]}, {"by": ["region"]}])
    out = hushtab.release(spec, pd.DataFrame({"area": [1], "age": [2]}), "optimal")
    answers = out.query("SELECT area, COUNT(*) FROM data WHERE age = 3 GROUP BY area")
    assert answers["stderr"].to_numpy() == pytest.approx(out.stderr("area", "age")[:, 3])
