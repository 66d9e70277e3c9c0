"""What is said of a floor must be true of every mechanism that accepts the spec."""

import contextlib
import re

import pytest
from helpers import EVERY_MECHANISM, command, rmse, simulated, spec_of, true_counts

import hushtab

USUAL = {"epsilon": 1, "delta": 1e-9}


def accepted_plans(spec):
    plans = []
    for name in EVERY_MECHANISM:
        with contextlib.suppress(hushtab.SpecError):
            plans.append(hushtab.plan(spec, name, rows=100_000))
    return plans


@pytest.mark.parametrize(
    "privacy",
    [
        USUAL,
        USUAL | {"unit": "id", "max_rows": 3},
        {"epsilon": 0.05, "delta": 1e-3},
        {"epsilon": 8, "delta": 1e-6},
        {"epsilon": 1, "delta": 0},
        {"rho": 0.02},
        {"rho": 4},
    ],
)
@pytest.mark.parametrize(("sizes", "order"), [([2], 1), ([5, 3], 1), ([2] * 6, 2), ([4, 3, 9], 3)])
@pytest.mark.slow
def test_no_accepted_mechanism_beats_a_floor_that_covers_it(privacy, sizes, order):
    plans = accepted_plans(spec_of(sizes, [{"all": order}], privacy))
    unbiased = [plan for plan in plans if plan.basis == "exact"]
    assert "laplace" in [plan.mechanism for plan in unbiased]
    for plan in plans:
        floor, *for_biased = plan.floors().itertuples()
        covered_rho = float(re.fullmatch(r"every unbiased (.+)-zCDP mechanism", floor.covers)[1])
        for rival in unbiased:
            if rival.rmse < floor.rmse:
                assert rival.rho > 1.001 * covered_rho
                assert f"`{rival.mechanism}` has less noise" in plan._repr_html_()
            for other in for_biased:
                is_for_pure_only = re.fullmatch(r"every [\d.]+-DP mechanism", other.covers)
                if rival.mechanism == "laplace" or not is_for_pure_only:
                    assert rival.rmse >= other.rmse


@pytest.mark.parametrize("mechanism", ["gaussian", "optimal", "laplace"])
def test_measured_error_is_above_the_plans_own_floor(mechanism, seeded_noise):
    """Seeded. The RMSE of 5,000 cells is known to about 2%; Gaussian noise is near its floor."""
    spec = spec_of([5000], [{"all": 1}], {"rho": 0.1})
    data = simulated([5000], 100)
    error = hushtab.release(spec, data, mechanism).counts("c0") - true_counts(spec, data, "c0")
    floor = hushtab.plan(spec, mechanism).floor_rmse
    assert floor < rmse([error]) < 1.6 * floor


def test_targets_that_laplace_meets_are_not_called_impossible():
    spec = spec_of([2], [{"all": 1, "margin": 5}], USUAL)
    assert "`laplace` meets them" in hushtab.plan(spec).verdict
    assert hushtab.plan(spec, "laplace").verdict.startswith("Every target is met")


@pytest.mark.slow
def test_the_command_the_notebook_and_the_report_name_the_class(tmp_path):
    (tmp_path / "s.toml").write_text(
        "[privacy]\nepsilon = 1\ndelta = 1e-9\n[columns]\nc0 = { min = 0, max = 1 }\n"
        "[[tables]]\nall = 1\n"
    )
    spec = hushtab.Spec.load(tmp_path / "s.toml")
    plan = hushtab.plan(spec, "optimal")
    hushtab.release(spec, simulated([2], 50), "optimal").save(tmp_path / "r")
    for text in [
        command("plan", tmp_path / "s.toml", "--mechanism", "optimal").stdout,
        plan._repr_html_(),
        (tmp_path / "r/report.html").read_text(encoding="utf-8"),
    ]:
        words = " ".join(text.split())
        assert f"every unbiased {plan.rho:.4g}-zCDP mechanism" in words
        assert "larger rho" in words
        assert "any unbiased" not in words
