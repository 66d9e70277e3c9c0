"""Accurate tables about people, under differential privacy.

The names in `__all__` are the whole public interface. Every submodule is private.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from hushtab.errors import (
    BudgetError,
    ConfidentialWarning,
    DataError,
    HushtabError,
    LedgerError,
    SpecError,
)

if TYPE_CHECKING:
    from hushtab import audit
    from hushtab.interactive import Session
    from hushtab.ledgers import create_ledger, read_ledger
    from hushtab.pipeline import check, release
    from hushtab.planning.plan import Plan, plan
    from hushtab.rehearsal import rehearse
    from hushtab.releases.release import Release, load
    from hushtab.spec.model import Spec
    from hushtab.statistics import quantiles, robust_mean

__all__ = [
    "BudgetError",
    "ConfidentialWarning",
    "DataError",
    "HushtabError",
    "LedgerError",
    "Plan",
    "Release",
    "Session",
    "Spec",
    "SpecError",
    "audit",
    "check",
    "create_ledger",
    "load",
    "plan",
    "quantiles",
    "read_ledger",
    "rehearse",
    "release",
    "robust_mean",
]

# Imported on first use, so that planning does not wait for the readers and the compiler.
_HOMES = {
    "Session": "interactive",
    "create_ledger": "ledgers",
    "read_ledger": "ledgers",
    "quantiles": "statistics",
    "robust_mean": "statistics",
    "Plan": "planning.plan",
    "Release": "releases.release",
    "Spec": "spec.model",
    "check": "pipeline",
    "load": "releases.release",
    "plan": "planning.plan",
    "rehearse": "rehearsal",
    "release": "pipeline",
}


def __getattr__(name: str) -> object:
    if name == "audit":
        return _import_module("hushtab.audit")
    if name not in _HOMES:
        raise AttributeError(f"module 'hushtab' has no attribute {name!r}")
    return getattr(_import_module(f"hushtab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
