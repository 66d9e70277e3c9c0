from fractions import Fraction

import mpmath
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushtab.kernel.accounting import epsilon_for, rho_for


def exact(number):
    return Fraction(str(number))


# These figures are from OpenDP 0.16's make_zCDP_to_approxDP.
@pytest.mark.parametrize(
    ("epsilon", "delta", "opendp"),
    [
        (0.01, 1e-06, 4.35897368314257e-06),
        (0.5, 1e-06, 0.006641524356660499),
        (1.0, 1e-09, 0.01497305767358852),
        (10.0, 1e-10, 0.9938913988995401),
    ],
)
def test_rho_matches_opendp_from_below(epsilon, delta, opendp):
    assert opendp * (1 - 1e-10) <= float(rho_for(exact(epsilon), exact(delta))) <= opendp


# The last figure is a floor: the continuous Gaussian's own epsilon, from dp-accounting 0.6.
@pytest.mark.parametrize(
    ("rho", "delta", "opendp", "gaussian"),
    [
        (0.001, 1e-06, 0.18289537719007626, 0.1679435940656405),
        (0.05, 1e-06, 1.4715947505324163, 1.3675714750842882),
        (1.0, 1e-09, 9.521463671792235, 9.09255836858179),
        (10.0, 1e-06, 32.221660949097604, 30.57888232365685),
    ],
)
def test_epsilon_matches_opendp_from_above(rho, delta, opendp, gaussian):
    epsilon = float(epsilon_for(exact(rho), exact(delta)))
    assert gaussian < opendp <= epsilon <= opendp * (1 + 1e-10)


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
@pytest.mark.slow
def test_conversions_are_safe_and_tight(log_epsilon, digits):
    epsilon, delta = exact(10**log_epsilon), Fraction(1, 10**digits)
    rho = rho_for(epsilon, delta)
    with mpmath.workdps(60):
        r, e, d = (mpmath.mpf(x.numerator) / x.denominator for x in (rho, epsilon, delta))
        assert least_delta(r, e) <= d < least_delta(r * (1 + mpmath.mpf(1e-9)), e)
        back = epsilon_for(rho, delta)
        assert least_delta(r, mpmath.mpf(back.numerator) / back.denominator) <= d
    assert float(back) == pytest.approx(float(epsilon), rel=1e-5)
