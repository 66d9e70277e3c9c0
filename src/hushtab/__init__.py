"""Accurate tables about people, under differential privacy.

The names in `__all__` are the whole public interface. Every submodule is private.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from hushtab.errors import BudgetError, ConfidentialWarning, DataError, HushtabError, SpecError

if TYPE_CHECKING:
    from hushtab.pipeline import check, release
    from hushtab.planning.plan import Plan, plan
    from hushtab.releases.release import Release, load
    from hushtab.spec.model import Spec

__all__ = [
    "BudgetError",
    "ConfidentialWarning",
    "DataError",
    "HushtabError",
    "Plan",
    "Release",
    "Spec",
    "SpecError",
    "check",
    "load",
    "plan",
    "release",
]

# Imported on first use, so that planning does not wait for the readers and the compiler.
_HOMES = {
    "Plan": "planning.plan",
    "Release": "releases.release",
    "Spec": "spec.model",
    "check": "pipeline",
    "load": "releases.release",
    "plan": "planning.plan",
    "release": "pipeline",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'hushtab' has no attribute {name!r}")
    return getattr(_import_module(f"hushtab.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
