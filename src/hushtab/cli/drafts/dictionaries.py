"""Columns drafted from a public codebook: a DDI file, or a REDCap data dictionary."""

import re
from collections.abc import Sequence
from pathlib import Path

from hushtab.cli.drafts import levels
from hushtab.cli.drafts.levels import OTHER, Draft
from hushtab.errors import DataError
from hushtab.readers.formats import codebooks, files
from hushtab.readers.spellings import notation
from hushtab.spec.columns import calendar
from hushtab.spec.schema import InputKeys
from hushtab.spec.text import as_text, fold

# REDCap names its dictionary's columns one way in a download, and another in its API.
_REDCAP_NAMES = (
    (
        "Variable / Field Name",
        "Field Type",
        "Choices, Calculations, OR Slider Labels",
        "Text Validation Type OR Show Slider Number",
        "Text Validation Min",
        "Text Validation Max",
        "Identifier?",
    ),
    (
        "field_name",
        "field_type",
        "select_choices_or_calculations",
        "text_validation_type_or_show_slider_number",
        "text_validation_min",
        "text_validation_max",
        "identifier",
    ),
)
_FIXED_CHOICES = {"yesno": "0, No | 1, Yes", "truefalse": "0, False | 1, True"}
_NO_ANSWER = re.compile(
    r"\b(n/a|niu|missing|unknown|refus\w+|inapplicable|no (answer|response)|(don.?t|not) know"
    r"|not (in universe|applicable|asked|stated|reported|known|available|ascertained))\b",
    re.IGNORECASE,
)
_TOP_CODE = re.compile(r"\+|\b(more|over|above|older|top.?cod\w+)\b", re.IGNORECASE)
UNKNOWN_BOUNDS = {"min": 0, "max": "?"}


def is_ddi(path: Path) -> bool:
    """Say whether a file is named as a DDI codebook is."""
    return path.suffix.lower() in (".xml", ".ddi")


def is_redcap(header: Sequence[str]) -> bool:
    """Say whether this is the header of a REDCap data dictionary."""
    return bool(_redcap_names(header))


def drafts_in(path: Path, is_fixed_width: bool) -> dict[str, Draft]:
    """Draft each column that a codebook describes. Data of fixed width has implied decimals."""
    if is_ddi(path):
        return {v.name: _of_ddi(v, is_fixed_width) for v in codebooks.variables_in(path)}
    if not (names := _redcap_names(files.header_of(path, InputKeys()))):
        raise DataError(f"{path} is neither a DDI codebook (.xml) nor a REDCap data dictionary.")
    found = {}
    for batch in files.read([path], names, InputKeys(), careful=True, notes=[]):
        columns = [
            cells if isinstance(cells, list) else cells.to_pylist()
            for cells in batch.cells.values()
        ]
        for row in zip(*columns, strict=True):
            name, kind, *rest = ("" if cell is None else as_text(cell).strip() for cell in row)
            if name and kind not in ("descriptive", "file"):
                found[name] = _of_redcap(name, kind, *rest)
    return found


def _redcap_names(header: Sequence[str]) -> list[str]:
    known = set(map(fold, header))
    return next((list(names) for names in _REDCAP_NAMES if known >= set(map(fold, names))), [])


def _of_ddi(variable: codebooks.CodebookVariable, is_fixed_width: bool) -> Draft:
    labels = variable.labels
    only_nines = bool(labels) and all(re.fullmatch("9{3,}[0-9]", code) for code in labels)
    if not (variable.is_amount or variable.decimals or only_nines):
        return levels.from_labels(levels.by_number(labels)) if labels else Draft()
    # Some codebooks, such as those of IPUMS, mark no code as missing. Then its label must say.
    codes = variable.missing or [code for code in labels if _means_no_answer(code, labels[code])]
    missing = [value for code in codes for value in _values_of(code, variable, is_fixed_width)]
    remark = "an amount; see its codebook for codes that mean no answer"
    if kept := [code for code in labels if code not in codes and code.isprintable()]:
        remark += f". These labelled codes count as amounts: {', '.join(kept[:10])}"
    return Draft(None, UNKNOWN_BOUNDS | ({"missing": missing} if missing else {}), remark)


def _means_no_answer(code: str, label: str) -> bool:
    is_nines = re.fullmatch(r"-?9{2,}[0-9]?", code.replace(".", ""))
    return bool(_NO_ANSWER.search(label) or (is_nines and not _TOP_CODE.search(label)))


def _values_of(
    code: str, variable: codebooks.CodebookVariable, is_fixed_width: bool
) -> list[float | str]:
    """List what a code is read as: with two implied decimals, 9999 is 99.99."""
    if not re.fullmatch(r"-?[0-9]+", code):
        return [float(code) if re.fullmatch(r"-?[0-9]*\.[0-9]+", code) else code]
    if not variable.decimals or variable.place is None:
        return [int(code)]
    implied = float(f"{code}e-{variable.decimals}")
    if is_fixed_width:
        return [implied]
    # The same data as CSV may have either form of a code that fills its field.
    return [implied, int(code)] if len(code) == len(variable.place) else [int(code)]


def _of_redcap(
    name: str, kind: str, choices: str, check: str, low: str, high: str, identifies: str
) -> Draft:
    if identifies.lower() == "y":
        return Draft(remark="the dictionary says that it identifies people")
    if kind in ("radio", "dropdown", "checkbox", *_FIXED_CHOICES):
        pairs = (
            choice.partition(",")
            for choice in re.split(r"\||\\n", _FIXED_CHOICES.get(kind, choices))
        )
        labels = {code.strip(): _untagged(label) for code, _, label in pairs if code.strip()}
        if not labels:
            return Draft()
        if kind != "checkbox":
            return Draft(levels.listed([*(coded := levels.by_number(labels))], coded))
        # A code is part of a column's name, so 01 must not become 1.
        named = {re.sub(r"\W", "_", code.lower()): label for code, label in labels.items()}
        numbered = levels.by_number(named)
        coded = numbered if [*map(str, numbered)] == [*named] else named
        keys = levels.listed([*coded], coded)
        return Draft({"from": f"{name}___{{}}", "ticks": keys["values"], "labels": keys["labels"]})
    if kind == "slider":
        return _of_numbers("integer", low or "0", high or "100")
    if check.startswith("date") and all(calendar.span_of(bound[:10]) for bound in (low, high)):
        return Draft({"dates": "year", "min": low[:10], "max": high[:10], "other": OTHER})
    return _of_numbers(check, low, high) if check.startswith(("integer", "number")) else Draft()


def _of_numbers(check: str, low: str, high: str) -> Draft:
    ends = [found[0] for bound in (low, high) if (found := notation.numbers(bound))]
    if len(ends) < 2 or ends[0] >= ends[1]:
        return Draft(None, UNKNOWN_BOUNDS)
    bounds = {"min": ends[0], "max": ends[1]}
    is_narrow = check == "integer" and ends[1] - ends[0] <= levels.WIDEST_RANGE
    return Draft(bounds | {"other": OTHER}) if is_narrow else Draft(None, bounds)


def _untagged(label: str) -> str:
    return " ".join(re.sub(r"</?[a-z][^>]*>", "", label).split())
