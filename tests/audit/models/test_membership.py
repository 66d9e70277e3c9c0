import json

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import command
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.multiclass import OutputCodeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import hushtab
from hushtab import audit

METHODS = ["loss", "shadow", "lira", "lira-offline", "rmia"]


def linear(rows, features, seed=0, groups=2):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(groups, rows, features))
    return list(
        zip(x, x @ rng.normal(size=features) + rng.normal(size=(groups, rows)), strict=True)
    )


def audited(model, members, nonmembers, *arguments, **options):
    return audit.membership(
        model.fit(*members), members, nonmembers, *arguments, **{"jobs": 1} | options
    )


def test_least_squares_losses_are_as_theory_says():
    risks = [
        audited(LinearRegression(fit_intercept=False), *linear(100, 40, seed), "loss")
        for seed in range(40)
    ]
    means = [
        np.mean([risk.facts[key] for risk in risks])
        for key in ("loss_of_members", "loss_of_control")
    ]
    assert means == pytest.approx([1 - 40 / 100, 1 + 40 / 59], rel=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_interpolation_gives_membership_away(method):
    assert audited(LinearRegression(), *linear(60, 80), method, 40).auc > 0.95


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
@pytest.mark.long
def test_a_model_that_saw_neither_group_leaks_nothing(method):
    covered = []
    for seed in range(30):
        other, *groups = linear(60, 20, seed, groups=3)
        low, high = audit.membership(Ridge().fit(*other), *groups, method, 8, jobs=1).auc_interval
        covered.append(low <= 0.5 <= high)
    assert np.mean(covered) >= 0.9


@pytest.mark.slow
def test_a_forest_on_digits():
    x, y = load_digits(return_X_y=True)
    halves = [
        (x[at], y[at]) for at in np.array_split(np.random.default_rng(0).permutation(len(y)), 2)
    ]
    risk = audited(RandomForestClassifier(random_state=0), *halves, jobs=2)
    assert risk.auc >= 0.97
    assert sorted(risk.groups().group) == list("0123456789")
    assert risk.exposed().score.is_monotonic_decreasing


@pytest.mark.slow
def test_pipelines_frames_decision_scores_and_rare_classes():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.integers(60, size=(200, 4)).astype(str), columns=list("abcd"))
    y = pd.Series(["rare", *rng.choice(["yes", "no"], 198), "unseen"])
    for last in (LogisticRegression(C=100), LinearSVC()):
        model = make_pipeline(
            make_column_transformer((OneHotEncoder(handle_unknown="ignore"), list(x))), last
        )
        risk = audited(
            model,
            (x[:100], y[:100]),
            (x[100:], y[100:]),
            "lira",
            16,
            groups=(x.a[:100] < "3", x.a[100:] < "3"),
        )
        assert (risk.auc > 0.85, len(risk.groups())) == (True, 2)


@pytest.mark.parametrize("method", ["lira", "rmia"])
def test_a_class_with_one_member_does_not_blunt_the_attack(method):
    """The data is seeded. Guessing has an AUC of 0.5, with a standard deviation of 0.04."""
    x = np.random.default_rng(0).normal(size=(200, 150))
    y = np.arange(200) == 0
    assert (
        audited(LogisticRegression(), (x[:100], y[:100]), (x[100:], y[100:]), method, 8).auc > 0.7
    )


def test_an_interrupted_audit_resumes(tmp_path):
    groups = linear(40, 20)
    calls = []

    def train(x, y):
        calls.append(1)
        if len(calls) == 13:
            raise KeyboardInterrupt
        return Ridge().fit(x, y)

    with pytest.raises(KeyboardInterrupt):
        audited(Ridge(), *groups, "lira", 20, train=train, resume=tmp_path)
    resumed = audited(Ridge(), *groups, "lira", 20, train=train, resume=tmp_path)
    assert len(calls) == 13 + 10
    with joblib.parallel_config("threading"):
        assert (
            resumed.members.tolist()
            == audited(Ridge(), *groups, "lira", 20, jobs=2).members.tolist()
        )


@pytest.mark.slow
def test_losses_from_a_file(tmp_path):
    rng = np.random.default_rng(0)
    flags = rng.integers(2, size=(17, 400))
    hardness = rng.normal(0, 3, 400)
    losses = np.exp(hardness - 2 * flags + rng.normal(0, 0.5, flags.shape))
    endings = ["", *(f"_{k}" for k in range(16))]
    table = pd.DataFrame(
        {
            name + e: values[k]
            for k, e in enumerate(endings)
            for name, values in [("member", flags), ("loss", losses)]
        }
    )
    table.to_csv(tmp_path / "l.csv", index=False)
    assert json.loads(command("audit", "losses", tmp_path / "l.csv", "--json").stdout)["auc"] > 0.98
    assert 0.6 < audit.losses(table, "loss").auc < 0.8
    assert all(audit.losses(table, method).auc > 0.6 for method in METHODS)
    for bad, said in [
        (
            table.assign(loss=table.loss.where(table.index != 7)),
            '"loss" holds 1 values that are NaN',
        ),
        (table.drop(columns="member_3"), 'no column "member_3"'),
        (table.assign(member=1), "some of each"),
    ]:
        with pytest.raises(hushtab.DataError, match=said):
            audit.losses(bad)


def test_bad_input():
    (x, y), outside = linear(40, 3)
    labels = (x, y > 0)
    fitted = Ridge().fit(x, y)
    for model, members, nonmembers, said in [
        (
            OutputCodeClassifier(LinearSVC()).fit(*labels),
            labels,
            (outside[0], y > 0),
            "no usable scores",
        ),
        (Ridge(), (x, y), outside, "cannot score"),
        (fitted, (x, y), (x[::-1], y[::-1]), "40 of the members are also"),
        (fitted, (x[:21], y[:21]), (x[20:], y[20:]), "1 of the members are also"),
        (fitted, (x, y[1:]), outside, "40 records and 39 labels"),
        (fitted, (x, y), (outside[0][:, 1:], y), "shape"),
        (fitted, (x, y * np.nan), outside, "NaN"),
    ]:
        with pytest.raises(hushtab.DataError, match=said):
            audit.membership(model, members, nonmembers, "loss")


@pytest.mark.parametrize("text", ["1;1,234\n0;0,5", "1;1.234\n0;0.5", "1;1,234\n0;5"])
def test_decimal_marks_are_never_guessed(text, tmp_path):
    (tmp_path / "l.csv").write_text(f"Member;Loss\n{text}\n")
    if text.endswith(";5"):
        with pytest.raises(hushtab.DataError, match="could be two numbers"):
            audit.losses(tmp_path / "l.csv")
    else:
        assert audit.losses(tmp_path / "l.csv").facts["loss_of_members"] == 1.234
