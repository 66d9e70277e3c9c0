"""The examples in the docstrings of public names run, and print what they show.

An example may use `hushtab`, `np` and `pd` without importing them. It runs in an empty folder.
A method's example goes on from that of its class.
"""

import doctest
import inspect
import re

import numpy as np
import pandas as pd
import pytest
from interface import public_members

import hushtab

NEEDS_TORCH = {"hushtab.audit.text_scorer"}


def docstrings_of(module):
    """Yield the docstring of each public name, and of each method of a public class."""
    finder = doctest.DocTestFinder()
    for name in module.__all__:
        if callable(value := getattr(module, name)):
            yield from finder.find(value, f"{module.__name__}.{name}", globs={})


EXAMPLES = {
    docstring.name: docstring
    for module in (hushtab, hushtab.audit)
    for docstring in docstrings_of(module)
    if docstring.examples
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.torch] * (n in NEEDS_TORCH)) for n in EXAMPLES]
)
def test_an_example_prints_what_it_shows(name, tmp_path, monkeypatch, seeded_noise):
    monkeypatch.chdir(tmp_path)
    names = {"hushtab": hushtab, "np": np, "pd": pd}
    runner = doctest.DocTestRunner(False, False, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    for docstring in filter(None, [EXAMPLES.get(name.rpartition(".")[0]), EXAMPLES[name]]):
        docstring.globs = names
        result = runner.run(docstring, out=report.append, clear_globs=False)
        assert not result.failed, "".join(report)
    if "session" in names:
        names["session"].close()


def test_every_audit_has_an_example():
    assert {f"hushtab.audit.{name}" for name in hushtab.audit.__all__} <= set(EXAMPLES)


def test_every_public_name_has_an_example_and_gives_its_arguments():
    for name, value in public_members(hushtab):
        is_exception = inspect.isclass(value) and issubclass(value, Exception)
        if is_exception or inspect.ismodule(value):
            continue
        assert name in EXAMPLES
        if inspect.isroutine(value) or value is hushtab.Session:
            arguments = {a for a in inspect.signature(value).parameters if a[0] != "_"} - {"self"}
            assert arguments <= set(re.findall(r"^ +\*?(\w+): ", value.__doc__, re.M)), name
