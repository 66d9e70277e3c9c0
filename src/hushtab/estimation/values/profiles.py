"""What a release keeps for synthetic rows beside its counts. All of it is noisy."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from hushtab.estimation.values.links import Links
from hushtab.estimation.values.shape import Shape


@dataclass(frozen=True, eq=False)
class UnitCounts:
    """The units that have about each number of rows, and the standard error of their total."""

    rows: np.ndarray
    units: np.ndarray
    stderr: float


@dataclass(frozen=True, eq=False)
class Profiles:
    """Shapes and links by the name of their amount, and the sizes of units by entity."""

    shapes: dict[str, Shape] = field(default_factory=dict)
    links: dict[str, Links] = field(default_factory=dict)
    sizes: dict[str, UnitCounts] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        """Give plain lists and numbers."""
        return _plain(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Make the profiles again."""
        kinds = {"shapes": Shape, "links": Links, "sizes": UnitCounts}
        return cls(
            **{
                key: {name: kinds[key](**_arrays(own)) for name, own in parts.items()}
                for key, parts in stored.items()
            }
        )


def _plain(value: Any) -> Any:
    if hasattr(value, "__dataclass_fields__"):
        value = {name: getattr(value, name) for name in value.__dataclass_fields__}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value


def _arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _arrays(item) for key, item in value.items()}
    return np.array(value, float) if isinstance(value, list) else value
