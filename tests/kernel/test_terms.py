"""No fault outside the trusted files can spend more than a release says it spent."""

import json
from dataclasses import replace
from fractions import Fraction

import pytest
from helpers import simulated, spec_of

import hushtab
from hushtab.kernel.accounting import epsilon_for
from hushtab.kernel.budget import Budget
from hushtab.kernel.terms import Terms
from hushtab.recipes import methods, releases
from hushtab.recipes.recipe import Recipe

DATA = simulated([3, 2], 200)
SPEC = spec_of([3, 2], privacy={"epsilon": 1, "delta": 1e-6})
TERMS = Terms(epsilon=Fraction(1), delta=Fraction(1, 10**6))


def in_the_shares(monkeypatch):
    portion = releases.portion
    monkeypatch.setattr(releases, "portion", lambda total, share: portion(total, 100 * share))


def in_the_problem(monkeypatch):
    problem = methods.Problem

    def greedy(view, budget, *rest, **more):
        return problem(view, budget.share(100), *rest, **more)

    monkeypatch.setattr(methods, "Problem", greedy)


def in_the_recipe(monkeypatch):
    def greedy(steps, pure, needed, *rest):
        steps = tuple(replace(step, share=100 * step.share) for step in steps)
        return Recipe(steps, pure, TERMS.budget().share(100), *rest)

    monkeypatch.setattr(releases, "Recipe", greedy)
    in_the_shares(monkeypatch)


@pytest.mark.parametrize("plant", [in_the_shares, in_the_problem, in_the_recipe])
@pytest.mark.parametrize("has_ledger", [False, True])
def test_a_hundredfold_budget_cannot_get_through(plant, has_ledger, monkeypatch, tmp_path):
    hushtab.create_ledger(books := tmp_path / "books", rho=1000)
    plant(monkeypatch)
    with pytest.raises(hushtab.BudgetError, match="The request costs"):
        hushtab.release(SPEC, DATA, "gaussian", books if has_ledger else None)
    assert hushtab.read_ledger(books)["spent_rho"] == has_ledger * float(TERMS.budget().rho)


def test_the_published_epsilon_follows_the_charge_and_not_the_spec(monkeypatch, tmp_path):
    """Even a fault in the conversion itself shows in what is published."""
    too_much = TERMS.budget().share(100)
    monkeypatch.setattr(Terms, "budget", lambda *_: too_much)
    hushtab.release(SPEC, DATA, "gaussian").save(tmp_path / "out")
    published = json.loads((tmp_path / "out/release.json").read_text())["privacy"]["epsilon"]
    assert published == float(epsilon_for(too_much.rho, TERMS.delta)) > 10


@pytest.mark.parametrize("pure", [False, True])
@pytest.mark.parametrize("finds_levels", [False, True])
def test_every_conversion_keeps_the_stated_terms(pure, finds_levels):
    terms = replace(TERMS, finds_levels=finds_levels)
    budget = terms.budget(pure, needed=Budget(Fraction(100)))
    kept = budget.amount if budget.is_pure else epsilon_for(budget.rho, terms.delta - budget.delta)
    assert float(kept) == pytest.approx(1, rel=1e-10)
    assert terms.guarantee(budget).epsilon == 1
    assert Terms(rho=Fraction(1, 3)).budget(pure).rho <= Fraction(1, 3)
