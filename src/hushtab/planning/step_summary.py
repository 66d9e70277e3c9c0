"""A release's steps and their budget shares, as rows for a frame, JSON or a page."""

from collections.abc import Sequence
from typing import Any

from hushtab.recipes.recipe import Recipe, Step
from hushtab.spec.checked import CheckedSpec

STEP_HEADER = ("Step", "Details", "Share of the budget")


def step_rows(spec: CheckedSpec, recipe: Recipe) -> list[dict[str, Any]]:
    """Give a row for each step, in the order that they run."""
    return [
        {
            "step": step.name,
            "entity": step.entity or None,
            "share": float(step.share),
            "details": _details(spec, step),
        }
        for step in recipe.steps
    ]


def _details(spec: CheckedSpec, step: Step) -> str:
    if "mechanism" in step.settings:
        return f"by {step.settings['mechanism']}"
    if "if_needed" in step.settings:
        return "if needed"
    shown = {amount.name: amount.column for amount in spec.amounts if amount.column}
    names = [shown.get(name, name) for name in step.settings.get("of", ()) if name]
    return f"of {', '.join(names)}" if names else ""


def step_grid(rows: Sequence[dict[str, Any]]) -> list[list[str]]:
    """Write the rows as text, under STEP_HEADER."""
    return [
        [
            ": ".join(filter(None, [row["entity"], row["step"]])),
            row["details"],
            f"{100 * row['share']:.3g}%",
        ]
        for row in rows
    ]
