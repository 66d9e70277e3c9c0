import numpy as np
import pandas as pd
import pytest
from support import spec_of

import hushtab
from hushtab import audit, pipeline
from hushtab.core import queries
from hushtab.core.curator import Curator
from hushtab.mechanisms import REGISTRY
from hushtab.sources.local import LocalRows
from hushtab.spec.model import terms_of

CLAIM = {"epsilon": 1, "delta": 0}


def test_bounds_seldom_exceed_the_true_epsilon():
    """Randomised response is the hardest case: every guess is right as often as epsilon allows."""
    rng, lie = np.random.default_rng(0), 1 / (1 + np.e)

    def respond(bits):
        return bits ^ (rng.random(np.shape(bits)) < lie)

    by_trials = [
        audit.epsilon_by_trials(respond, True, False, trials=300).epsilon for _ in range(100)
    ]
    in_one_run = [audit.epsilon_by_canaries(respond, 300, seed=seed).epsilon for seed in range(60)]
    for found in (by_trials, in_one_run):
        assert np.mean(np.array(found) > 1) <= 0.05
        assert np.median(found) > 0.5


@pytest.mark.parametrize(
    "fault", ["none", "noise too small", "a reused seed", "levels from the data"]
)
def test_planted_faults_are_caught(fault):
    rng = np.random.default_rng(0)

    def histogram(rows):
        counts = np.bincount(rows, minlength=0 if fault == "levels from the data" else 3)
        source = np.random.default_rng(1) if fault == "a reused seed" else rng
        return counts + source.laplace(0, 0.4 if fault == "noise too small" else 1, len(counts))

    risk = audit.epsilon_by_trials(histogram, [0, 1, 1, 2], [0, 1, 1], budget=CLAIM)
    assert risk.verdict == ("leak found" if fault == "none" else "budget refuted")


def trials_of(mechanism, trials):
    """The worst case: a person with the most rows allowed, all in a cell that nobody else is in."""
    privacy = {"epsilon": 2, "delta": 1e-3, "unit": "id", "max_rows": 3}
    spec = spec_of([2, 2], [{"all": 2}], privacy)
    name, made = pipeline.checked(terms_of(spec), mechanism)

    def count(rows):
        data = LocalRows(made.job.terms)
        data.add(np.repeat([[0, 1], [0, 1]], [30, rows], axis=1).astype(np.uint8))
        contents = pipeline.contents_of(
            spec, name, made, Curator(data, made.job.budget, made.job.is_pure)
        )
        return contents.counts(contents.workload.layout)

    return audit.epsilon_by_trials(count, 3, 0, trials=trials, budget={"epsilon": 2, "delta": 1e-3})


@pytest.mark.parametrize("mechanism", REGISTRY)
def test_no_mechanism_is_refuted_by_trials(mechanism, seeded_noise):
    assert trials_of(mechanism, 90).verdict != "budget refuted"


@pytest.mark.parametrize("mechanism", REGISTRY)
def test_those_trials_refute_every_mechanism_once_its_noise_is_cut(
    mechanism, seeded_noise, monkeypatch
):
    honest = queries.noise_for

    def faulty(tables, sensitivity, *rest, **named):
        return honest(tables, sensitivity / 10_000, *rest, **named)

    for module in ("queries", "linear", "distances"):
        monkeypatch.setattr(f"hushtab.core.{module}.noise_for", faulty, raising=False)
    assert trials_of(mechanism, 90).verdict == "budget refuted"


@pytest.mark.parametrize("mechanism", ["optimal", "laplace", "projection", "adaptive", "mwem"])
def test_no_mechanism_is_refuted_in_one_run(mechanism, seeded_noise):
    spec = spec_of([2000], [{"all": 1}], {"epsilon": 2, "delta": 1e-6})

    def run(included):
        return hushtab.release(
            spec, pd.DataFrame({"c0": np.flatnonzero(included)}), mechanism
        ).counts("c0")

    epsilon = audit.epsilon_by_canaries(
        run, 2000, budget={"epsilon": 2, "delta": 1e-6}, seed=0
    ).epsilon
    assert epsilon <= 2
    assert mechanism != "laplace" or epsilon > 1.5
