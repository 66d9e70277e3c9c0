import json

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from helpers import command, shared
from scipy import stats

import hushtab
from hushtab import audit
from hushtab.audit.readers.tracing_files import people_in

METHODS = ["calibrated", "inner-product", "homer", "likelihood-ratio", "robust"]


def pooled(n, k, studies, method, noise=0):
    rng = np.random.default_rng(0)
    risks = []
    for _ in range(studies):
        people = rng.integers(2, size=(3 * n, k))
        means = people[:n].mean(axis=0) + rng.normal(0, noise / 2, k)
        risks.append(audit.trace(means, people[:n], people[n:], np.full(k, 0.5), method))
    return audit.Risk(
        *(np.concatenate([getattr(r, side) for r in risks]) for side in ("members", "control"))
    )


def test_the_statistic_has_its_textbook_moments():
    risk = pooled(25, 100, 1000, "inner-product")
    moments = [risk.members.mean(), risk.members.var(), risk.control.mean(), risk.control.var()]
    assert moments == pytest.approx([4, 100 * 24 / 25**2, 0, 4], abs=0.1)


def test_power_follows_the_formula_and_falls_with_noise():
    formula = stats.norm.cdf(10**0.5 - stats.norm.isf(0.01))
    assert pooled(100, 1000, 100, "likelihood-ratio").tpr(0.01) == pytest.approx(formula, abs=0.03)
    assert pooled(100, 1000, 30, "calibrated", noise=10 * 1000**0.5 / 100).tpr(0.01) < 0.03


@pytest.mark.parametrize("references", [1, 100])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_every_method_finds_members_and_only_members(method, references):
    rng = np.random.default_rng(0)
    people = rng.random((250 + references, 20_000)) < rng.uniform(0.1, 0.9, 20_000)
    groups = people[:25], people[50:250], people[250:]
    assert audit.trace(people[:25].mean(axis=0), *groups, method).auc > 0.95
    assert audit.trace(people[25:50].mean(axis=0), *groups, method).verdict == "nothing found"


@pytest.mark.slow
def test_real_genotypes():
    people = np.random.default_rng(0).permutation(
        people_in(shared("data/genotypes/1kg.bed")).to_numpy()
    )
    groups = np.split(people, [200, 400])
    assert audit.trace(np.nanmean(groups[0], axis=0), *groups).tpr(0.01) >= 0.95


def test_the_fingerprinting_code_catches_accurate_means_only():
    rng = np.random.default_rng(0)
    claim = {"epsilon": 1, "delta": 1e-3}
    exact = audit.fingerprinting(lambda rows: rows.mean(axis=0), 30, 3000, budget=claim, seed=0)
    noisy = audit.fingerprinting(
        lambda rows: rows.mean(axis=0) + rng.normal(0, 10, 3000), 30, 3000, seed=0
    )
    assert (exact.verdict, noisy.verdict) == ("budget refuted", "nothing found")


BITS = np.random.default_rng(0).integers(3, size=(90, 600)) / 2
FRAME = pd.DataFrame(BITS).add_prefix("v")


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ((BITS[0, 1:], BITS[:30], BITS[30:60], BITS[60:]), "600 columns, but there are 599"),
        ((BITS[0], BITS[:30], BITS[30:60], BITS[[3, *range(60, 90)]]), "1 of the members are also"),
        ((BITS[0], [[1], [0, 1]], BITS[30:60], BITS[60:]), "rows of one length"),
        ((BITS[0], 2 * BITS[:30], BITS[30:60], BITS[60:]), "outside 0 to 1"),
        (
            (FRAME.mean(), FRAME[:30].add_suffix("x"), FRAME[30:60], FRAME[60:]),
            "labels do not match",
        ),
    ],
)
def test_bad_input(given, said):
    with pytest.raises(hushtab.DataError, match=said):
        audit.trace(*given)


@pytest.mark.slow
def test_files_give_the_same_answer_whatever_their_order_and_alleles(tmp_path):
    expected = audit.trace(BITS[:30].mean(axis=0), *np.split(BITS, 3)).members.round(3).tolist()
    for at, name in enumerate(["in", "out", "ref"]):
        people = FRAME[30 * at : 30 * at + 30].sample(frac=1, axis=1, random_state=at)
        alleles = "AG"
        people.to_csv(tmp_path / f"{name}.csv", index=False)
        people, alleles = (1 - people, "GA") if at == 1 else (people, alleles)
        details = {
            "sid": list(people),
            "allele_1": [alleles[0]] * 600,
            "allele_2": [alleles[1]] * 600,
        }
        to_bed(tmp_path / f"{name}.bed", 2 * people.to_numpy(), details)
    means = FRAME[:30].mean()
    means.to_csv(tmp_path / "m.csv")
    frequencies = pd.DataFrame({"SNP": means.index, "A1": "G", "A2": "A", "MAF": 1 - means})
    frequencies.to_csv(tmp_path / "m.frq", sep=" ", index=False)
    for given, kind in [("m.csv", "csv"), ("m.frq", "bed")]:
        files = ["--data", f"in.{kind}", "--control", f"out.{kind}", "--reference", f"ref.{kind}"]
        run = command("audit", "trace", given, *files, "--json", "--out", kind, cwd=tmp_path)
        assert json.loads(run.stdout)["confidential"]
        scores = pd.read_csv(tmp_path / kind / "exposed.csv").sort_values("row").score
        assert scores.tolist() == pytest.approx(expected, abs=2e-3)
