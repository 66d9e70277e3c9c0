"""A review's one verdict, and the reasons for it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import stats

from hushtab.audit.board.true_errors import TrueErrors
from hushtab.audit.results.risk import Risk
from hushtab.readers.levels.read_report import ReadReport
from hushtab.releases.output.accuracy import Check
from hushtab.support.words import counted, rounded

VERDICTS = NO_FAULT, ATTENTION, FAULT = "no fault found", "needs attention", "do not publish"
Finding = tuple[str, str]  # a verdict, and a reason

_MUCH_LOST = 0.05
# Coverage under this is suspect. It is well below 95%, since the errors of cells are not
# independent.
_LOW_COVERAGE = 0.85
# The false-alarm rate of the test for low coverage.
_BY_CHANCE = 0.001
_MOSTLY_NOISE = 0.5  # a table is mostly noise if its absolute errors sum to this share of its rows
# A budget is weak if it lets a test find this share of the members, at 1% false positives.
_WEAK = 0.5


def judged(
    risks: Sequence[Risk], checks: Sequence[Check], reading: ReadReport, errors: TrueErrors
) -> tuple[str, list[str]]:
    """Return the verdict of the most serious finding, and all the reasons, most serious first."""
    findings = [*_on_audits(risks), *_on_policy(checks), _on_rows(reading), *_on_errors(errors)]
    findings.sort(key=lambda finding: -VERDICTS.index(finding[0]))
    return findings[0][0], [reason for _, reason in findings]


def _on_audits(risks: Sequence[Risk]) -> Iterator[Finding]:
    for risk in risks:
        if risk._is_slight:
            said = f"{risk.test}: slightly better than guessing (AUC {risk.auc:.3f}, against 0.5)."
            yield NO_FAULT, f"{said} That is within what the budget allows, and is to be expected."
        elif risk.verdict != "nothing found":
            verdict = FAULT if risk.verdict == "budget refuted" else ATTENTION
            yield verdict, f"{risk.test}: {risk.verdict}. {risk._explanation}"
    if any(risk._drift is not None for risk in risks):
        yield ATTENTION, "The control differs from the people in the data, so the tests are blunt."
    if any((risk.ceiling(0.01) or 0) > _WEAK for risk in risks):
        yield ATTENTION, "The budget is so large that it promises little, whatever the tests find."
    if quiet := sum(risk.verdict == "nothing found" for risk in risks):
        yield NO_FAULT, f"{quiet} of {counted(len(risks), 'attack')} on the release found nothing."


def _on_policy(checks: Sequence[Check]) -> Iterator[Finding]:
    for check in checks:
        if not check.passes:
            yield FAULT, f"It fails the policy “{check.rule}”. {check.finding}"
    if checks and all(check.passes for check in checks):
        yield NO_FAULT, "It meets every line of the policy."


def _on_rows(reading: ReadReport) -> Finding:
    verdict = ATTENTION if reading.kept < (1 - _MUCH_LOST) * reading.rows_read else NO_FAULT
    return (
        verdict,
        f"{reading.kept:,} of the {reading.rows_read:,} rows that were read were counted.",
    )


def _on_errors(errors: TrueErrors) -> Iterator[Finding]:
    """Judge each table, statistic and query by itself, so that no large one hides the rest."""
    tables = errors.tables
    worst, best = (tables.loc[at] for at in (tables.rmse.idxmax(), tables.rmse.idxmin()))
    said = f"In “{worst.table}”, a typical count is off by {rounded(worst.rmse)}."
    if len(tables) > 1:
        said += f" That is the most of any table; the least is {rounded(best.rmse)}."
    yield NO_FAULT, said
    if noisy := list(tables.table[tables.l1 > _MOSTLY_NOISE]):
        said = f"In {counted(len(noisy), 'table')}, such as “{noisy[0]}”, the errors add up to"
        yield ATTENTION, f"{said} over half of the true counts."
    others = {f"{entry['statistic']} by {entry['table']}": entry for entry in errors.statistics}
    others |= {entry["query"]: entry for entry in errors.queries}
    if sized := {name: entry for name, entry in others.items() if entry["size"]}:
        name = max(sized, key=lambda name: sized[name]["rmse"] / sized[name]["size"])
        error, size = (rounded(sized[name][key]) for key in ("rmse", "size"))
        said = f"Of the other figures, “{name}” is the least accurate for its size:"
        yield NO_FAULT, f"{said} it is off by about {error} in {size}."
    covered: list[tuple[str, Any, Any]] = list(
        zip(tables.table, tables.cells, tables.coverage, strict=True)
    )
    covered += [(name, entry["groups"], entry["coverage"]) for name, entry in others.items()]
    known = [entry for entry in covered if entry[2] is not None and not np.isnan(entry[2])]
    missed = [
        f"“{name}” ({share:.0%})"
        for name, count, share in known
        if stats.binom.cdf(round(share * count), count, _LOW_COVERAGE) * len(known) < _BY_CHANCE
    ]
    if missed:
        yield ATTENTION, f"Too few true values lie in their intervals, in {', '.join(missed[:3])}."
    elif known:
        share = np.mean([entry[2] for entry in known])
        yield NO_FAULT, f"On average, {share:.0%} of a table's true values lie in their intervals."
