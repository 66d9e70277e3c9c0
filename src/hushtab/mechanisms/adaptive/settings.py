"""The tuned numbers of `adaptive`."""

from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class AdaptiveSettings:
    """Tuned on benchmarks/bed.py. The signal is the rows over the noise on one count."""

    # The share of the budget for the columns' own tables, if they have eight levels on average.
    for_columns: Fraction = Fraction(9, 100)
    # How that share grows with their levels, as a power.
    column_growth: float = 0.4
    # The weight of a column that no table asks for, beside one that some table does.
    unrequested: float = 0.2
    # The share, of what the model may spend after that, for every pair of columns.
    for_pairs: Fraction = Fraction(43, 100)
    # A pair's levels are joined until its cells have about this many standard errors of rows.
    pair_cell: float = 3
    # The most, of the same, for tables that weigh far more than the rest.
    most_for_heavy: Fraction = Fraction(1, 2)
    # The share of each round that chooses its tables. More chooses better, and measures worse.
    for_selection: Fraction = Fraction(13, 100)
    # The share for measuring the requested tables whole, where that is worth while.
    for_tables: Fraction = Fraction(4, 5)
    # The most that bounds on the tables' errors may take, and what cells' intervals take.
    most_for_bounds: Fraction = Fraction(4, 100)
    for_intervals: Fraction = Fraction(2, 100)
    # Tables measured for each column at a signal of 1,000. More are each noisier.
    tables_a_column: float = 2.2
    # Limits on the rounds, tables and cells that are measured. They trade accuracy for time.
    most_rounds: int = 10
    most_tables: int = 300
    most_cells: int = 400_000
    # Steps of fitting before the first round, the others, and at the end. They trade time for fit.
    first_steps: int = 24
    steps: int = 8
    last_steps: int = 48
    # The most that those are multiplied by at a high signal, where the fit is slower to settle.
    most_patience: float = 3
    # The L1 error that measuring a cell leaves, in standard errors. More favours small tables.
    noise_kept: float = 0.15
    # A table that would keep less than this share of the rows as error is offered only whole.
    slight_error: float = 0.01
    # Levels with fewer rows than this many standard errors are joined. More is smoother.
    learnable: float = 3
    # The prior's strength at a signal of 1,000, and its multiple in the last fit. More is smoother.
    penalty: float = 90
    last_penalty: float = 1.7
    # A rule's weight beside the best measurement, until it is enforced. More stiffens the fit.
    rule_weight: float = 0.1
    # The share that weighs a model from a public start, if there is one, against the plain model.
    for_start: Fraction = Fraction(1, 200)
    # The model's components, and the most numbers in it. More fit finer detail, and take longer.
    components: int = 512
    fewest_components: int = 64
    most_components: int = 2048
    model_size: int = 2**23


SETTINGS = AdaptiveSettings()
# Tables of pairs are matched by a small model, in few steps, however high the signal.
FOR_PAIRS = AdaptiveSettings(most_patience=1, most_components=512)
