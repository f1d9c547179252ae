"""What the layer contract in pyproject.toml does not see."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp
import pytest

import manyarms

SOURCE = Path(manyarms.__file__).parent


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions, and those for type checking alone, count too."""
    graph = grimp.build_graph("manyarms", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    # The package's own file lists the public names for type checkers, and loads them on first use.
    imports["manyarms"] = set()
    TopologicalSorter(imports).prepare()
    imports["manyarms.errors"] = {"manyarms.bandit.loop"}
    with pytest.raises(CycleError):
        TopologicalSorter(imports).prepare()


def folders_that_read(attribute):
    return {
        path.relative_to(SOURCE).parts[0]
        for path in SOURCE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Attribute) and node.attr == attribute
    }


def test_only_the_bandit_reaches_into_its_engine():
    assert folders_that_read("engine") == {"bandit"}


def test_nothing_goes_by_the_module_of_a_function():
    assert folders_that_read("__module__") == set()
