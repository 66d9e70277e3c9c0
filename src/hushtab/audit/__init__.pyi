from .board.pack import review
from .models.canaries import Canaries, memorisation, text_scorer
from .models.epsilon.empirical import epsilon_by_canaries, epsilon_by_trials
from .models.epsilon.training import training
from .models.membership import losses, membership
from .results.confidence_bounds import epsilon_clopper_pearson, epsilon_one_run
from .results.risk import Risk
from .statistics.reconstruction.bits import reconstruct_bits
from .statistics.reconstruction.secret_column import reconstruct_column
from .statistics.reconstruction.whole_records import reconstruct_records
from .statistics.tracing.means import fingerprinting, trace
from .statistics.tracing.tabular import trace_rows, trace_tables

__all__ = [
    "Canaries",
    "Risk",
    "epsilon_by_canaries",
    "epsilon_by_trials",
    "epsilon_clopper_pearson",
    "epsilon_one_run",
    "fingerprinting",
    "losses",
    "membership",
    "memorisation",
    "reconstruct_bits",
    "reconstruct_column",
    "reconstruct_records",
    "review",
    "text_scorer",
    "trace",
    "trace_rows",
    "trace_tables",
    "training",
]
