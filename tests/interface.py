"""The interface that docs/reference.md documents, as lines of text. Run this file to print them."""

import inspect
import re
from pathlib import Path

import typer

import hushtab
from hushtab.cli.main import app

REFERENCE = (Path(__file__).parents[1] / "docs/reference.md").read_text(encoding="utf-8")


def commands(group=None, prefix=""):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        yield prefix + name, command
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix}{name} ")


def _spelt(name, value):
    """Its name, and then a line for each argument: how it can be passed, and its default."""
    yield name
    if (
        inspect.isfunction(value)
        or inspect.ismethod(value)
        or (inspect.isclass(value) and value.__name__ in _CONSTRUCTED)
    ):
        for place, parameter in enumerate(inspect.signature(value).parameters.values()):
            if not parameter.name.startswith("_") and parameter.name != "self":
                how = "keyword" if parameter.kind == parameter.KEYWORD_ONLY else place
                default = (
                    "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
                )
                yield f"{name}({how}: {parameter.name}{default})"


_CONSTRUCTED = {"Canaries", "Risk", "Session"}


def public_members(module):
    """Yield the full name and value of each public name, and of each public member of a class."""
    for name in module.__all__:
        value = getattr(module, name)
        yield f"{module.__name__}.{name}", value
        for member in vars(value) if inspect.isclass(value) else ():
            if not member.startswith("_"):
                yield f"{module.__name__}.{name}.{member}", getattr(value, member)


def public_names():
    for module in (hushtab, hushtab.audit):
        for name, value in public_members(module):
            yield from _spelt(name, value)


def _documented_attributes():
    """Yield the documented attributes that a constructor sets, which the class does not list."""
    for name, value in (("Plan", hushtab.Plan), ("audit.Risk", hushtab.audit.Risk)):
        table = REFERENCE.split(f"\n\n| `{value.__name__}")[1].split("\n\n")[0]
        first_cells = " ".join(re.findall(r"^\| (.*?) \|", table, re.M))
        for attribute in re.findall(r"`\.(\w+)`", first_cells):
            if attribute in value.__init__.__code__.co_names and attribute not in vars(value):
                yield f"hushtab.{name}.{attribute}"


def _is_documented(word):
    return re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", REFERENCE)


def lines():
    """Yield what is pinned. A command's argument is pinned by its place, since no user names it."""
    yield from public_names()  # tests/test_docs.py checks that the reference has each of these
    yield from _documented_attributes()
    for name, command in commands():
        yield f"$ {name}"
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        yield from (f"$ {name} (argument {place})" for place in range(len(arguments)))
        flags = [flag for option in command.params for flag in option.opts + option.secondary_opts]
        yield from (f"$ {name} {flag}" for flag in flags if flag[0] == "-" and _is_documented(flag))


if __name__ == "__main__":
    print("\n".join(lines()))
