"""Measure a random share of the parities, fit a low-rank tensor, and answer them all.

The idea of learning all answers from a few is due to Gupta et al. (2011). The
choice of parities depends on the spec alone, they are measured once, and the fit sees only their
noisy values.
"""

import math
from collections.abc import Sequence

import numpy as np

from hushtab import limits
from hushtab.cells.layout import ascending, combinations, distinct_rows, widened
from hushtab.core.curator import Curator
from hushtab.errors import SpecError
from hushtab.inference.algebra import parities
from hushtab.inference.base import Outcome
from hushtab.mechanisms.common.base import Problem, Mechanism, require_measurable
from hushtab.mechanisms.common.yes_no import measured_parities, parity_query, require_yes_no
from hushtab.spec.tables import TableSet

_MEASURED_SHARE, _FEWEST_EACH, _MOST_EACH = 0.25, 3, 200  # the last two are for each column
_FOR_THE_TOTAL, _FOR_COLUMNS = 0.03, 0.08
_HELD_OUT = 6  # one in this many
_LISTABLE = 200_000
_MODEL_ERROR = 1e-4  # of the rows. Trusting parities more finely only slows the fit.


class Completion(Mechanism):
    is_model = True
    distorts_sums = True

    def __init__(self, problem: Problem) -> None:
        require_yes_no(problem, "completion")
        self.problem = problem = problem.tabled.summarised
        columns, self._order = len(problem.spec.columns), problem.spec.order
        if self._order > limits.COMPLETION_ORDER or columns > limits.COMPLETION_COLUMNS:
            raise SpecError(
                f"The spec has {columns:,} columns and tables of {self._order}. The limits for "
                f"`completion` are {limits.COMPLETION_COLUMNS:,} and {limits.COMPLETION_ORDER}. "
                "Ask for less: its model answers wider tables too. Or use `polynomial`."
            )
        subsets = _chosen(problem.spec.requests, columns, self._order)
        orders = parities.orders_of(subsets)
        by_order = np.arange(max(self._order, 1) + 1) - 1.0
        by_order[2:] *= (1 - _FOR_THE_TOTAL - _FOR_COLUMNS) / max(by_order[2:].sum(), 1)
        by_order[:2] = _FOR_THE_TOTAL, _FOR_COLUMNS
        self._query = parity_query(problem, subsets, by_order[orders] / np.bincount(orders)[orders])

    def check(self) -> None:
        require_measurable(self._query, self.problem)
        self.problem.require_answerable(from_model=True)

    def run(self, curator: Curator) -> Outcome:
        from hushtab.inference.models.low_rank import Noisy, completed
        from hushtab.inference.models.mixture.model import Mixture

        subsets, columns = self._query.layout.tables, len(self.problem.spec.columns)
        values, variances = measured_parities(curator, self._query)
        rows, orders = max(values[0], math.sqrt(variances[0])), parities.orders_of(subsets)
        noisy = Noisy(subsets, values / rows, variances / rows**2 + _MODEL_ERROR**2)
        held_out = (orders > 1) & (np.arange(len(orders)) % _HELD_OUT == 0)
        fitted = completed(noisy, held_out, columns)
        facts = {"rank": fitted.rank, "parities": len(subsets)}
        # A cell's squared error is a sum over its table's parities. Only some are held out.
        squares = np.append(variances[orders < 2], (fitted.excess + _MODEL_ERROR**2) * rows**2)
        own = np.append(orders[orders < 2], orders[held_out])
        if np.bincount(own, minlength=self._order + 1).all():
            facts |= _estimated_error(squares, own, self._order)
        mixture = Mixture.of_bits(
            self.problem.domain, fitted.tensors.means, fitted.tensors.masses * rows
        )
        return Outcome(mixture, facts={"completion": facts})


def _estimated_error(squares: np.ndarray, orders: np.ndarray, order: int) -> dict[str, int]:
    """The RMSE of a cell of the widest tables, and a 95% upper bound on it."""
    parts = [squares[orders == k] * math.comb(order, k) / 4**order for k in range(order + 1)]
    mean = sum(max(part.mean(), 0) for part in parts)
    spread = math.sqrt(sum(part.var() / len(part) for part in parts))
    return {"rmse": math.ceil(mean**0.5), "rmse_bound": math.ceil((mean + 1.645 * spread) ** 0.5)}


def _chosen(requests: Sequence[TableSet], columns: int, order: int) -> np.ndarray:
    """The total, every column, and a random share of the rest, spread evenly over their orders."""
    rng, width = np.random.default_rng(0), max(order, 1)
    pools = [_pool(requests, size, _MOST_EACH * columns, rng) for size in range(2, order + 1)]
    room = _MEASURED_SHARE * (1 + columns + sum(count for _, count in pools)) - 1 - columns
    room = int(np.clip(room, _FEWEST_EACH * columns, _MOST_EACH * columns))
    chosen = [widened(combinations(columns, size), width) for size in (0, 1)]
    for at, (pool, _) in enumerate(pools):
        chosen.append(widened(pool[: room // (len(pools) - at)], width))
        room -= len(chosen[-1])
    return np.vstack(chosen)


def _pool(
    requests: Sequence[TableSet], size: int, enough: int, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Sets of this size within some requested table, shuffled, and about how many there are."""
    blocks, unlisted = [], 0
    for request in (request for request in requests if request.order >= size):
        own, count = np.array(request.columns, np.int32), math.comb(len(request.columns), size)
        if count <= max(_LISTABLE, enough):
            blocks.append(own[combinations(len(own), size)])
        else:
            drawn = np.sort(rng.integers(len(own), size=(2 * enough, size)), axis=1)
            blocks.append(own[drawn[(np.diff(drawn, axis=1) > 0).all(axis=1)]])
            unlisted += count - len(blocks[-1])
    sets = ascending(np.vstack(blocks))
    sets = sets[distinct_rows(sets)[0]]
    return rng.permutation(sets), len(sets) + unlisted
