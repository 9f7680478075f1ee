"""The package's layout, its examples and its reference page."""

import ast
import graphlib
import re
import runpy
from collections import Counter
from importlib.util import resolve_name
from unittest.mock import patch

import pytest
from support import ROOT

from abg_fast.model.methods import METHODS

PACKAGE = ROOT / "abg_fast"
# A part imports from those after it, and not from those before or beside it. Other files come last.
ORDER = [
    {"__main__"},
    {"cli", "estimator"},
    {"report"},
    {"training"},
    {"model", "data"},
    {"domains", "graph"},
]
ORDER += [{"edges"}, {"kernels"}]


def modules():
    """Every file by its dotted name, but the package's own list of public names."""
    found = {path.relative_to(PACKAGE): path for path in PACKAGE.rglob("*.py")}
    found |= {path.relative_to(ROOT): path for path in (ROOT / "kernels").glob("*.py")}
    named = {
        ".".join(key.with_suffix("").parts).removesuffix(".__init__"): path for key, path in found.items()
    }
    return {name: path for name, path in named.items() if name != "__init__"}


def imports():
    """What each module imports of the others, wherever it does: in functions and for types too."""
    known, found = modules(), {}
    for module, path in known.items():
        found[module] = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                home = resolve_name(
                    "." * node.level + (node.module or ""), f"abg_fast.{module}".rpartition(".")[0]
                )
                names = [f"{home}.{alias.name}" for alias in node.names]
            else:
                continue
            for name in (name.removeprefix("abg_fast.") for name in names if name.startswith("abg_fast.")):
                found[module] |= {name if name in known else name.rpartition(".")[0]} & known.keys()
    return found


def level(part):
    return next((index for index, parts in enumerate(ORDER) if part in parts), len(ORDER))


def test_imports_run_one_way():
    wrong = []
    for module, imported in imports().items():
        for other in imported:
            ours, theirs = module.split(".")[0], other.split(".")[0]
            if ours != theirs and level(theirs) <= level(ours) and level(theirs) < len(ORDER):
                wrong.append(f"{module} imports {other}")
    assert not wrong


def test_no_imports_make_a_circle():
    graph = imports()
    assert "model.losses" in graph["model.abg"]
    graphlib.TopologicalSorter(graph).prepare()


def test_no_two_files_share_a_name_or_differ_by_ing():
    stems = [path.stem for path in modules().values() if path.stem != "__init__"]
    roots = Counter(re.sub(r"(.)\1$", r"\1", re.sub(r"(ing|e)$", "", stem)) for stem in stems)
    assert not [root for root, count in roots.items() if count > 1]


@patch.dict(METHODS)
@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_an_example_is_short_and_learns(path, capsys):
    if "onnxruntime" in (text := path.read_text()):
        pytest.importorskip("onnxruntime")
    assert len(text.splitlines()) < 40
    runpy.run_path(str(path), run_name="__main__")
    assert int(re.findall(r"(\d+)%", capsys.readouterr().out)[-1]) >= 90


def test_the_api_reference_is_current():
    pytest.importorskip("sklearn")
    script = runpy.run_path(str(ROOT / "docs/write_api.py"))
    current = script["PAGE"].read_text(encoding="utf-8") == script["page"]()
    assert current, "docs/api.md is behind the docstrings: run  python docs/write_api.py"
