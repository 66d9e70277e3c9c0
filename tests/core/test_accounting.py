from fractions import Fraction

import mpmath
import pytest
from helpers import reference_cases
from hypothesis import given
from hypothesis import strategies as st

from hushtab.core.accounting import epsilon_for, rho_for


def exact(number):
    return Fraction(str(number))


def test_rho_matches_opendp_from_below():
    for case in reference_cases("epsilon_to_rho"):
        rho = float(rho_for(exact(case["epsilon"]), exact(case["delta"])))
        assert case["opendp"] * (1 - 1e-10) <= rho <= case["opendp"]


def test_epsilon_matches_opendp_from_above():
    for case in reference_cases("rho_to_epsilon"):
        epsilon = float(epsilon_for(exact(case["rho"]), exact(case["delta"])))
        assert case["gaussian_exact"] < case["opendp"] <= epsilon <= case["opendp"] * (1 + 1e-10)


def least_delta(rho, epsilon):
    """The same theorem solved for delta, by ternary search at 60 digits."""

    def log_delta(t):
        a = 1 + mpmath.exp(t)
        return (a - 1) * (a * rho - epsilon) + a * mpmath.log(1 - 1 / a) - t

    low, high = mpmath.mpf(-30), mpmath.mpf(40)
    for _ in range(130):
        left, right = (2 * low + high) / 3, (low + 2 * high) / 3
        low, high = (low, right) if log_delta(left) < log_delta(right) else (left, high)
    return mpmath.exp(log_delta(low))


@given(st.floats(-5, 4), st.integers(1, 100))
def test_conversions_are_safe_and_tight(log_epsilon, digits):
    epsilon, delta = exact(10**log_epsilon), Fraction(1, 10**digits)
    rho = rho_for(epsilon, delta)
    with mpmath.workdps(60):
        r, e, d = (mpmath.mpf(x.numerator) / x.denominator for x in (rho, epsilon, delta))
        assert least_delta(r, e) <= d < least_delta(r * (1 + mpmath.mpf(1e-9)), e)
        back = epsilon_for(rho, delta)
        assert least_delta(r, mpmath.mpf(back.numerator) / back.denominator) <= d
    assert float(back) == pytest.approx(float(epsilon), rel=1e-5)
