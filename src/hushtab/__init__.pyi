from . import audit
from .audit.usefulness.comparing import utility
from .errors import (
    BudgetError,
    ConfidentialWarning,
    DataError,
    HushtabError,
    LedgerError,
    SpecError,
)
from .planning.plan import Plan
from .planning.planner import plan
from .releases.release import Release, load
from .spec.model import Spec
from .workflows.checking import check
from .workflows.ledgers import create_ledger, read_ledger
from .workflows.rehearsal import rehearse
from .workflows.releasing import release
from .workflows.session import Session
from .workflows.statistics import quantiles, robust_mean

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
    "utility",
]
