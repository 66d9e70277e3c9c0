"""The privacy terms, as the exact decimals that the user wrote."""

from dataclasses import dataclass, field
from fractions import Fraction

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.kernel.terms import Terms
from hushtab.spec.schema import PrivacyKeys

_SUPPOSED_LIMIT = 100  # the `max_rows` that a plan assumes, if that is "auto" and has no cap


@dataclass(frozen=True)
class Privacy:
    """Either rho, or epsilon with delta. One unit adds at most `max_rows` rows.

    If it `chooses_limit`, `max_rows` only stands in until the limit is found from the data, which
    is at most `cap`. If it `scales`, the rows of a unit past the limit are weighted down, and not
    dropped, wherever a figure allows that.
    """

    epsilon: Fraction | None
    delta: Fraction | None
    rho: Fraction | None
    unit_fields: tuple[str, ...]
    max_rows: int
    chooses_limit: bool = False
    scales: bool = False
    cap: int = field(default=limits.ROWS_PER_UNIT, compare=False)

    @property
    def terms(self) -> Terms:
        """Give the stated budget in the form that the kernel takes."""
        return Terms(self.rho, self.epsilon, self.delta)

    @property
    def unit(self) -> str | None:
        """Name the unit's id, unless each row is a unit."""
        return " and ".join(self.unit_fields) or None

    @property
    def has_budget(self) -> bool:
        """Say whether it has one. If not, it gets the least that meets the target margins."""
        return self.epsilon is not None or self.rho is not None


def privacy_from(keys: PrivacyKeys, has_targets: bool = False) -> Privacy:
    """Check the section [privacy]. With target margins, it needs no budget."""
    if keys.rho is not None and (keys.epsilon is not None or keys.delta is not None):
        raise SpecError("[privacy] gives rho with epsilon or delta. Give rho alone, or the pair.")
    epsilon = _within("epsilon", keys.epsilon, limits.EPSILON)
    rho = _within("rho", keys.rho, limits.RHO)
    if rho is None and epsilon is None and not has_targets:
        raise SpecError("[privacy] has no budget. Give epsilon and delta, or rho.")
    if epsilon is not None and keys.delta is None:
        raise SpecError("[privacy] gives epsilon without delta. Add one, such as delta = 1e-9.")
    if keys.delta is not None and not 0 <= keys.delta < 1:
        raise SpecError(
            f"delta is {keys.delta}, but it must be at least 0 and below 1. Choose one far "
            "below 1 / (number of people), such as 1e-9."
        )
    delta = None if keys.delta is None else Fraction(str(keys.delta))
    fields = (keys.unit,) if isinstance(keys.unit, str) else tuple(keys.unit or ())
    max_rows, is_auto = _max_rows(keys, fields), keys.max_rows == "auto"
    if keys.scaled and max_rows == 1:
        raise SpecError("scaled = true needs a unit, and max_rows above 1. Remove it.")
    cap = keys.max_rows_cap or limits.ROWS_PER_UNIT
    return Privacy(epsilon, delta, rho, fields, max_rows, is_auto, is_auto or keys.scaled, cap)


def _within(name: str, value: float | None, bounds: tuple[float, float]) -> Fraction | None:
    if value is None:
        return None
    if not bounds[0] <= value <= bounds[1]:
        raise SpecError(f"{name} is {value}, but it must be from {bounds[0]:g} to {bounds[1]:g}.")
    return Fraction(str(value))


def _max_rows(keys: PrivacyKeys, fields: tuple[str, ...]) -> int:
    if keys.max_rows_cap is not None and keys.max_rows != "auto":
        raise SpecError('max_rows_cap goes only with max_rows = "auto". Remove it.')
    if not fields:
        if keys.max_rows is not None:
            raise SpecError(
                "[privacy] gives max_rows without unit. Name the column that identifies a "
                'person, such as unit = "person_id".'
            )
        return 1
    if not all(name.strip() for name in fields):
        raise SpecError("unit is blank. Name the column that identifies a person.")
    if keys.max_rows is None:
        raise SpecError(
            f'[privacy] gives unit without max_rows. Say how many rows of each "{fields[-1]}" '
            'to keep, such as max_rows = 2, or "auto".'
        )
    if keys.max_rows == "auto":
        name, least = "max_rows_cap", 2
        most = _SUPPOSED_LIMIT if keys.max_rows_cap is None else keys.max_rows_cap
    else:
        name, least = "max_rows", 1
        most = keys.max_rows
    if not least <= most <= limits.ROWS_PER_UNIT:
        raise SpecError(
            f"{name} is {most}, but it must be from {least} to {limits.ROWS_PER_UNIT:,}."
        )
    return most
