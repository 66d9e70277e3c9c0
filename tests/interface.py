"""The public interface as lines of text. Run this file to print them."""

import inspect

import typer

import hushtab
from hushtab.cli.main import app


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


def public_names():
    for module in (hushtab, hushtab.audit):
        for name in module.__all__:
            value = getattr(module, name)
            yield from _spelt(f"{module.__name__}.{name}", value)
            for member in vars(value) if inspect.isclass(value) else ():
                if not member.startswith("_"):
                    yield from _spelt(f"{module.__name__}.{name}.{member}", getattr(value, member))


def lines():
    yield from public_names()
    for name, command in commands():
        yield f"$ {name}"
        yield from (
            f"$ {name} {flag}"
            for option in command.params
            for flag in option.opts + option.secondary_opts
        )


if __name__ == "__main__":
    print("\n".join(lines()))
