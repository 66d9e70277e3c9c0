"""Seeing how the data reads under a spec. Nothing is spent, and the result is confidential."""

from typing import Any

import numpy as np

from hushtab.sources.engines.registry import inspected
from hushtab.sources.levels.report import ReadReport
from hushtab.spec.checked import CheckedSpec
from hushtab.spec.model import Spec, checked_spec_of
from hushtab.spec.text import as_text
from hushtab.support import progress
from hushtab.workflows.access import warn_of


def check(spec: Spec, data: Any) -> dict[str, Any]:
    """See how `data` reads, spending nothing. The result holds true counts: it is confidential."""
    with progress.shown():
        counts, report = inspected(checked_spec_of(spec), data)
    warn_of(report)
    return check_document(checked_spec_of(spec), counts, report)


def check_document(
    spec: CheckedSpec, counts: list[np.ndarray], report: ReadReport
) -> dict[str, Any]:
    """Give the true counts and the rows left out, ready for JSON."""
    columns = {
        column.name: dict(zip(map(as_text, column.levels), tally.tolist(), strict=True))
        for column, tally in zip(spec.columns, counts, strict=True)
    }
    return {"rows": int(counts[0].sum()), "left_out": report.left_out, "columns": columns}
