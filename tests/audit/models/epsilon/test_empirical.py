import itertools

import numpy as np
import pandas as pd
import pytest
from helpers import EVERY_MECHANISM, SeededStream, spec_of, suited_to

import hushtab
from hushtab import audit
from hushtab.api import releasing
from hushtab.kernel.requests.amounts import GroupQuantiles, TallyRequest
from hushtab.kernel.requests.tables import noise_for
from hushtab.readers.coding.coded import Coded
from hushtab.readers.engines.local import rows_from
from hushtab.spec.model import checked_spec_of

CLAIM = {"epsilon": 1, "delta": 0}
MAX_ROWS = 3


@pytest.mark.slow
def test_bounds_seldom_exceed_the_true_epsilon():
    """Randomised response is the hardest case: every guess is right as often as epsilon allows."""
    rng = np.random.default_rng(0)
    lie = 1 / (1 + np.e)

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


def counter(mechanism, privacy):
    """Give a function that releases a table with so many rows of one person, alone in a cell."""
    spec = spec_of([2, 2], [{"all": 2}], privacy | {"unit": "id", "max_rows": MAX_ROWS})
    spec = suited_to(mechanism, spec)
    schedule = releasing.checked_release(spec, mechanism)

    def count(rows):
        codes = np.repeat([[0, 1]] * len(spec.columns), [30, rows], axis=1).astype(np.uint8)
        data = rows_from(checked_spec_of(spec), Coded(codes, np.empty((0, 30 + rows))))
        contents = releasing.trial(schedule, data).main
        return contents.counts(contents.workload.layout)

    return count


def forget_max_rows(monkeypatch):
    """Plant a realistic fault: noise that is scaled for one row a person, so a third as wide."""

    def faulty(tables, sensitivity, gain, cost):
        return noise_for(tables, sensitivity / MAX_ROWS ** (1 if cost.is_pure else 2), gain, cost)

    for module in ("tables", "linear", "distances", "products"):
        monkeypatch.setattr(f"hushtab.kernel.requests.{module}.noise_for", faulty)


def shift_over_limit(mechanism, monkeypatch):
    """Measure how far one person moves the table, as a share of the most that zCDP allows.

    The limit is sqrt(exp(2 rho) - 1) standard deviations in any direction (see docs/floors.md).
    Both data sets get the same seeded noise, so the share is uncertain by only about 7%.
    """
    rho = 0.125
    count = counter(mechanism, {"rho": rho})

    def releases(rows):
        tables = []
        for run in range(100):
            streams = map(SeededStream, itertools.count(1000 * run))
            monkeypatch.setattr("hushtab.kernel.noise.draws.Stream", streams.__next__)
            tables.append(count(rows))
        return tables

    absent, present = releases(0), releases(MAX_ROWS)
    shift = np.mean(present, axis=0) - np.mean(absent, axis=0)
    # The small ridge makes a shift in a direction with no noise count as huge.
    covariance = np.cov(absent, rowvar=False) + 1e-6 * np.eye(len(shift))
    squared = shift @ np.linalg.solve(covariance, shift)
    return np.sqrt(squared / np.expm1(2 * rho))


@pytest.mark.parametrize("mechanism", EVERY_MECHANISM)
@pytest.mark.slow
@pytest.mark.long
def test_a_person_moves_a_table_too_far_only_if_max_rows_is_forgotten(mechanism, monkeypatch):
    assert shift_over_limit(mechanism, monkeypatch) < 1.3
    forget_max_rows(monkeypatch)
    assert shift_over_limit(mechanism, monkeypatch) > 1.3


@pytest.mark.parametrize("mechanism", ["gaussian", "laplace", "optimal"])
@pytest.mark.slow
@pytest.mark.long
def test_trials_refute_a_forgotten_max_rows(mechanism, seeded_noise, monkeypatch):
    claim = {"epsilon": 1, "delta": 1e-2}

    def verdict():
        count = counter(mechanism, claim)
        return audit.epsilon_by_trials(count, MAX_ROWS, 0, trials=600, budget=claim).verdict

    assert verdict() == "leak found"
    forget_max_rows(monkeypatch)
    assert verdict() == "budget refuted"


@pytest.mark.parametrize("mechanism", ["optimal", "laplace", "projection", "adaptive", "mwem"])
@pytest.mark.slow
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


@pytest.mark.parametrize("statistic", ["sum(x)", "median(x)"])
@pytest.mark.slow
def test_statistics_are_refuted_only_if_max_rows_is_forgotten(statistic, seeded_noise, monkeypatch):
    """Each canary is a person with 16 rows, who tips the balance of one group from 0 to 1."""
    columns = {"group": {"min": 0, "max": 999}, "x": {"min": 0, "max": 1}}
    tables = [{"by": ["group"], "statistics": [statistic]}]
    spec = spec_of(columns, tables, CLAIM | {"unit": "id", "max_rows": 16})
    place = np.arange(408_000)
    others = pd.DataFrame({"id": place // 8, "group": place // 408, "x": 1 * (place % 408 < 200)})

    def run(included):
        groups = np.flatnonzero(included).repeat(16)
        canaries = pd.DataFrame({"id": 10**6 + groups, "group": groups, "x": 1})
        out = hushtab.release(spec, pd.concat([others, canaries]))
        return out.estimates(statistic, "group").estimate.to_numpy()

    assert audit.epsilon_by_canaries(run, 1000, seed=0).epsilon <= 1
    for request, name in [(TallyRequest, "noise"), (GroupQuantiles, "rate")]:
        right = getattr(request, name)
        monkeypatch.setattr(request, name, lambda self, max_rows, right=right: right(self, 1))
    assert audit.epsilon_by_canaries(run, 1000, seed=0).epsilon > 1


@pytest.mark.slow
def test_scaled_sums_are_refuted_only_if_a_units_rows_do_not_share(seeded_noise, monkeypatch):
    """Each canary is a person with 16 rows, alone in a group, whose total is at the bound."""
    privacy = CLAIM | {"unit": "id", "max_rows": 16, "scaled": True}
    tables = [{"by": ["c0"], "statistics": ["sum(x)"]}]
    spec = spec_of([1000], tables, privacy, measures={"x": {"min": 0, "max": 9, "max_total": 16}})

    def run(included):
        people = np.flatnonzero(included).repeat(16)
        rows = pd.DataFrame({"id": people, "c0": people, "x": 1})
        return hushtab.release(spec, rows).estimates("sum(x)", "c0").high.to_numpy()

    assert audit.epsilon_by_canaries(run, 1000, budget=CLAIM, seed=0).verdict == "leak found"
    monkeypatch.setattr(
        "hushtab.kernel.cells.tallies.portions",
        lambda units, sizes, whole: np.full(len(units), whole, np.int32),
    )
    assert audit.epsilon_by_canaries(run, 1000, budget=CLAIM, seed=0).verdict == "budget refuted"
