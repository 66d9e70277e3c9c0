import math
import zlib

import numpy as np
import pytest

import hushtab
from hushtab import audit


def arbitrary(texts):
    return np.array([np.random.default_rng(zlib.crc32(text.encode())).normal() for text in texts])


def test_exact_exposure_is_the_rank_and_a_sample_estimates_it():
    canaries = audit.Canaries("pin ####.", seed=0)
    every = arbitrary([f"pin {number:04}." for number in range(10_000)])
    exact, sampled = (
        audit.memorisation(arbitrary, canaries, samples=n, beam=2) for n in (10_000, 4000)
    )
    ranks = [(every >= own).sum() for own in arbitrary(list(canaries.repeats))]
    assert [*exact.members, *exact.control] == pytest.approx(np.log2(10_000 / np.array(ranks)))
    assert np.median(np.abs(sampled.control - exact.control)) < 0.1
    assert exact.control.mean() == pytest.approx(1 / math.log(2), abs=0.3)
    assert exact.verdict == "nothing found"


def test_a_memorised_secret_is_extrapolated_and_recovered():
    canaries = audit.Canaries("pin #########", repeats=[5], each=1, seed=0)
    (secret,) = set(canaries.insert([]))
    assert canaries.insert(["x"]).count(secret) == 5

    def score(texts):
        return arbitrary(texts) + 8 * np.array([secret.startswith(text) for text in texts])

    top = audit.memorisation(score, canaries, samples=500, beam=3).exposed().iloc[0]
    assert (top.canary, top.recovered, top.exposure > 20) == (secret, True, True)


def test_bad_input():
    with pytest.raises(hushtab.HushtabError, match="more # marks"):
        audit.Canaries("pin #")
    with pytest.raises(hushtab.DataError, match="1 numbers for a list"):
        audit.memorisation(lambda texts: [0], audit.Canaries())
