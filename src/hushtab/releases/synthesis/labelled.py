"""Synthetic rows as a Stata or SPSS file, within each program's limits on names and labels."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hushtab.errors import HushtabError
from hushtab.releases.synthesis.fields import Field
from hushtab.spec.text import as_text

_PLAIN_CODE = re.compile(r"0|-?[1-9][0-9]{0,8}")
_NAME_LENGTH = 32
# The words that Stata or SPSS does not take as a variable's name.
_RESERVED = re.compile(
    "all|and|by|byte|double|eq|float|ge|gt|if|in|int|le|long|lt|ne|not|or|str[0-9l]+|to|using|with",
    re.IGNORECASE,
)
_STATA_VERSION = 14  # writes format 118; only Stata/MP opens 119
_STATA_BE_VARIABLES = 2_048
_STATA_SE_VARIABLES = 32_767
_STATA_LABELLED_CODES = 65_536
_SPSS_CODE_BYTES = 8


class _LabelLimits(NamedTuple):
    """A program's limits, in bytes, on a variable's label and on a value's label."""

    name: str
    title_bytes: int
    label_bytes: int


_STATA = _LabelLimits("Stata", 80, 32_000)
_SPSS = _LabelLimits("SPSS", 255, 120)


class _LabelledColumn(NamedTuple):
    """One column of a Stata or SPSS file, with its value labels."""

    title: str
    values: pa.ChunkedArray
    labels: Mapping[Any, str]


def write(table: pa.Table, fields: Sequence[Field], path: Path, is_stata: bool) -> None:
    """Write the fields' values with their labels, and warn of whatever had to change."""
    import pyreadstat

    program = _STATA if is_stata else _SPSS
    variables = [made for field in fields for made in _variables(table[field.name], field, program)]
    if is_stata:
        _check_width(len(variables))
    names = _names(variables, program)
    titles = [variable.title for variable in variables]
    value_labels: dict[str, Any] = {}
    for name, (title, _, labels) in zip(names, variables, strict=True):
        if labels:
            texts = _fitted([*labels.values()], program.label_bytes, f'value labels of "{title}"')
            value_labels[name] = dict(zip(labels, texts, strict=True))
    rows = pa.table([variable.values for variable in variables], names=names).to_pandas()
    options: dict[str, Any] = {
        "column_labels": _fitted(titles, program.title_bytes, "variable labels"),
        "variable_value_labels": value_labels,
    }
    try:
        if is_stata:
            pyreadstat.write_dta(rows, str(path), version=_STATA_VERSION, **options)
        else:
            pyreadstat.write_sav(rows, str(path), **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        if "Unable to write" in str(error):  # all that ReadStat says of a failed write
            raise OSError("the disk may be full") from None
        raise HushtabError(f"The rows cannot be written in that format: {error}") from None


def _check_width(variables: int) -> None:
    if variables > _STATA_SE_VARIABLES:
        raise HushtabError(
            f"A Stata file may have {_STATA_SE_VARIABLES:,} variables. Write CSV or Parquet."
        )
    if variables > _STATA_BE_VARIABLES:
        _warn(f"Stata/BE loads {_STATA_BE_VARIABLES:,} variables at most: name some with `use`.")


def _variables(
    values: pa.ChunkedArray, field: Field, program: _LabelLimits
) -> Iterator[_LabelledColumn]:
    """Yield a field's variable, and a second with its labels if the program cannot attach them."""
    listed = list(field.labels)
    texts = [as_text(int(value) if isinstance(value, bool) else value) for value in listed]
    labels = list(field.labels.values())
    places = pc.index_in(values, pa.array(listed, values.type)) if listed else None
    codes: list[Any] = listed
    if listed and (numbers := _whole_codes(texts)):
        codes, values = numbers, pc.take(pa.array(numbers, pa.int32()), places)
    elif pa.types.is_string(values.type):
        values = values.fill_null("")
    if [*map(as_text, codes)] == labels:
        yield _LabelledColumn(field.name, values, {})
    elif _can_label(codes, values.type, program):
        yield _LabelledColumn(field.name, values, dict(zip(codes, labels, strict=True)))
    else:
        _warn(
            f'{program.name} cannot attach labels to the codes of "{field.name}", so the next '
            "variable holds them as text."
        )
        yield _LabelledColumn(field.name, values, {})
        yield _LabelledColumn(
            f"{field.name}_label", pc.take(pa.array(labels), places).fill_null(""), {}
        )


def _whole_codes(texts: list[str]) -> list[int]:
    """Choose integer codes: whole numbers keep theirs, and words are numbered from 1.

    The list is empty for codes such as 01 or 2.5, which must stay as they are.
    """
    if all(map(_PLAIN_CODE.fullmatch, texts)):
        return [*map(int, texts)]
    if any(re.fullmatch(r"[-+.0-9e]+", text) for text in texts):
        return []
    return list(range(1, len(texts) + 1))


def _can_label(codes: list[Any], kind: pa.DataType, program: _LabelLimits) -> bool:
    if program is _STATA:
        return pa.types.is_int32(kind) and len(codes) <= _STATA_LABELLED_CODES
    return all(len(code.encode()) <= _SPSS_CODE_BYTES for code in codes if isinstance(code, str))


def _fitted(texts: list[str], most_bytes: int, what: str) -> list[str]:
    """Cut the middle out of each text that is too long, and number any that then look alike."""

    def cut(text: str, room: int) -> str:
        raw, half = text.encode(), (room - 3) // 2
        return f"{raw[:half].decode(errors='ignore')}...{raw[-half:].decode(errors='ignore')}"

    fitted = [text if len(text.encode()) <= most_bytes else cut(text, most_bytes) for text in texts]
    if fitted == texts:
        return texts
    _warn(f"Some {what} were shortened to {most_bytes} bytes. The spec has them in full.")
    uses = Counter(fitted)
    for at, text in enumerate(texts):
        if fitted[at] != text and uses[fitted[at]] > 1:
            number = f" ({at + 1})"
            fitted[at] = cut(text, most_bytes - len(number)) + number
    return fitted


def _names(variables: Sequence[_LabelledColumn], program: _LabelLimits) -> list[str]:
    """Give names that the program takes. A name that needs no change is never displaced."""
    # pyreadstat names each set of labels by its variable and a running number. In Stata that name
    # too must fit, and be unique.
    numbers = count()
    endings = [str(next(numbers)) if v.labels and program is _STATA else "" for v in variables]
    titles = [variable.title for variable in variables]
    stems = [*map(_stem, titles)]
    rooms = [_NAME_LENGTH - len(ending) for ending in endings]
    names = [stem[:room] for stem, room in zip(stems, rooms, strict=True)]
    taken, label_sets = set(), set()
    for at in sorted(range(len(names)), key=lambda at: names[at] != titles[at]):
        suffixes = (f"_{number}" for number in count(2))
        while names[at].lower() in taken or (endings[at] and names[at] + endings[at] in label_sets):
            suffix = next(suffixes)
            names[at] = stems[at][: rooms[at] - len(suffix)] + suffix
        taken.add(names[at].lower())
        if endings[at]:
            label_sets.add(names[at] + endings[at])
    if changed := [f'"{a}" is {b}' for a, b in zip(titles, names, strict=True) if a != b]:
        more = f", and {len(changed) - 10:,} more changed" if len(changed) > 10 else ""
        _warn(
            f"{program.name} does not take some names, so {', '.join(changed[:10])}{more}. Each "
            "variable is labelled with its column's name."
        )
    return names


def _stem(title: str) -> str:
    stem = re.sub("[^A-Za-z0-9_]", "_", title)
    return stem if stem[:1].isalpha() and not _RESERVED.fullmatch(stem) else f"v_{stem}"


def _warn(text: str) -> None:
    warnings.warn(text, RuntimeWarning, stacklevel=1)
