"""A model formula, such as "income ~ age * sex", checked against a spec's columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hushtab import limits
from hushtab.errors import SpecError, suggestion
from hushtab.spec.formulas.expressions import Expression

_EXAMPLE = 'Write it like "income ~ age + sex", with `backticks` around an unusual name.'
# Each of these can multiply the terms, which are listed before they can be counted.
_MOST_PRODUCTS = 12
_MOST_POWERS = 2
_POWER_OF_TERMS = re.compile(r"(?:\*\*|\^)\s*\(*\s*([0-9]+)")
_TRANSFORM = re.compile(r"`[^`]*`|\{[^{}]*\}|(?<=\w)\((?:[^()]|\([^()]*\))*\)")


@dataclass(frozen=True, eq=False)
class Formula:
    """A response, and terms, each a product of factors. The intercept is the empty product."""

    text: str
    response: str
    terms: Sequence[tuple[str, ...]]
    factors: Mapping[str, Expression]

    def names_in(self, *factors: str) -> list[str]:
        """List the columns that these factors use."""
        return list(dict.fromkeys(name for own in factors for name in self.factors[own].names))

    @property
    def names(self) -> list[str]:
        """List all its columns."""
        return self.names_in(*self.factors)


def formula_from(text: str, columns: Sequence[str], measures: Sequence[str]) -> Formula:
    """Parse a formula, and refuse one that uses anything but these columns."""
    response, terms = _parsed(text)
    factors = {}
    for factor in (*response, *(factor for term in terms for factor in term)):
        is_name = factor.eval_method.value == "lookup"
        factors[factor.expr] = own = Expression(f"`{factor.expr}`" if is_name else factor.expr)
        if not own.names:
            raise SpecError(f'"{factor.expr}" in the formula uses no column. {_EXAMPLE}')
        for name in (name for name in own.names if name not in columns):
            if name in measures:
                raise SpecError(
                    f'"{name}" is a measure, and a model is fitted to tables of columns. Declare '
                    "it under [columns] too, with min, max and bands = 20."
                )
            hint = suggestion(name, columns) or f" {_EXAMPLE}"
            raise SpecError(f'The formula uses "{name}", which is not in [columns].{hint}')
    products = [tuple(factor.expr for factor in term) for term in terms]
    return Formula(text, response[0].expr, products, factors)


def _parsed(text: str) -> tuple[list[Any], list[list[Any]]]:
    """Give formulaic's factors for the response, and for each term."""
    import formulaic  # slow to import, and most specs have no formula

    _require_short(text)
    try:
        parsed: Any = formulaic.Formula(text)
        (response,) = parsed.lhs
        terms = [[own for own in term.factors if own.expr != "1"] for term in parsed.rhs]
    except (formulaic.errors.FormulaicError, SyntaxError, RecursionError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise SpecError(f"The formula cannot be read: {cause} {_EXAMPLE}") from None
    except (AttributeError, TypeError, ValueError):
        terms = []
    if not terms or len(response.factors) != 1:
        raise SpecError(f"The formula needs one response, a ~, and some terms. {_EXAMPLE}")
    return list(response.factors), terms


def _require_short(text: str) -> None:
    if not isinstance(text, str) or len(text) > limits.FORMULA_CHARACTERS:
        raise SpecError(f"A formula is text of at most {limits.FORMULA_CHARACTERS:,} characters.")
    outline = _TRANSFORM.sub("x", text)
    powers = [int(power) for power in _POWER_OF_TERMS.findall(outline)]
    products = outline.replace("**", "").count("*") + outline.count("):(")
    if products > _MOST_PRODUCTS or len(powers) > _MOST_POWERS or sum(powers) > 4:
        raise SpecError("The formula has too many interactions. List each one, as a:b.")
