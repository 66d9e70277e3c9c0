"""DDI codebooks, as IPUMS and data archives give them: public descriptions of a file's columns."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from hushtab.errors import DataError

_MOST_MISSING_CODES = 100  # a wider range is too long to list in a draft


@dataclass(frozen=True)
class CodebookVariable:
    """One column. In a fixed-width file it has a `place`, and maybe implied `decimals`.

    `missing` has the codes that the codebook marks as no answer, as it writes them.
    """

    name: str
    place: range | None = None
    decimals: int = 0
    labels: dict[str, str] = field(default_factory=dict)
    is_amount: bool = False
    missing: tuple[str, ...] = ()


def variables_in(path: Path) -> list[CodebookVariable]:
    """Read a DDI Codebook file."""
    try:
        root = ElementTree.parse(path).getroot()
        variables = [_variable(element) for element in root.iterfind(".//{*}dataDscr/{*}var")]
    except OSError as error:
        raise DataError(f"Cannot read the codebook {path}: {error.strerror}.") from None
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise DataError(f"{path} is not a DDI codebook ({error}). Give its .xml file.") from None
    if any(element.get("type") == "hierarchical" for element in root.iterfind(".//{*}fileStrc")):
        raise DataError(
            f"{path} describes a hierarchical file, which mixes households and people. Ask for a "
            "rectangular extract."
        )
    if not variables:
        raise DataError(f"{path} describes no variables. Give a DDI Codebook (.xml) file.")
    return variables


def _variable(element: ElementTree.Element) -> CodebookVariable:
    labels = {
        code.strip(): " ".join(category.findtext("{*}labl", "").split())
        for category in element.iterfind("{*}catgry")
        if (code := category.findtext("{*}catValu"))
    }
    name = element.get("name") or element.attrib["ID"]
    decimals = int(element.get("dcml") or 0)
    if not 0 <= decimals <= 30:
        raise ValueError(f"{name} has {decimals} decimals")
    is_amount = element.get("intrvl") == "contin"
    return CodebookVariable(name, _place(element), decimals, labels, is_amount, _missing(element))


def _missing(element: ElementTree.Element) -> tuple[str, ...]:
    marked = element.iterfind("{*}catgry[@missing='Y']")
    codes = [category.findtext("{*}catValu", "") for category in marked]
    codes += [item.get("VALUE", "") for item in element.iterfind("{*}invalrng/{*}item")]
    for span in element.iterfind("{*}invalrng/{*}range"):
        low, high = span.get("min", ""), span.get("max", "")
        if all(re.fullmatch("-?[0-9]+", end) for end in (low, high)):
            whole = range(int(low), int(high) + 1)
            codes += map(str, whole) if whole.stop - whole.start <= _MOST_MISSING_CODES else []
    return tuple(dict.fromkeys(code.strip() for code in codes if code.strip()))


def _place(element: ElementTree.Element) -> range | None:
    location = element.find("{*}location[@StartPos]")
    if location is None:
        return None
    start = int(location.attrib["StartPos"]) - 1
    end = int(location.get("EndPos") or start + int(location.attrib["width"]))
    if not 0 <= start < end < 2**31:
        raise ValueError(f"a variable runs from position {start + 1} to {end}")
    return range(start, end)
