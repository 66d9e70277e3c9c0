"""Conversions between rho-zCDP and (epsilon, delta)-DP, rounded on the safe side.

For every order a > 1, rho-zCDP implies (epsilon, delta)-DP with

    epsilon = a rho + (ln(1 / delta) - ln a) / (a - 1) + ln(1 - 1 / a)

(Canonne, Kamath and Steinke 2020). Floating point only chooses the order, and any order is
valid. The bound itself is worked to 80 digits and rounded outwards to 12.
"""

import math
from collections.abc import Callable
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal, localcontext
from fractions import Fraction
from functools import lru_cache

_WORKING_ERROR = Fraction(1, 10**50)


@lru_cache(maxsize=64)
def rho_for(epsilon: Fraction, delta: Fraction) -> Fraction:
    """Find a rho that implies (epsilon, delta)-DP, as large as the bound allows."""
    order = _best_order(lambda a: (_rough_overhead(a, delta) - epsilon) / a)
    return _rounded((epsilon - _overhead(order, delta)) / order, ROUND_FLOOR)


def epsilon_for(rho: Fraction, delta: Fraction) -> Fraction:
    """Find an epsilon that rho-zCDP implies at this delta, as small as the bound allows."""
    order = _best_order(lambda a: a * rho + _rough_overhead(a, delta))
    return _rounded(max(Fraction(0), order * rho + _overhead(order, delta)), ROUND_CEILING)


def root_below(x: Fraction) -> Fraction:
    """Find a fraction that is at most, and very nearly, the square root."""
    return Fraction(math.isqrt(int(x * 4**60)), 2**60)


def _rough_overhead(order: float, delta: Fraction) -> float:
    log_inverse = math.log(delta.denominator) - math.log(delta.numerator)
    return (log_inverse - math.log(order)) / (order - 1) + math.log1p(-1 / order)


def _overhead(order: Fraction, delta: Fraction) -> Fraction:
    """Bound from above the part of epsilon that does not grow with rho."""

    def ln(x: Fraction) -> Fraction:
        with localcontext(Context(prec=80)):
            return Fraction((Decimal(x.numerator) / Decimal(x.denominator)).ln())

    return ln(1 / (delta * order)) / (order - 1) + ln(1 - 1 / order) + _WORKING_ERROR


def _best_order(cost: Callable[[float], float]) -> Fraction:
    """Search log(order - 1) on a grid, then on finer grids around the best point."""
    best = 5.0
    step = 0.5
    for reach in (50, *[4] * 14):
        grid = (best + step * i for i in range(-reach, reach + 1))
        best = min(grid, key=lambda t: cost(1 + math.exp(t)))
        step = step / 4
    return Fraction(1 + math.exp(best))


def _rounded(x: Fraction, direction: str) -> Fraction:
    context = Context(prec=12, rounding=direction)
    return Fraction(context.divide(Decimal(x.numerator), Decimal(x.denominator)))
