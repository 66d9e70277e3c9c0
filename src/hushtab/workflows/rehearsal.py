"""Trying a spec on public or simulated data, where the true errors can be shown."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hushtab import limits
from hushtab.errors import HushtabError
from hushtab.inference.algebra.possible import with_coarse_columns
from hushtab.inference.records.fitting import mend
from hushtab.mechanisms.auto import Auto
from hushtab.mechanisms.pure import better_pure
from hushtab.planning.comparison import options_for
from hushtab.planning.verdict import USUAL_DELTA, epsilon_of
from hushtab.releases.data import ReleaseData
from hushtab.releases.querying import listed_answers
from hushtab.sources.engines.local import LocalRows
from hushtab.sources.engines.registry import opened
from hushtab.sources.levels.coder import Coded
from hushtab.spec.checked import JUST_THE_TOTAL, CheckedSpec
from hushtab.spec.model import Spec, checked_spec_of
from hushtab.spec.statistics.measures import FREQUENCY
from hushtab.spec.workload import scored_tables
from hushtab.support import progress
from hushtab.workflows import releasing
from hushtab.workflows.access import warn_of
from hushtab.workflows.truth import ExactStatistics

if TYPE_CHECKING:
    import pandas as pd

_CLASSES = 20
_DIRICHLET = 0.3
_TOO_SLOW = 60  # seconds a run, for a mechanism that was not asked for by name


def rehearse(
    spec: Spec,
    public: Any = None,
    *,
    rows: int | None = None,
    mechanisms: Sequence[str] | None = None,
    epsilons: Sequence[float] | None = None,
    runs: int = 5,
) -> "pd.DataFrame":
    """Release many times from `public` data, or else from `rows` simulated rows, and score each.

    Gives a row for each run: `mechanism`, `epsilon`, `run`, and the true `rmse`, `l1` and `worst`
    error over the requested tables. Each statistic adds its own `rmse of ...` and `coverage of
    ...`. Nothing here is private, so never pass the real data.
    """
    import pandas as pd

    checked = checked_spec_of(spec)
    rows = checked.release.rows if rows is None else rows
    if not isinstance(runs, int) or not 1 <= runs <= limits.REHEARSALS:
        raise HushtabError(f"runs is {runs}, but it must be from 1 to {limits.REHEARSALS:,}.")
    if isinstance(mechanisms, str):
        mechanisms = [mechanisms]
    names = mechanisms or [o.mechanism for o in options_for(checked, rows) if o.seconds < _TOO_SLOW]
    if not mechanisms and better_pure(checked):
        names = [Auto.name, *names]
    specs = [_with_budget(spec, epsilon=epsilon) for epsilon in epsilons] if epsilons else [spec]
    if not mechanisms and checked.tabulations and checked.requests == (JUST_THE_TOTAL,):
        names = []  # the mechanisms differ only in their plain counts
    chosen = names or [checked.release.mechanism]
    trials = [
        (name, own, releasing.prepared_mechanism(checked_spec_of(own), name))
        for name, own in product(chosen, specs)
    ]
    results = []
    with progress.shown(), _rows_of(checked, public, rows) as data:
        truth = _Truth(spec, data)
        with progress.step("Rehearsing", len(trials) * runs) as advance:
            for (name, own, mechanism), run in product(trials, range(runs)):
                errors = truth.errors_of(releasing.trial(own, mechanism, data))
                epsilon = epsilon_of(mechanism.problem, mechanism.problem.budget)
                results.append({"mechanism": name, "epsilon": epsilon, "run": run + 1, **errors})
                advance(1)
    return pd.DataFrame(results)


class _Truth:
    """The true tables and answers of the rows that a rehearsal uses."""

    def __init__(self, spec: Spec, rows: Any) -> None:
        checked = checked_spec_of(spec)
        self._tables = scored_tables(checked)
        self._counts = rows.totals(self._tables)
        self._statistics = None
        if checked.breakdowns or checked.weight is not None:
            self._statistics = ExactStatistics(checked, rows.batches())
        if self._statistics is not None and checked.weight is not None:
            self._counts = self._statistics.counts(self._tables)
        self._answers = None
        if checked.queries:  # with next to no noise, these are the true answers
            exact = _with_budget(spec, rho=limits.RHO[1])
            mechanism = releasing.prepared_mechanism(checked_spec_of(exact), "gaussian")
            self._answers = _answers(releasing.trial(exact, mechanism, rows))

    def errors_of(self, contents: ReleaseData) -> dict[str, float]:
        """Score one release."""
        cells = contents.counts(self._tables) - self._counts
        errors = cells
        if self._answers is not None:
            errors = np.append(cells, _answers(contents) - self._answers)
        scores = {
            "rmse": math.sqrt(np.nanmean(errors**2)),
            "l1": np.abs(cells).sum() / max(self._counts.sum(), 1),
            "worst": np.nanmax(np.abs(errors)),
        }
        for own in self._statistics.errors_of(contents) if self._statistics else ():
            for key in ("rmse", "coverage"):
                value = math.nan if own[key] is None else own[key]
                scores[f"{key} of {own['statistic']} by {own['table']}"] = value
        return scores


def _with_budget(spec: Spec, **budget: float) -> Spec:
    keys = spec.to_dict()
    old = keys["privacy"]
    keys["privacy"] = {key: old[key] for key in ("unit", "max_rows") if key in old} | budget
    if "epsilon" in budget:
        keys["privacy"]["delta"] = old.get("delta", float(USUAL_DELTA))
    else:
        keys.pop("release", None)
        keys["tables"] = [{"all": 0}]
    return Spec.from_dict(keys)


def _answers(contents: ReleaseData) -> np.ndarray:

    return listed_answers(contents, arranged=False)["count"].to_numpy()


def draw(results: "pd.DataFrame", path: Path) -> None:
    """Draw each run as a dot, with a line through the means."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    by_epsilon = results.epsilon.nunique() > 1
    panels = {"rmse": "RMSE, in counts", "l1": "L1 error / rows"}
    for axes, (key, label) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        across = "epsilon" if by_epsilon else "mechanism"
        for name, own in results.groupby("mechanism", sort=False):
            means = own.groupby(across)[key].mean()
            (line,) = axes.plot(means.index, means, "_-", markersize=16, label=name)
            axes.plot(own[across], own[key], ".", color=line.get_color(), alpha=0.5)
        if by_epsilon:
            axes.set(xscale="log", yscale="log", xlabel="epsilon")
            axes.set_xticks(ticks := results.epsilon.unique(), [f"{x:.3g}" for x in ticks])
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.yaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
            axes.legend()
        axes.set_ylabel(label)
        axes.set_ylim(bottom=None if by_epsilon else 0)
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=120)


@contextmanager
def _rows_of(spec: CheckedSpec, public: Any, rows: int | None) -> Iterator[Any]:
    if public is not None:
        with opened(spec, public) as (data, report):
            warn_of(report)
            yield data
        return
    most = limits.SIMULATED_CELLS // len(spec.columns)
    if rows is None or not 1 <= rows <= most:
        raise HushtabError(f"Give public data, or a number of rows to simulate from 1 to {most:,}.")
    data = LocalRows(spec)
    data.add(Coded(simulated_codes(spec, rows), _simulated_amounts(spec, rows)))
    yield data


def simulated_codes(spec: CheckedSpec, rows: int) -> np.ndarray:
    """People from a few classes, each of which favours its own levels. They break no rule."""
    rng = np.random.default_rng(0)
    members = rng.multinomial(rows, rng.dirichlet(np.ones(_CLASSES)))
    records = np.zeros((rows, len(spec.sizes)), np.int32)
    for column in np.unique(spec.records.finest).tolist():
        size = spec.sizes[column]
        popular = rng.dirichlet(np.full(size, 0.7))
        parts = []
        for count in members:
            chances = popular * rng.gamma(_DIRICHLET, size=size) + 1e-300
            parts.append(rng.choice(size, count, p=chances / chances.sum()))
        records[:, column] = np.concatenate(parts)
    mend(spec, records)
    return with_coarse_columns(spec, records.T)


def _simulated_amounts(spec: CheckedSpec, rows: int) -> np.ndarray:
    """Make skewed values that reach their bounds, so that nothing is gained from loose ones."""
    rng = np.random.default_rng(1)
    amounts = np.ones((len(spec.amounts), rows))
    for own, measure in zip(amounts, spec.amounts, strict=True):
        if measure.name != FREQUENCY:
            own[:] = measure.low + (measure.high - measure.low) * rng.beta(0.8, 2.5, rows)
    return amounts
