import json

import numpy as np
import pytest
from helpers import reference_cases
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

import hushtab
from hushtab import audit

scores = st.lists(st.integers(0, 8), min_size=1, max_size=40)


@pytest.mark.filterwarnings("ignore:.*too few to measure")
@given(scores, scores, st.floats(0, 1))
def test_the_curve_equals_scikit_learns(members, control, fpr):
    risk = audit.Risk(members, control)
    truth = [1] * len(members) + [0] * len(control)
    fprs, tprs, _ = metrics.roc_curve(truth, members + control, drop_intermediate=False)
    assert risk.auc == pytest.approx(metrics.roc_auc_score(truth, members + control))
    assert risk.tpr(fpr) == pytest.approx(tprs[fprs <= fpr + 1e-10].max())
    assert risk.auc_interval[0] <= risk.auc <= risk.auc_interval[1]
    assert risk.tpr_interval(fpr)[0] <= risk.tpr(fpr) <= risk.tpr_interval(fpr)[1]
    json.dumps(risk.to_dict(), allow_nan=False)


@pytest.mark.parametrize("shift", [0, 1.5])
@pytest.mark.long
def test_intervals_cover(shift):
    rng = np.random.default_rng(0)
    risks = [audit.Risk(rng.normal(shift, 1, 100), rng.normal(size=300)) for _ in range(400)]
    auc = stats.norm.cdf(shift / 2**0.5)
    tpr = stats.norm.sf(stats.norm.isf(0.05) - shift)
    assert 0.92 < np.mean([r.auc_interval[0] <= auc <= r.auc_interval[1] for r in risks]) < 0.99
    assert (
        np.mean([low <= tpr <= high for low, high in (r.tpr_interval(0.05) for r in risks)]) > 0.95
    )
    assert np.mean([r.verdict == "leak found" for r in risks]) == pytest.approx(
        min(shift, 1), abs=0.01
    )


def test_ninety_percent_both_ways_refutes_epsilon_one():
    n = 1000
    right = [1] * 900 + [0] * 100
    risk = audit.Risk(right, np.subtract(1, right), budget={"epsilon": 1, "delta": 1 / (10 * n)})
    assert (risk.verdict, risk.epsilon > 1) == ("budget refuted", True)
    assert audit.Risk(right, np.subtract(1, right), budget={"epsilon": 2.2}).verdict == "leak found"


def test_bounds_match_other_libraries():
    for case in reference_cases("one_run"):
        given_ = (case[key] for key in ("canaries", "guesses", "correct", "delta", "confidence"))
        assert audit.epsilon_one_run(*given_) == pytest.approx(case["steinke_jax"], abs=1e-5)
    for case in reference_cases("clopper_pearson"):
        given_ = (case[key] for key in ("tp", "fn", "fp", "tn", "delta", "confidence"))
        assert audit.epsilon_clopper_pearson(*given_) == pytest.approx(case["jax_two_sided"])


def test_too_few_non_members_are_named():
    with pytest.warns(RuntimeWarning, match="20 non-members are too few"):
        assert audit.Risk([5, 50], range(20)).tpr(0.01) == 0.5


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: audit.Risk([], [1]), "none empty"),
        (lambda: audit.Risk([1, np.nan], [1]), "NaN.*position 1"),
        (lambda: audit.Risk([1], [1], budget={"eps": 1}), "budget is"),
        (lambda: audit.Risk([1], [1]).tpr(2), "fpr is 2"),
        (lambda: audit.epsilon_one_run(10, 11, 5, 0, 0.95), "guesses is 11"),
        (lambda: audit.epsilon_one_run(10, 9, 5, 0, 95), "confidence 95"),
    ],
)
def test_bad_input(call, said):
    with pytest.raises(hushtab.HushtabError, match=said):
        call()


@pytest.mark.slow
def test_the_page_is_confidential_and_stays_out_of_releases(tmp_path):
    risk = audit.Risk([1, 2], [1, 2], test="<script>")
    risk.save(tmp_path / "a")
    page = (tmp_path / "a/audit.html").read_text()
    assert all(words in page for words in ("Confidential", "never proof", "&lt;script&gt;"))
    assert (tmp_path / "a").stat().st_mode & 0o077 == 0
    (tmp_path / "release.json").touch()
    with pytest.raises(hushtab.HushtabError, match="inside a release folder"):
        risk.save(tmp_path / "b")
