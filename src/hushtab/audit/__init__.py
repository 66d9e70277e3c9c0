"""Known attacks, run by a data owner on their own release or model. Every result is confidential.

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hushtab.audit.bits import reconstruct_bits
    from hushtab.audit.bounds import epsilon_clopper_pearson, epsilon_one_run
    from hushtab.audit.canaries import Canaries, memorisation, text_scorer
    from hushtab.audit.column import reconstruct_column
    from hushtab.audit.dp_training import training
    from hushtab.audit.empirical import epsilon_by_canaries, epsilon_by_trials
    from hushtab.audit.model_membership import losses, membership
    from hushtab.audit.pack import review
    from hushtab.audit.records import reconstruct_records
    from hushtab.audit.result import Risk
    from hushtab.audit.tabular import trace_rows, trace_tables
    from hushtab.audit.tracing import fingerprinting, trace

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

_HOMES = {
    "Canaries": "canaries",
    "Risk": "result",
    "epsilon_by_canaries": "empirical",
    "epsilon_by_trials": "empirical",
    "epsilon_clopper_pearson": "bounds",
    "epsilon_one_run": "bounds",
    "fingerprinting": "tracing",
    "losses": "model_membership",
    "membership": "model_membership",
    "memorisation": "canaries",
    "reconstruct_bits": "bits",
    "reconstruct_column": "column",
    "reconstruct_records": "records",
    "review": "pack",
    "text_scorer": "canaries",
    "trace": "tracing",
    "trace_rows": "tabular",
    "trace_tables": "tabular",
    "training": "dp_training",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'hushtab.audit' has no attribute {name!r}")
    return getattr(_import_module(f"hushtab.audit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
