"""`projection` for queries on a small domain: Gaussian noise, then the nearest histogram."""

import dataclasses

from hushtab.estimation.base import Outcome
from hushtab.kernel.curator import Curator
from hushtab.mechanisms.common.forecast import Effort, Forecast
from hushtab.mechanisms.common.projecting import histogram_effort, onto_histogram
from hushtab.mechanisms.gaussian import Gaussian


class QueryProjection(Gaussian):
    """Measures what `gaussian` does, and publishes the answers of the nearest histogram."""

    name = "projection"

    def check(self) -> None:
        """Also refuse queries that use too many sets of columns."""
        super().check()
        _ = self.problem.answerer

    def forecast(self, rows: int | None = None) -> Forecast:
        """Give the noise before projection."""
        return dataclasses.replace(super().forecast(rows), is_projected=True)

    def effort(self, rows: int | None) -> Effort:
        """Estimate time and memory, which grow with the number of possible records."""
        return histogram_effort(self.problem, rows)

    def run(self, curator: Curator) -> Outcome:
        """Measure the tables and queries, and fit a histogram to them."""
        return onto_histogram(self.problem, super().run(curator))
