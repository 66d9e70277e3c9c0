"""`hushtab init`: a commented spec, from a header, and from labels or rows declared public."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from hushtab.cli import output
from hushtab.cli.drafts import dictionaries, levels
from hushtab.cli.drafts.headers import column_names, texts_of
from hushtab.cli.drafts.levels import Draft
from hushtab.readers.formats import codebooks, files
from hushtab.readers.formats.batch import SEVERAL, Batch
from hushtab.readers.formats.packages import surveys
from hushtab.readers.formats.text import fixed_width
from hushtab.spec.schema import InputKeys
from hushtab.spec.text import fold

_MOST_TALLIED = 100_000
_AMOUNT_WORDS = re.compile(
    r"(^|[^a-z])(income|earnings?|wages?|salary|pay|costs?|price|amount|charges?|spend(ing)?|rent"
    r"|revenue|balance|expenditure)($|[^a-z])",
    re.IGNORECASE,
)

_OPENING = """\
# A draft spec. Check every line: the spec is published with the release.

[privacy]
epsilon = 1.0  # smaller protects more, and adds more noise
delta = 1e-9   # keep it far below 1 / (number of people)
# If a person can have several rows, name the column that identifies them, and limit their rows:
# unit = "person_id"
# max_rows = "auto"  # or a number, if a public limit exists
"""
_WHY_NO_LEVELS = """\
# Levels and bounds are never taken from private rows: a rare level, or the largest value, could
# reveal the one person who has it. Take them from a codebook or from public data.
# To use a column below, remove its # and give it one of these:
#   { values = ["Female", "Male"] }
#   { min = 0, max = 99 }
#   { edges = [0, 25000, 50000, inf] }
#   { dates = "year", min = 2000, max = 2025 }
#   { ticks = ["Bus", "Cycle", "Walk"] }, for tick all that apply
# Add other = "Not stated" to keep rows that have a blank or any other value.
"""
_WHY_NO_LABELS = (
    "Value labels were not copied: programs often make them from the rows, so a label can reveal "
    "the one person who has it. If this file's labels are a public codebook, add --codebook."
)
_ENTITIES = """
# Each table is an entity. Remove those that you do not need, or draft just one with --table.
# Set `unit` above to the column that identifies a person. Where a table has another name for it,
# add unit = "..." here. Give each table its limit on a person's rows: 1 if it lists the people,
# and otherwise "auto", unless a public limit exists.
[entities]
"""
_MEASURES = """
# These look like amounts. For sums, means and medians, give each public bounds or "auto", and ask
# a table for statistics = ["mean(name)"].
# [measures]
"""
_CLOSING = """
[[tables]]
all = {order}  # every {order}-way table; or name one with by = ["first column", "second column"]
"""


def draft(
    path: Path,
    options: InputKeys,
    public: bool,
    codebook: bool = False,
    has_header: bool = False,
    dictionary: Path | None = None,
) -> str:
    """Write the text of a draft spec for a data file.

    The flags are the user's word on what may be copied into a public spec: the rows (`public`), the
    value labels (`codebook`), and the first line (`has_header`).
    """
    path = files.paths_in([path])[0]
    if dictionaries.is_ddi(path) or dictionaries.is_redcap(files.header_of(path, options)):
        layout = _with_layout(InputKeys(), path, path.with_suffix(".dat"))
        drafts = dictionaries.drafts_in(path, is_fixed_width=layout.dictionary is not None)
        return spec_text(layout, drafts, ["Levels come from the codebook."])
    described = {}
    if dictionary is not None:
        options = _with_layout(options, dictionary, path)
        described = dictionaries.drafts_in(dictionary, options.dictionary is not None)
        named = set(map(fold, files.header_of(path, options)))
        has_header |= len(named & set(map(fold, described))) > min(1, len(named) - 1)
    names = column_names(path, options, public, vouched=has_header)
    labels = _labels(path, options, is_public=public or codebook)
    drafts = {name: levels.from_labels(labels[name]) for name in names.usable if labels.get(name)}
    notes = list(names.notes)
    if hint := files.encoding_hint(path, options, with_rows=public):
        output.warn(hint)
        notes.append(hint)
    if drafts:
        notes.append(
            "Labelled levels come from the file's value labels. Check that none is left out."
        )
    if public:
        batches = files.read([path], names.usable, options, careful=True, notes=[])
        tallies = tallied(batches, names.usable)
        drafts = {
            name: levels.from_rows(tally, labels.get(name, {})) for name, tally in tallies.items()
        }
        notes.append("Levels below come from the rows of a file that you declared public.")
    drafts = {name: drafts.get(name) or by_name(name) for name in names.usable}
    for question, items in names.questions.items():
        drafts = _with_question(drafts, question, items, tallies[question] if public else None)
    if described:
        notes.append("Where the codebook describes a column, its levels come from there.")
    return spec_text(options, _with_described(drafts, described), notes)


def _with_layout(options: InputKeys, dictionary: Path, data: Path) -> InputKeys:
    """Name a codebook in [input], if it says where the columns of this file are."""
    if options.names or options.widths or not dictionaries.is_ddi(dictionary):
        return options
    place = os.path.relpath(dictionary, data.parent)
    laid_out = options.model_copy(update={"dictionary": Path(place).as_posix()})
    has_places = any(variable.place for variable in codebooks.variables_in(dictionary))
    is_fixed = not data.exists() or files.reader_for(data, laid_out) is fixed_width
    return laid_out if has_places and is_fixed else options


def _labels(path: Path, options: InputKeys, is_public: bool) -> dict[str, dict[Any, str]]:
    if files.reader_for(path, options) is not surveys:
        return {}
    if not is_public:
        output.warn(_WHY_NO_LABELS)
        return {}
    with files.opened(path, options) as (_, plain, settings):
        return surveys.value_labels(plain, settings)


def tallied(batches: Iterable[Batch], header: list[str]) -> dict[str, Counter[str]]:
    """Count the values of each column of public rows."""
    tallies: dict[str, Counter[str]] = {name: Counter() for name in header}
    for batch in batches:
        for name, cells in batch.cells.items():
            if len(tallies[name]) < _MOST_TALLIED:
                tallies[name].update(texts_of(cells))
    return tallies


def by_name(name: str) -> Draft:
    """Suggest a measure for a column that is named like an amount."""
    return Draft(None, dictionaries.UNKNOWN_BOUNDS if _AMOUNT_WORDS.search(name) else None)


def _with_question(
    drafts: dict[str, Draft], question: str, items: dict[str, str], tally: Counter[str] | None
) -> dict[str, Draft]:
    """Draft a survey question that spans several columns: as one column, or one for each item.

    It is one column if its cells repeat the items' labels, as in tick-all-that-apply, and several
    if it is a grid of ratings. `items` maps each item's name to its label. `tally` counts the
    public rows' values; without it, the choice is left to the user.
    """
    if tally is None:
        shown = _toml(list(items.values()))
        remark = f"a column for each of {shown}: list those as values or ticks, or use its items"
        return drafts | {question: Draft(remark=remark)}
    known = set(map(fold, items.values()))
    parts = [(fold(part), n) for text, n in tally.items() for part in text.split(SEVERAL) if part]
    if 2 * sum(n for part, n in parts if part in known) <= sum(n for _, n in parts):
        return {name: entry for name, entry in drafts.items() if name != question}
    is_list = any(len(known & set(map(fold, text.split(SEVERAL)))) > 1 for text in tally)
    answers = list({fold(label): label for label in items.values()}.values())
    typed = {fold(part) for part, _ in parts}  # "Other (please specify)" is only ever free text
    ticks = [answer for answer in answers if fold(answer) in typed]
    keys = {"ticks": ticks} if is_list else {"values": answers, "other": levels.OTHER}
    return {n: entry for n, entry in drafts.items() if n not in items} | {question: Draft(keys)}


def _with_described(drafts: dict[str, Draft], described: dict[str, Draft]) -> dict[str, Draft]:
    """Replace guessed drafts by a codebook's. REDCap names a checkbox question___option."""
    by_fold = {fold(name): (name, entry) for name, entry in described.items()}
    found = {}
    for name, guessed in drafts.items():
        title, public = by_fold.get(fold(name)) or by_fold.get(
            fold(name).split("___")[0], (name, guessed)
        )
        found[title] = public if public.keys or public.remark or not guessed.keys else guessed
    return found


def spec_text(
    options: InputKeys, drafts: dict[str, Draft], notes: list[str], entities: Sequence[str] = ()
) -> str:
    """Write the spec. `entities` are the linked tables, if there are several."""
    given = options.model_dump(exclude_defaults=True)
    reading = ["\n[input]\n", *(f"{key} = {_toml(value)}\n" for key, value in given.items())]
    linked = [_ENTITIES, *(f"{_key(name)} = {_toml({'max_rows': '?'})}\n" for name in entities)]
    parts = [_OPENING, *(reading if given else []), *(linked if entities else [])]
    parts += ["\n[columns]\n", _WHY_NO_LEVELS]
    parts += [f"# {note}\n" for note in notes]
    for name, column in drafts.items():
        line = f"{_key(name)} = {_toml(column.keys or column.unfinished or {'values': []})}"
        parts += [
            "" if column.keys else "# ",
            line,
            f"  # {column.remark}" * bool(column.remark),
            "\n",
        ]
    measures = [
        f"# {_key(n)} = {_toml(entry.measure)}\n" for n, entry in drafts.items() if entry.measure
    ]
    columns = sum(len(entry.keys.get("ticks", [0])) for entry in drafts.values() if entry.keys)
    closing = _CLOSING.format(order=1 if columns == 1 else 2)
    return "".join([*parts, *([_MEASURES, *measures] if measures else []), closing])


def _key(name: str) -> str:
    return _escaped(tomlkit.key(name).as_string())


def _toml(value: Any) -> str:
    """Write a value on one line. A table has spaces inside its braces, which tomlkit leaves out."""
    if isinstance(value, dict):
        return (
            "{ " + ", ".join(f"{_key(key)} = {_toml(item)}" for key, item in value.items()) + " }"
        )
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    value = int(value) if _is_whole_float(value) else value  # 25000 reads better than 25000.0
    return _escaped(tomlkit.item(value).as_string())


def _is_whole_float(value: Any) -> bool:
    return isinstance(value, float) and value.is_integer() and abs(value) < 1e18


def _escaped(toml: str) -> str:
    """Escape the control codes that TOML allows, because a terminal would obey them."""
    return re.sub(r"[\x80-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", toml)
