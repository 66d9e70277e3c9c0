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
    ranks = [(every >= score).sum() for score in arbitrary(list(canaries.repeats))]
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


def test_a_seed_gives_the_secrets_that_it_always_gave():
    """Users rebuild from the seed the canaries that a model was trained on."""
    canaries = audit.Canaries("pin ######", seed=0)
    assert [list(canaries.repeats)[at] for at in (0, 11, -1)] == [
        "pin 874254",
        "pin 535211",
        "pin 504694",
    ]
    assert canaries.insert(["a", "b"]).index("a") == 194


def knowing(known, is_known=str.startswith):
    def score(texts):
        bonus = [50 if any(is_known(secret, text) for secret in known) else 0 for text in texts]
        return arbitrary(texts) + bonus

    return score


@pytest.mark.parametrize("count", [1, 3])
def test_a_few_recovered_canaries_are_a_leak(count):
    canaries = audit.Canaries(seed=0)
    risk = audit.memorisation(
        knowing(list(canaries.repeats)[:count]), canaries, samples=500, beam=20
    )
    assert (risk.verdict, risk.facts["canaries_recovered"]) == ("leak found", count)


@pytest.mark.parametrize(("count", "verdict"), [(1, "inconclusive"), (3, "leak found")])
def test_canaries_that_top_the_ranks_count_though_the_search_misses_them(count, verdict):
    canaries = audit.Canaries(seed=0)
    score = knowing(list(canaries.repeats)[:count], str.__eq__)
    risk = audit.memorisation(score, canaries, samples=500, beam=2)
    assert (risk.verdict, risk.facts["canaries_recovered"]) == (verdict, 0)


def test_one_recovery_among_few_secrets_is_inconclusive():
    canaries = audit.Canaries("pin ###", seed=0)
    risk = audit.memorisation(knowing(list(canaries.repeats)[:1]), canaries)
    assert risk.verdict == "inconclusive"
    assert "more # marks" in " ".join(str(risk).split())


@pytest.mark.slow
def test_a_model_that_learned_nothing_is_not_accused():
    """Seeded. At 3 false alarms in 1,000, two or more in 100 have a chance under 4%."""
    every = [f"pin {number:03}" for number in range(1000)]
    scores = dict(zip(every, arbitrary(every), strict=True))
    verdicts = [
        audit.memorisation(
            lambda texts: [scores[text] for text in texts], audit.Canaries("pin ###", seed=seed)
        ).verdict
        for seed in range(100)
    ]
    assert verdicts.count("leak found") <= 1
