"""The source stays in a shape that a newcomer can find their way in."""

import ast
import graphlib
from collections import Counter

import grimp
from helpers import ROOT

FILES = sorted((ROOT / "src/hushtab").rglob("*.py"))


def test_there_is_no_import_circle():
    graph = grimp.build_graph("hushtab", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(FILES)


def test_no_folder_is_crowded():
    modules = Counter(file.parent for file in FILES if file.stem != "__init__")
    assert {folder: count for folder, count in modules.items() if count > 14} == {}


def test_every_public_class_and_function_has_a_docstring():
    bare = [
        f"{file.name}: {node.name}"
        for file in FILES
        for node in ast.parse(file.read_text(encoding="utf-8")).body
        if isinstance(node, ast.ClassDef | ast.FunctionDef)
        and not node.name.startswith("_")
        and not ast.get_docstring(node)
    ]
    assert bare == []
