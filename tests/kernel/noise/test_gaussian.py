import math
import multiprocessing
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from helpers import SeededStream
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hushtab.kernel.noise import exact_gaussian, inversion
from hushtab.kernel.noise.exact_gaussian import discrete_gaussian, scale_at_least
from hushtab.kernel.noise.exact_laplace import discrete_laplace, one_laplace
from hushtab.kernel.noise.randomness import Stream

FALSE_ALARM = 1e-6  # and the streams are seeded
DRAWS = 2_000_000


def chi_square(observed, chances):
    expected = chances / chances.sum() * observed.sum()
    rare = expected < 10
    if rare.any():  # pooled with the least likely bin that is not rare
        rare[np.where(rare, np.inf, expected).argmin()] = True
        observed = np.append(observed[~rare], observed[rare].sum())
        expected = np.append(expected[~rare], expected[rare].sum())
    return stats.chisquare(observed, expected).pvalue


def fit(draws, scale):
    """The least p-value over tests of the whole distribution, corrected for their number."""
    scale = float(scale)
    if scale <= 1000:
        reach = int(12 * scale) + 2
        observed = np.bincount(np.clip(draws, -reach, reach) + reach, minlength=2 * reach + 1)
        return chi_square(observed, np.exp(-(np.arange(-reach, reach + 1) ** 2) / (2 * scale**2)))
    # At these scales, sums of the weights equal integrals far beyond what the test can see.
    cuts = np.round(np.linspace(-5, 5, 2001) * scale) + 0.5
    chances = np.diff(stats.norm.cdf([-np.inf, *cuts, np.inf], scale=scale))
    shape = chi_square(np.bincount(np.searchsorted(cuts, draws), minlength=2002), chances)
    digits = [chi_square(np.bincount(draws % m, minlength=m), np.ones(m)) for m in (256, 251)]
    return 3 * min(shape, *digits)


@pytest.mark.parametrize(
    "scale", ["3/10", "7/10", "1", "5/2", "10", "64", "128", "960", "1000000", "4294967296", "1e12"]
)
def test_whole_distribution(scale):
    assert (
        fit(discrete_gaussian(SeededStream(), Fraction(scale), DRAWS), Fraction(scale))
        > FALSE_ALARM
    )


def test_largest_scale_does_not_overflow():
    scale = Fraction(exact_gaussian.LARGEST_SCALE)
    assert fit(discrete_gaussian(SeededStream(), scale, DRAWS), scale) > FALSE_ALARM


def _draws(scale):
    return discrete_gaussian(SeededStream(1), Fraction(scale), DRAWS)


def _zero_twice(scale):
    draws = _draws(scale)
    return np.append(draws, draws[draws == 0])


def _same_spread_wrong_shape(scale):
    return np.random.default_rng(0).uniform(-1, 1, (DRAWS, 12)).sum(1).__mul__(scale / 2).round()


PLANTED = {
    "zero counted twice": (10, _zero_twice),
    "rounded continuous noise": (
        0.75,
        lambda s: np.random.default_rng(0).normal(0, s, DRAWS).round(),
    ),
    "scale 1% small": (10, lambda s: _draws(Fraction(99, 10))),
    "tails cut": (10, lambda s: _draws(s)[abs(_draws(s)) < 38]),
    "right deviation, wrong shape": (10, _same_spread_wrong_shape),
    "single precision": (10**12, lambda s: _draws(s).astype(np.float32)),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_the_test_rejects_planted_faults(fault):
    scale, sampler = PLANTED[fault]
    assert fit(sampler(scale).astype(np.int64), scale) < FALSE_ALARM


@pytest.mark.parametrize(
    ("k", "j", "width"), [(0, 1, 2), (70, 5, 7), (4000, 999, 1000), (9000, 3, 4)]
)
def test_acceptance_has_its_exact_chance(k, j, width):
    """The step is too mild to show in the whole distribution, so it is tested where it bites."""
    tries = 400_000 if k < 4096 else 20_000
    kept = exact_gaussian._accepted(SeededStream(), np.full(tries, k), np.full(tries, j), width)
    chance = math.exp(-j * (2 * k * width + j) / (2 * (64 * width) ** 2))
    assert stats.binomtest(int(kept.sum()), tries, chance).pvalue > FALSE_ALARM


@pytest.mark.slow
def test_offsets_lean_towards_zero_within_blocks(monkeypatch):
    def lean():
        draws = np.abs(discrete_gaussian(SeededStream(), Fraction(64 * 1024), 4 * DRAWS))
        levels = np.arange(64 * 1024 * 8)
        chance = np.average(levels % 1024 < 512, weights=np.exp(-((levels / 65536) ** 2) / 2))
        return stats.binomtest(int((draws % 1024 < 512).sum()), draws.size, chance).pvalue

    assert lean() > FALSE_ALARM
    monkeypatch.setattr(
        exact_gaussian, "_accepted", lambda stream, k, j, width: np.ones(k.size, bool)
    )
    assert lean() < FALSE_ALARM


@pytest.mark.parametrize("scale", [Fraction(1, 100), Fraction(3, 10), Fraction(7), Fraction(64)])
@pytest.mark.parametrize("bits", [16, 32, 160])
def test_bounds_hold_the_true_ends_tightly(scale, bits):
    lows, highs, end = inversion._ends(scale, bits)
    span = int(Fraction(1254, 1000) * scale) + 2
    with mpmath.workdps(120):
        exponent = mpmath.mpf(scale.denominator**2) / (2 * scale.numerator**2)
        ends = np.cumsum([mpmath.exp(-exponent * k * k) * 2**bits / span for k in range(2000)])
        assert all(lo <= at <= hi <= lo + 2 for lo, at, hi in zip(lows, ends, highs, strict=False))
        assert ends[-1] <= end <= min(ends[-1] + 3, 2**bits)


class Scripted(Stream):
    """Gives the binary digits of one number."""

    def __init__(self, point):
        self.point = point

    def below(self, bound):
        digits = int(self.point * bound)
        self.point = self.point * bound - digits
        return digits

    def words(self, size, bits):
        return np.array([self.below(2**bits)], np.uint16)


@pytest.mark.parametrize("k", [0, 63, 400, 900])
@pytest.mark.parametrize("side", [0, 1])
def test_a_point_next_to_an_end_lands_on_its_own_side(k, side):
    """k = 900 is 14 deviations out, where 64 bits could not tell the weights apart."""
    with mpmath.workdps(120):
        end = sum(mpmath.exp(-mpmath.mpf(i * i) / 8192) for i in range(k + 1)) / 82
        point = Fraction(int(end * 2**250) + (1 if side else -1) * 2, 2**250)
    assert inversion.half_gaussian(Scripted(point), Fraction(64), 1)[0] == k + side


@given(st.fractions(Fraction(1, 10**12), 10**28))
def test_scales_round_up_and_only_just(variance):
    scale = scale_at_least(variance)
    assert scale**2 >= variance > (scale - (64 if scale > 64 else Fraction(1, 2**20))) ** 2


@pytest.mark.parametrize("scale", [0, -1, 65, 2**51])
def test_scales_without_a_sampler_are_refused(scale):
    with pytest.raises(ValueError, match="no sampler"):
        discrete_gaussian(Stream(), Fraction(scale), 1)


@pytest.mark.parametrize("bound", [3, 2**26 - 1, 3 * 2**60])
def test_uniform_integers_have_no_modulo_bias(bound):
    draws = SeededStream().each_below(bound, 300_000)
    assert 0 <= draws.min() <= draws.max() < bound
    assert chi_square(np.bincount(draws // (bound // 3)), np.ones(3)) > FALSE_ALARM


@pytest.mark.parametrize("x", ["0", "1/3", "1", "5/2"])
def test_bernoulli_exp(x):
    stream = SeededStream()
    hits = sum(stream.bernoulli_exp(Fraction(x)) for _ in range(10_000))
    assert stats.binomtest(hits, 10_000, math.exp(-Fraction(x))).pvalue > FALSE_ALARM


@pytest.mark.parametrize("scale", [1, 7, 10**12])
@pytest.mark.parametrize("one_by_one", [False, True])
def test_discrete_laplace(scale, one_by_one):
    stream = SeededStream()
    wrong = 1.15 if one_by_one else 1.03
    draws = (
        [one_laplace(stream, scale) for _ in range(15_000)]
        if one_by_one
        else discrete_laplace(stream, scale, 300_000)
    )
    cuts = np.unique(np.round(np.linspace(-8, 8, 200) * scale))
    observed = np.bincount(np.searchsorted(cuts, draws), minlength=len(cuts) + 1)

    def chances(scale):
        return np.diff([0, *stats.dlaplace.cdf(cuts, 1 / scale), 1])

    assert (
        chi_square(observed, chances(scale))
        > FALSE_ALARM
        > chi_square(observed, chances(wrong * scale))
    )


def test_the_real_stream_is_uniform():
    assert chi_square(np.bincount(Stream().words(DRAWS, 8)), np.ones(256)) > 1e-9


def _one_draw(_):
    from helpers import simulated, spec_of

    import hushtab

    return hushtab.release(spec_of([9]), simulated([9], 5), "gaussian").counts("c0").tobytes()


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_share_no_noise():
    first = _one_draw(0)
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        draws = pool.map(_one_draw, range(4), chunksize=1)
    assert len({first, *draws}) == 5
