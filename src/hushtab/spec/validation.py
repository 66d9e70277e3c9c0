"""Checking a document against the schema, with a message that says how to mend the first fault."""

import datetime
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from hushtab.errors import SpecError, suggestion
from hushtab.spec.schema import FORMAT_VERSION, SECTIONS, SpecKeys, SurveyKeys

_EXAMPLES: dict[object, str] = {
    "privacy": "[privacy] with epsilon = 1.0 and delta = 1e-9",
    "columns": '[columns] with a line such as sex = { values = ["Female", "Male"] }',
    "entities": "[entities] with a line such as visits = { max_rows = 8 }",
    "measures": "[measures] with a line such as income = { min = 0, max = 500000 }",
    "survey": '[survey] with weight = "field" and max_weight = 2500',
    "geography": '[geography] with file = "areas.csv" and levels = ["county", "tract"]',
    "invariants": "[[invariants]] with by = [] and count = 1000",
    "models": '[[models]] with formula = "income ~ age + sex"',
    "about": '[about] with title = "Admissions by ward"',
    "policy": "[policy] with max_epsilon = 2",
    "tables": '[[tables]] with by = ["sex", "age"] or all = 2',
}
# A hint at a table's `weight` would give unweighted figures with no warning.
_SURVEY_WORDS = {"weights", "weighted", "weight", "survey_weight", "survey_weights"}


def plain(value: Any, depth: int = 0) -> Any:
    """Copy nested input into the types that JSON can hold."""
    if depth > 8:
        raise SpecError("its values are nested too deeply to be a spec.")
    if isinstance(value, Mapping):
        return {str(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [item if type(item) in (str, int) else plain(item, depth + 1) for item in value]
    if isinstance(value, datetime.date):
        return value.isoformat()
    return plain(value.tolist(), depth + 1) if hasattr(value, "tolist") else value


def validated(document: Any) -> SpecKeys:
    """Check a document's keys and their types, and explain the first fault."""
    version = document.get("format_version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise SpecError(
            f"its format_version is {version}, and this hushtab reads up to {FORMAT_VERSION}. "
            "Upgrade hushtab."
        )
    try:
        return SpecKeys.model_validate(document)
    except ValidationError as invalid:
        # A misspelt key also shows as a missing one; the misspelling is the cause.
        first = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
        raise SpecError(_explain(first)) from None


def _explain(error: Mapping[str, Any]) -> str:
    path = error["loc"]
    if error["type"] == "extra_forbidden":
        section = "flags" if path[:-1] == ("release", "flags") else path[0]
        keys = SECTIONS[section] if len(path) > 1 else SpecKeys
        known = [field.alias or name for name, field in keys.model_fields.items()]
        hint = suggestion(path[-1], known) or f" The keys are: {', '.join(known)}."
        if path[-1].casefold() in _SURVEY_WORDS and keys is not SurveyKeys:
            hint = f" For survey weights, write {_EXAMPLES['survey']}."
        return f'{_place(path[:-1])} has an unknown key "{path[-1]}".{hint}'
    if error["type"] == "missing" and len(path) == 1:
        return f"it has no {path[0]}. Add {_EXAMPLES[path[0]]}."
    if error["type"] == "missing":
        return f"{_place(path[:-1])} needs {path[-1]}."
    if error["type"] in ("model_type", "dict_type", "list_type") and len(path) <= 2:
        example = _EXAMPLES.get(path[0]) if path else "a mapping of sections"
        if example:
            return f"{_place(path)} has the wrong form. Write {example}."
    reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"{_place(path)} is {repr(error['input'])[:60]}, but {reason}."


def _place(path: tuple[Any, ...]) -> str:
    if not path:
        return "the spec"
    nouns = {"columns": "column", "measures": "measure", "entities": "entity"}
    if len(path) > 1 and path[0] in nouns:
        section = f'{nouns[path[0]]} "{path[1]}"'
        rest = path[2:]
    elif len(path) > 1 and isinstance(path[1], int):
        entries = {"tables": "table", "queries": "query", "invariants": "invariant"}
        entries["models"] = "model"
        noun = entries.get(path[0], f"[[{path[0]}]] rule")
        section = f"{noun} {path[1] + 1}"
        rest = path[2:]
    else:
        section = f"[{path[0]}]"
        rest = path[1:]
    return f"{rest[0]} in {section}" if rest else section
