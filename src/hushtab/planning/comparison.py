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
from hushtab.spec.model import Terms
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


def options_for(terms: Terms, rows: int | None) -> list[Option]:
    found = []
    for name, kind in mechanisms.REGISTRY.items():
        if name == "auto" or (kind.purity == "always" and terms.privacy.delta != 0):
            continue
        try:
            with progress.muted():
                made = mechanisms.chosen(terms, name)[1]
                made.check()
                gigabytes = peak_gigabytes(made, rows)
        except SpecError:
            continue
        seconds = _START + _seconds(name, made, rows or 0)
        if terms.release.whole:
            seconds += _FITTING * min(made.job.workload.layout.cells, rows or math.inf)
        found.append(Option(name, *_error(made, rows), seconds, gigabytes))
    return found


def _error(made: Mechanism, rows: int | None) -> tuple[float | None, str]:
    if made.errors is None:
        return None, "depends on the data"
    rmse = Forecast(made).rmse
    if off := made.approximation:
        return (
            (rmse + off * rows, "bound") if rows else (rmse, f"noise, plus {off:.2%} of the rows")
        )
    if isinstance(made, Projection) and rows and (width := width_bound(made, rows)) < rmse:
        return width, "bound, by Gaussian width"
    return rmse, "bound, before projection" if "Projection" in type(made).__name__ else "exact"


def width_bound(made: Projection, rows: int) -> float:
    """On the RMSE of the Euclidean projection: its square is at most rows times the set's width."""
    forecast, job = Forecast(made), made.job
    cells, peaks = job.workload.layout.table_cells, np.sqrt(job.peak_variances(forecast.errors))
    width = float(peaks @ np.sqrt(2 * np.log(cells)))
    if job.is_yes_no_pairs and (cells == 4).all():
        orders = orders_of(made.errors.residuals.tables)
        single, pair = (math.sqrt(made.errors.noise[orders == k].max()) for k in (1, 2))
        d = np.count_nonzero(orders == 1)
        width = min(width, (pair * d**1.5 + single * d * (d - 1) * math.sqrt(2 / math.pi)) / 4)
    return math.sqrt(rows * width / forecast.answers)


def _seconds(name: str, made: Mechanism, rows: int) -> float:
    """Rules of thumb, set by eye from runs of the benchmarks."""
    job = made.job
    tables, cells, columns = len(job.workload), job.workload.layout.cells, len(job.terms.columns)
    counting = 1e-9 * rows * min(tables, 20 * columns**2)
    if isinstance(made, Polynomial):
        cells = count_up_to(columns, made.degree) * 2**made.degree
    if name == "completion":
        return 0.03 * columns + 2e-8 * rows * columns
    if name == "mwem":
        records = min(math.prod(job.terms.sizes), 2**20)
        return 2 + 1e-4 * records + counting
    if name == "adaptive":
        return 0.2 * columns + 1e-4 * tables + 1e-7 * cells + 10 * counting
    if name == "projection":
        return min(3e-5 * cells, 25 + 1e-5 * cells) + counting
    return 8e-8 * cells + counting
