"""The examples in the docstrings of public names run, and print what they show.

An example may use `hushtab`, `np` and `pd` without importing them. It runs in an empty folder.
"""

import doctest

import numpy as np
import pandas as pd
import pytest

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
    EXAMPLES[name].globs = {"hushtab": hushtab, "np": np, "pd": pd}
    runner = doctest.DocTestRunner(False, False, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    result = runner.run(EXAMPLES[name], out=report.append)
    assert not result.failed, "".join(report)


def test_every_audit_has_an_example():
    names = {"hushtab.utility", *(f"hushtab.audit.{name}" for name in hushtab.audit.__all__)}
    assert names <= set(EXAMPLES)
