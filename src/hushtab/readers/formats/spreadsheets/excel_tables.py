"""What an .xlsx file declares beside its cells: its tables, and the day that dates count from."""

import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from hushtab.errors import DataError

_BOOK = "xl/workbook.xml"
_RANGE = re.compile(r"([A-Z]{1,3})([0-9]{1,7}):([A-Z]{1,3})([0-9]{1,7})")


@dataclass(frozen=True)
class ExcelTable:
    """An Excel table's place, from 0. Records stop before row `totals`, and it before `end`."""

    header_row: int
    columns: range
    totals: int
    end: int


@dataclass(frozen=True)
class Declarations:
    """Each sheet's tables, by its name, and whether dates count from 1904."""

    tables: dict[str, list[ExcelTable]] = field(default_factory=dict)
    counts_from_1904: bool = False


def declarations_of(path: Path) -> Declarations:
    """Read an .xlsx or .xlsm file's tables and date system. Other workbooks have none."""
    if not zipfile.is_zipfile(path):
        return Declarations()
    try:
        with zipfile.ZipFile(path) as archive:
            return _declared(archive) if _BOOK in archive.namelist() else Declarations()
    except (zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError, ValueError) as error:
        raise DataError(f"{path} is a damaged workbook ({error}). Save it again.") from None


def _declared(archive: zipfile.ZipFile) -> Declarations:
    book = ElementTree.fromstring(archive.read(_BOOK))
    parts = _linked(archive, _BOOK, "worksheet")
    tables = {}
    for sheet in book.iterfind(".//{*}sheet"):
        link = next((value for key, value in sheet.items() if key.endswith("}id")), "")
        if link in parts:
            tables[sheet.get("name", "")] = list(_tables_of(archive, parts[link]))
    systems = [element.get("date1904") for element in book.iterfind("{*}workbookPr")]
    return Declarations(tables, "1" in systems or "true" in systems)


def _tables_of(archive: zipfile.ZipFile, sheet: str) -> Iterator[ExcelTable]:
    for part in _linked(archive, sheet, "table").values():
        table = ElementTree.fromstring(archive.read(part))
        if cells := _RANGE.fullmatch(table.get("ref", "").replace("$", "")):
            first, end = int(cells[2]) - 1, int(cells[4])
            header_row = first + int(table.get("headerRowCount", "1")) - 1
            columns = range(_number(cells[1]) - 1, _number(cells[3]))
            yield ExcelTable(header_row, columns, end - int(table.get("totalsRowCount", "0")), end)


def _linked(archive: zipfile.ZipFile, part: str, kind: str) -> dict[str, str]:
    """Map each link's id to its target, among one workbook part's links of this kind."""
    folder, name = posixpath.split(part)
    links = f"{folder}/_rels/{name}.rels"
    if links not in archive.namelist():
        return {}
    return {
        link.attrib["Id"]: posixpath.normpath(posixpath.join(folder, target)).lstrip("/")
        for link in ElementTree.fromstring(archive.read(links))
        if link.get("Type", "").endswith(f"/{kind}") and (target := link.get("Target"))
    }


def _number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**at for at, letter in enumerate(reversed(letters)))
