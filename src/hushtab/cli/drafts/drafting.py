"""`hushtab init`: a commented spec, from a header, and from labels or rows declared public."""

import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit

from hushtab.cli import output
from hushtab.cli.drafts.headers import column_names, texts_of
from hushtab.sources.formats import files, surveys
from hushtab.sources.levels import notation
from hushtab.sources.levels.matching import BLANK_WORDS
from hushtab.spec.columns.calendar import year_of
from hushtab.spec.schema import InputKeys
from hushtab.spec.text import as_text, fold, whole_number

_MOST_LISTED = 200
_WIDEST_RANGE = 150
_MOST_TALLIED = 100_000
_OTHER = "Other or not stated"

_OPENING = """\
# A draft spec. Check every line: the spec is published with the release.

[privacy]
epsilon = 1.0  # smaller protects more, and adds more noise
delta = 1e-9   # keep it far below 1 / (number of people)
# If a person can have several rows, name the column that identifies them, and limit their rows:
# unit = "person_id"
# max_rows = 2
"""
_WHY_NO_LEVELS = """\
# Levels and bounds are never taken from private rows: a rare level, or the largest value, could
# reveal the one person who has it. Take them from a codebook or from public data.
# To use a column below, remove its # and give it one of these:
#   { values = ["Female", "Male"] }
#   { min = 0, max = 99 }
#   { edges = [0, 25000, 50000, inf] }
#   { dates = "year", min = 2000, max = 2025 }
# Add other = "Not stated" to keep rows that have a blank or any other value.
"""
_WHY_NO_LABELS = (
    "Value labels were not copied: programs often make them from the rows, so a label can reveal "
    "the one person who has it. If this file's labels are a public codebook, add --codebook."
)
_CLOSING = """
[[tables]]
all = {order}  # every {order}-way table; or name one with by = ["first column", "second column"]
"""


def draft(
    path: Path, options: InputKeys, public: bool, codebook: bool = False, has_header: bool = False
) -> str:
    """Give the text of a spec. Each switch is the user's word that a part of the file is public."""
    path = files.paths_in([path])[0]
    header = column_names(path, options, public, vouched=has_header)
    labels = {}
    if files.reader_for(path) is surveys:
        if public or codebook:
            labels = surveys.value_labels(path, options)
        else:
            output.warn(_WHY_NO_LABELS)
    keys = {name: _from_labels(labels[name]) for name in header if labels.get(name)}
    notes = []
    if keys:
        notes.append(
            "# Labelled levels come from the file's value labels. Check that none is left out.\n"
        )
    if public:
        tallies = _tallies(path, header, options)
        keys = {name: found for name in header if (found := _from_values(tallies[name]))} | keys
        notes.append("# Levels below come from the rows of a file that you declared public.\n")
    lines = [
        f"{_key(name)} = {_inline(keys[name])}\n"
        if name in keys
        else f"# {_key(name)} = {{ values = [] }}\n"
        for name in header
    ]
    given = options.model_dump(exclude_defaults=True)
    report = ["\n[input]\n", *(f"{key} = {_toml(value)}\n" for key, value in given.items())]
    parts = [_OPENING, *(report if given else []), "\n[columns]\n", _WHY_NO_LEVELS, *notes, *lines]
    return "".join(parts) + _CLOSING.format(order=1 if len(keys) == 1 else 2)


def _from_labels(labels: dict[Any, str]) -> dict[str, Any]:
    codes = [int(c) if isinstance(c, float) and c.is_integer() else c for c in sorted(labels)]
    codes = [code for code in codes if fold(as_text(code))]
    uses = Counter(fold(labels[code]) for code in codes) + Counter(["", fold(_OTHER)])
    names = [
        labels[c] if uses[fold(labels[c])] == 1 and labels[c].strip() else f"{labels[c]} ({c})"
        for c in codes
    ]
    return {"values": codes, "labels": names, "other": _OTHER}


def _tallies(path: Path, header: list[str], options: InputKeys) -> dict[str, Counter[str]]:
    tallies: dict[str, Counter[str]] = {name: Counter() for name in header}
    for batch in files.read([path], header, options, careful=True, notes=[]):
        for name, cells in batch.cells.items():
            if len(tallies[name]) < _MOST_TALLIED:
                tallies[name].update(texts_of(cells))
    return tallies


def _from_values(tally: Counter[str]) -> dict[str, Any] | None:
    spellings: dict[str, str] = {}
    for text, _ in tally.most_common():
        if fold(text) not in {*BLANK_WORDS, fold(_OTHER)} - {"none"}:
            spellings.setdefault(fold(text), text.strip())
    numbers = {key: found[0] for key in spellings if (found := notation.numbers(key))}
    coded = any(re.match(r"0\d", key) for key in spellings)
    if not coded and len(numbers) > 12 and len(numbers) >= 0.9 * len(spellings):
        return _numeric(np.array(list(numbers.values()))) | {"other": _OTHER}
    years = [year_of(day) for key in spellings for day, _ in notation.spans(key, None)[:1]]
    if years and not numbers and len(years) >= 0.9 * len(spellings):
        return {"dates": "year", "min": min(years), "max": max(years), "other": _OTHER}
    if not 0 < len(spellings) <= _MOST_LISTED:
        return None
    order = sorted(spellings, key=lambda key: (numbers.get(key, math.inf), key))
    wholes = [whole_number(key) for key in order]
    plain = not coded and None not in wholes and len(set(wholes)) == len(wholes)
    return {"values": wholes if plain else [spellings[key] for key in order], "other": _OTHER}


def _numeric(values: np.ndarray) -> dict[str, Any]:
    values = values[np.isfinite(values)]
    if (values % 1 == 0).all() and np.ptp(values) <= _WIDEST_RANGE and abs(values).max() < 1e15:
        return {"min": int(values.min()), "max": int(values.max())}
    inner = {float(f"{edge:.2g}") for edge in np.quantile(values, np.arange(1, 10) / 10)}
    return {"edges": sorted({0.0 if values.min() >= 0 else -math.inf, *inner, math.inf})}


def _key(name: str) -> str:
    return _escaped(tomlkit.key(name).as_string())


def _inline(keys: dict[str, Any]) -> str:
    """Write an inline table with spaces inside its braces, which tomlkit leaves out."""
    return "{ " + ", ".join(f"{key} = {_toml(value)}" for key, value in keys.items()) + " }"


def _toml(value: Any) -> str:
    if isinstance(value, list):  # 25000 reads better than 25000.0
        value = [int(x) if _is_whole_float(x) else x for x in value]
    return _escaped(tomlkit.item(value).as_string())


def _is_whole_float(value: Any) -> bool:
    return isinstance(value, float) and value.is_integer() and abs(value) < 1e18


def _escaped(toml: str) -> str:
    """Escape the control codes that TOML allows, because a terminal would obey them."""
    return re.sub(r"[\x80-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", toml)
