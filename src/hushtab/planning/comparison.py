"""Every mechanism that can run a spec, side by side."""

import math
from dataclasses import dataclass

import numpy as np

from hushtab import mechanisms
from hushtab.errors import SpecError
from hushtab.inference.algebra.parities import count_up_to, orders_of
from hushtab.mechanisms.common.base import Mechanism
from hushtab.mechanisms.common.forecast import Forecast
from hushtab.mechanisms.polynomial import Polynomial
from hushtab.mechanisms.projection import Projection
from hushtab.planning.memory import peak_gigabytes
from hushtab.spec.model import CheckedSpec
from hushtab.support import progress

_START = 1.0  # seconds before any work
_FITTING = 3e-5  # seconds for each distinct record behind whole counts


@dataclass(frozen=True)
class Option:
    """One mechanism's error and cost. Time is rough, for two cores, and leaves out files."""

    mechanism: str
    rmse: float | None
    basis: str
    seconds: float
    gigabytes: float


def options_for(spec: CheckedSpec, rows: int | None) -> list[Option]:
    found = []
    for name, kind in mechanisms.REGISTRY.items():
        if name == "auto" or (kind.purity == "always" and spec.privacy.delta != 0):
            continue
        try:
            with progress.muted():
                mechanism = mechanisms.chosen(spec, name)[1]
                mechanism.check()
                gigabytes = peak_gigabytes(mechanism, rows)
        except SpecError:
            continue
        seconds = _START + _seconds(name, mechanism, rows or 0)
        if spec.release.whole:
            seconds += _FITTING * min(mechanism.problem.workload.layout.cells, rows or math.inf)
        found.append(Option(name, *_error(mechanism, rows), seconds, gigabytes))
    return found


def _error(mechanism: Mechanism, rows: int | None) -> tuple[float | None, str]:
    if mechanism.errors is None:
        return None, "depends on the data"
    rmse = Forecast(mechanism).rmse
    if off := mechanism.approximation:
        return (
            (rmse + off * rows, "bound") if rows else (rmse, f"noise, plus {off:.2%} of the rows")
        )
    if (
        isinstance(mechanism, Projection)
        and rows
        and (width := width_bound(mechanism, rows)) < rmse
    ):
        return width, "bound, by Gaussian width"
    return rmse, "bound, before projection" if "Projection" in type(mechanism).__name__ else "exact"


def width_bound(mechanism: Projection, rows: int) -> float:
    """On the RMSE of the Euclidean projection: its square is at most rows times the set's width."""
    forecast, problem = Forecast(mechanism), mechanism.problem
    cells, peaks = (
        problem.workload.layout.table_cells,
        np.sqrt(problem.peak_variances(forecast.errors)),
    )
    width = float(peaks @ np.sqrt(2 * np.log(cells)))
    if problem.is_yes_no_pairs and (cells == 4).all():
        orders = orders_of(mechanism.errors.residuals.tables)
        single, pair = (math.sqrt(mechanism.errors.noise[orders == k].max()) for k in (1, 2))
        d = np.count_nonzero(orders == 1)
        width = min(width, (pair * d**1.5 + single * d * (d - 1) * math.sqrt(2 / math.pi)) / 4)
    return math.sqrt(rows * width / forecast.answers)


def _seconds(name: str, mechanism: Mechanism, rows: int) -> float:
    """Rules of thumb, set by eye from runs of the benchmarks."""
    problem = mechanism.problem
    tables, cells, columns = (
        len(problem.workload),
        problem.workload.layout.cells,
        len(problem.spec.columns),
    )
    counting = 1e-9 * rows * min(tables, 20 * columns**2)
    if isinstance(mechanism, Polynomial):
        cells = count_up_to(columns, mechanism.degree) * 2**mechanism.degree
    if name == "completion":
        return 0.03 * columns + 2e-8 * rows * columns
    if name == "mwem":
        records = min(math.prod(problem.spec.sizes), 2**20)
        return 2 + 1e-4 * records + counting
    if name == "adaptive":
        return 0.2 * columns + 1e-4 * tables + 1e-7 * cells + 10 * counting
    if name == "projection":
        return min(3e-5 * cells, 25 + 1e-5 * cells) + counting
    return 8e-8 * cells + counting
