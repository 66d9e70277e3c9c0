"""The one place where data meets a mechanism: spec, sources, Curator, mechanism, release."""

import warnings
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import numpy as np

from hushtab import mechanisms, progress
from hushtab.core.curator import Curator
from hushtab.errors import ConfidentialWarning, DataError
from hushtab.inference import whole
from hushtab.mechanisms.base import Job
from hushtab.releases import wording
from hushtab.releases.contents import Contents
from hushtab.releases.release import Release
from hushtab.sources.engines import inspected, opened
from hushtab.sources.reading import Reading
from hushtab.spec.model import Spec, Terms, terms_of
from hushtab.spec.text import as_text


def release(
    spec: Spec, data: Any, mechanism: str | None = None, *, strict: bool = False
) -> Release:
    """Publish the spec's tables from `data`: a path, several paths, or a frame.

    Each call draws new noise and spends the spec's whole budget. Rows that are left out, and
    values that match no level, raise a ConfidentialWarning. With `strict`, rows left out raise
    DataError instead, before anything is spent.
    """
    with progress.shown():
        contents = run(spec, data, mechanism, strict, _warn)
    for caveat in wording.caveats(contents.answers.facts):
        warnings.warn(caveat, RuntimeWarning, stacklevel=2)
    return Release(contents)


def check(spec: Spec, data: Any) -> dict[str, Any]:
    """See how `data` reads, spending nothing. The result holds true counts: it is confidential."""
    with progress.shown():
        counts, reading = inspected(terms_of(spec), data)
    _warn(reading)
    return check_document(terms_of(spec), counts, reading)


def check_document(terms: Terms, counts: list[np.ndarray], reading: Reading) -> dict[str, Any]:
    columns = {
        column.name: dict(zip(map(as_text, column.levels), tally.tolist(), strict=True))
        for column, tally in zip(terms.columns, counts, strict=True)
    }
    return {"rows": reading.kept, "left_out": reading.left_out, "columns": columns}


def _warn(reading: Reading) -> None:
    if messages := reading.warnings():
        text = "\n  ".join(["CONFIDENTIAL, for the curator only:", *messages])
        # With no registry, the warning is given every time, and not just the first.
        warnings.warn_explicit(text, ConfidentialWarning, "hushtab", 0, "hushtab")


def run(
    spec: Spec, data: Any, mechanism: str | None, strict: bool, review: Callable[[Reading], None]
) -> Contents:
    """`review` sees how the data was read, and may raise to stop before anything is spent."""
    job = Job.of(terms_of(spec))
    name, prepared = mechanisms.chosen(job, mechanism)
    prepared.check()
    if job.terms.release.whole:
        whole.tables_to_fit(job.domain, job.workload)  # refuses what is too large, while it is free
    with opened(job.terms, data) as (rows, reading):
        if strict and reading.is_lossy:
            causes = " ".join(reading.warnings())
            raise DataError(f"Refused in strict mode, with nothing spent. CONFIDENTIAL: {causes}")
        review(reading)
        answers = prepared.run(Curator(rows, job.rho))
    if job.terms.release.whole:
        answers = whole.made_whole(job.domain, job.workload, answers)
    name = answers.facts["auto"]["mechanism"] if "auto" in answers.facts else name
    created = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return Contents(spec, name, job.rho, answers, created)
