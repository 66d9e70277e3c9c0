"""The release folder's format. docs/release-format.md describes it."""

import hashlib
import json
import math
import os
from dataclasses import replace
from fractions import Fraction
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from hushtab.core.budget import Budget
from hushtab.errors import HushtabError
from hushtab.inference.base import Outcome, Stored
from hushtab.releases import estimates
from hushtab.releases.data import ReleaseData
from hushtab.releases.output import workbook
from hushtab.releases.output.report import write_report
from hushtab.releases.output.statistic_files import write_statistics
from hushtab.releases.output.table_files import write_tables
from hushtab.releases.querying import listed_answers
from hushtab.releases.tidy import spreadsheet_text
from hushtab.spec.model import Spec, checked_spec_of
from hushtab.spec.schema import FORMAT_VERSION as SPEC_VERSION

FORMAT_VERSION = 2
_NOT_FINITE = ""  # a key that no spec can have
_PARTS = ("counts", "errors", "unbiased", "bounds", "listed", "sums", "statistics")


def write(contents: ReleaseData, folder: Path) -> None:
    """Fill an empty folder."""
    contents = replace(contents, from_format_1=False) if contents.from_format_1 else contents
    parts = _write_arrays(contents.outcome, folder / "arrays")
    files = write_tables(contents, folder)
    if contents.outcome.listed is not None or contents.spec.queries:
        answers = listed_answers(contents)
        answers[["query", "group"]] = answers[["query", "group"]].map(spreadsheet_text)
        answers.round(6).to_csv(folder / "tables" / "queries.csv", index=False)
    entries = estimates.published(contents)
    statistics = write_statistics(contents, entries, folder)
    manifest = _manifest(
        contents, folder, {"tables": files, "statistics": statistics, "parts": parts}
    )
    text = json.dumps(manifest, indent=1, allow_nan=False)
    (folder / "release.json").write_text(text + "\n", encoding="utf-8")
    if workbook.is_small(contents):
        workbook.write_workbook(contents, folder / "tables.xlsx")
    write_report(contents, entries, files, folder)


def _write_arrays(outcome: Outcome, folder: Path) -> dict[str, Any]:
    """Write every stored part, and give the entries that list them."""
    folder.mkdir()
    parts = {}
    for role in _PARTS:
        if (part := getattr(outcome, role)) is not None:
            arrays = part.arrays()
            parts[role] = {"kind": part.kind, "arrays": list(arrays)}
            for name, array in arrays.items():
                np.save(folder / f"{role}-{name}.npy", array, allow_pickle=False)
    return parts


def _manifest(contents: ReleaseData, folder: Path, lists: dict[str, Any]) -> dict[str, Any]:
    privacy = contents.spec.privacy
    return {
        "format_version": FORMAT_VERSION,
        "hushtab_version": version("hushtab"),
        "created": contents.created,
        "mechanism": contents.mechanism,
        "privacy": {
            "rho": float(contents.budget.rho),
            "exact_rho": str(contents.budget.rho),
            "pure": contents.budget.is_pure,
            "epsilon": None if privacy.epsilon is None else float(privacy.epsilon),
            "delta": None if privacy.delta is None else float(privacy.delta),
            "unit": privacy.unit,
            "max_rows": privacy.max_rows,
        },
        "facts": contents.outcome.facts,
        "summary": contents.is_summary,
        **lists,
        "sha256": {file.name: _checksum(file) for file in sorted((folder / "arrays").iterdir())},
        "spec": _stored_spec(contents.stated),
    }


def _checksum(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _array(file: Path, manifest: dict[str, Any]) -> np.ndarray:
    if manifest["format_version"] >= 2 and _checksum(file) != manifest["sha256"][file.name]:
        raise ValueError(f"{file.name} does not match its checksum")
    return np.load(file, allow_pickle=False)


def _stored_spec(spec: Spec) -> dict[str, Any]:
    """Give the spec without `[input]`, which describes the private files."""

    def finite(value: Any) -> Any:  # JSON has no infinity
        if isinstance(value, dict):
            return {key: finite(item) for key, item in value.items()}
        if isinstance(value, list):
            return [finite(item) for item in value]
        is_finite = not isinstance(value, float) or math.isfinite(value)
        return value if is_finite else {_NOT_FINITE: str(value)}

    document = {"format_version": SPEC_VERSION} | spec.to_dict()
    document.pop("input", None)
    return finite(document)


def _restored_spec(value: Any) -> Any:
    if isinstance(value, list):
        return [_restored_spec(item) for item in value]
    if isinstance(value, dict) and list(value) == [_NOT_FINITE]:
        return float(value[_NOT_FINITE])
    return (
        {k: _restored_spec(item) for k, item in value.items()} if isinstance(value, dict) else value
    )


def read(path: str | os.PathLike[str]) -> ReleaseData:
    """Open a folder of any format up to this one."""
    folder = Path(path).expanduser()
    if not (folder / "release.json").is_file():
        raise HushtabError(f"{path} is not a release folder: it has no release.json.")
    try:
        manifest = json.loads((folder / "release.json").read_text(encoding="utf-8"))
        if manifest["format_version"] > FORMAT_VERSION:
            raise HushtabError(
                f"{path} has format_version {manifest['format_version']}, and this hushtab reads "
                f"up to {FORMAT_VERSION}. Upgrade hushtab."
            )
        return _contents(folder, manifest)
    except HushtabError:
        raise
    except (OSError, ValueError, LookupError, TypeError, EOFError, AttributeError) as error:
        raise HushtabError(
            f"{path} is damaged ({type(error).__name__}: {error}). Restore it from a copy: "
            "releasing again would spend the budget again."
        ) from None


def _contents(folder: Path, manifest: dict[str, Any]) -> ReleaseData:
    spec = Spec(_restored_spec(manifest["spec"]), _source=str(folder / "release.json"))
    parts: dict[str, Any] = {}
    for role, part in manifest["parts"].items():
        if role not in _PARTS or not all(name.isidentifier() for name in part["arrays"]):
            raise ValueError(f"unknown part {role}")
        arrays = {
            name: _array(folder / "arrays" / f"{role}-{name}.npy", manifest)
            for name in part["arrays"]
        }
        parts[role] = Stored.kinds[part["kind"]].restore(checked_spec_of(spec), arrays)
    outcome = Outcome(manifest["mechanism"], **parts, facts=manifest["facts"])
    from_format_1 = manifest["format_version"] == 1
    return ReleaseData(
        spec, _budget(manifest), outcome, manifest["created"], manifest["summary"], from_format_1
    )


def _budget(manifest: dict[str, Any]) -> Budget:
    privacy = manifest["privacy"]
    rho = Fraction(privacy["exact_rho"])
    if manifest["format_version"] == 1:
        is_pure = privacy["delta"] == 0 or manifest["mechanism"] == "laplace"
    else:
        is_pure = privacy["pure"]
    if not is_pure:
        return Budget(rho)
    return Budget(Fraction(*map(math.isqrt, (2 * rho).as_integer_ratio())), "epsilon")
