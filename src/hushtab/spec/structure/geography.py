"""The section [geography]: a public file of areas, which declares a column for each level."""

from itertools import pairwise
from pathlib import Path
from typing import Any

from hushtab import limits
from hushtab.errors import SpecError
from hushtab.spec.public_files import PublicFile
from hushtab.spec.schema import ColumnKeys, GeographyKeys, SpecKeys
from hushtab.spec.structure.nesting import Nesting
from hushtab.spec.text import fold


def hierarchies_of(keys: GeographyKeys) -> list[list[str]]:
    """List each hierarchy's levels, largest first. They all end in the same smallest area."""
    found = [entry for entry in keys.levels if isinstance(entry, list)] or [
        [*map(str, keys.levels)]
    ]
    if not all(levels and len(set(levels)) == len(levels) for levels in found):
        raise SpecError(
            '[geography] must name each level once, largest first: levels = ["county", "tract"].'
        )
    if len({levels[-1] for levels in found}) > 1:
        raise SpecError("[geography] has several hierarchies, so all must end in the same level.")
    return found


def level_names(keys: GeographyKeys | None) -> list[str]:
    """List every level once, with the first hierarchy's first."""
    hierarchies = [] if keys is None else hierarchies_of(keys)
    return list(dict.fromkeys(name for levels in hierarchies for name in levels))


def _links(keys: GeographyKeys) -> list[tuple[str, str]]:
    """List each pair of adjacent levels, as (coarse, fine)."""
    return [pair for levels in hierarchies_of(keys) for pair in pairwise(levels)]


def areas_in_file(keys: GeographyKeys, folder: Path) -> dict[str, Any]:
    """Read the file of areas into what a spec stores of it.

    That is the file's name, each level's `areas`, and the index of each area's parent.
    """
    if keys.file is None:
        raise SpecError('[geography] needs file = "areas.csv", with a row for each smallest area.')
    names = level_names(keys)
    file = PublicFile.read(folder / Path(keys.file).expanduser(), names)
    areas: dict[str, list[str]] = {}
    numbers: dict[str, list[int]] = {}  # each row's area, at each level
    for name in names:
        areas[name], numbers[name] = _numbered(file.column(name))
        _require_one_spelling(file, name, areas[name], numbers[name])
    parents: dict[str, list[int]] = {}
    for coarse, fine in _links(keys):
        parents.setdefault(coarse, _parents(file, areas, numbers, coarse, fine))
    smallest = hierarchies_of(keys)[0][-1]
    for row, number in enumerate(numbers[smallest]):
        if number != row:
            area = areas[smallest][number]
            raise file.fault(row, f'{smallest} "{area}" is also on line {file.lines[number]}')
    return {"file": file.path.name, "areas": areas, "parents": parents}


def _numbered(texts: list[str]) -> tuple[list[str], list[int]]:
    """List the distinct areas as first spelt, and each text's index among them."""
    areas: list[str] = []
    by_folded: dict[str, int] = {}
    by_text = dict.fromkeys(texts, 0)
    for text in by_text:
        by_text[text] = by_folded.setdefault(fold(text), len(areas))
        if by_text[text] == len(areas):
            areas.append(text)
    return areas, [by_text[text] for text in texts]


def _require_one_spelling(
    file: PublicFile, name: str, areas: list[str], numbers: list[int]
) -> None:
    """Refuse 06 beside 6, which is most likely one area that has lost its zero on some lines."""
    by_digits: dict[str, int] = {}
    for number, area in enumerate(areas):
        if area.isdigit() and (first := by_digits.setdefault(area.lstrip("0"), number)) != number:
            line = file.lines[numbers.index(first)]
            cause = f'{name} "{area}" is written "{areas[first]}" on line {line}. Write both alike'
            raise file.fault(numbers.index(number), cause)


def without_parents(by: list[str], keys: GeographyKeys | None) -> list[str]:
    """Leave out each level that holds another of these, since an area implies its parents."""
    hierarchies = [] if keys is None else hierarchies_of(keys)
    above = {
        name
        for levels in hierarchies
        for at, fine in enumerate(levels)
        if fine in by
        for name in levels[:at]
    }
    return [name for name in by if name not in above]


def _parents(
    file: PublicFile,
    areas: dict[str, list[str]],
    numbers: dict[str, list[int]],
    coarse: str,
    fine: str,
) -> list[int]:
    parents: list[int] = []
    for row, (child, parent) in enumerate(zip(numbers[fine], numbers[coarse], strict=True)):
        if child == len(parents):
            parents.append(parent)
        elif parents[child] != parent:
            first = file.lines[numbers[fine].index(child)]
            raise file.fault(
                row,
                f'{fine} "{areas[fine][child]}" is in {coarse} "{areas[coarse][parent]}", but line '
                f'{first} puts it in "{areas[coarse][parents[child]]}". List the levels largest '
                "first, and give each area a code that no other has",
            )
    return parents


def with_area_columns(keys: SpecKeys) -> SpecKeys:
    """Declare a column for each level, ahead of the spec's own."""
    geography = keys.geography
    if geography is None:
        return keys
    smallest = hierarchies_of(geography)[0][-1]
    columns = {}
    for name in level_names(geography):
        if name in keys.columns:
            raise SpecError(f'[geography] declares "{name}". Remove it from [columns].')
        if not 0 < len(geography.areas.get(name, ())) <= limits.LEVELS:
            raise SpecError(f'[geography] must have from 1 to {limits.LEVELS:,} areas in "{name}".')
        origin = geography.origin if name == smallest else None
        declared = {"values": geography.areas[name], "entity": geography.entity, "origin": origin}
        columns[name] = ColumnKeys().model_copy(update=declared)
    release = keys.release
    if "objective" not in release.model_fields_set:
        release = release.model_copy(update={"objective": "levels"})
    return keys.model_copy(update={"columns": columns | keys.columns, "release": release})


def area_nestings(keys: GeographyKeys | None) -> list[Nesting]:
    """Build the map from each level of area to the one above it."""
    if keys is None:
        return []
    names = level_names(keys)
    nestings: dict[str, Nesting] = {}
    for coarse, fine in _links(keys):
        if coarse in nestings:  # an earlier hierarchy has already placed it
            continue
        parents = keys.parents.get(coarse, [])
        is_whole = len(parents) == len(keys.areas[fine])
        if not is_whole or set(parents) != set(range(len(keys.areas[coarse]))):
            raise SpecError(
                f'[geography] has `parents` of "{coarse}" that do not fit its `areas`. Remove both '
                "keys, so that the file is read again."
            )
        nestings[coarse] = Nesting(names.index(fine), names.index(coarse), tuple(parents))
    return list(nestings.values())
