"""Writes api.md from the docstrings of the package's public names:  python docs/write_api.py"""

import ast
import dataclasses
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import abg_fast

PAGE = Path(__file__).with_name("api.md")


def page() -> str:
    names = sorted((name for name in dir(abg_fast) if name[0] != "_"), key=str.lower)
    blocks = [
        "# API reference",
        "What `import abg_fast` gives. `python docs/write_api.py` writes this page from the docstrings.",
        ", ".join(f"[{name}](#{name.lower()})" for name in names),
    ]
    for name in names:
        blocks += [f"## {name}", *_describe(getattr(abg_fast, name))]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _describe(thing: type) -> Iterator[str]:
    node = _parsed(thing)
    methods = {item.name: item for item in node.body if isinstance(item, ast.FunctionDef)}
    if isinstance(node, ast.FunctionDef):
        yield _signature(thing, node.name, node)
    elif "__init__" in methods:
        yield _signature(thing, node.name, methods["__init__"])
    yield _prose(node)
    if isinstance(node, ast.FunctionDef):
        return
    if dataclasses.is_dataclass(thing) or issubclass(thing, tuple):
        ours = [base for base in reversed(thing.__mro__) if base.__module__.startswith("abg_fast.")]
        rows = {name: row for base in ours for name, row in _fields(base)}
        yield "\n".join(["| Field | Type | Default | |", "|---|---|---|---|", *rows.values()])
    for name, method in methods.items():
        if not name.startswith("_") and ast.get_docstring(method):
            is_property = isinstance(inspect.getattr_static(thing, name), property)
            yield f"### {node.name}.{name}"
            yield "" if is_property else _signature(thing, name, method)
            yield _prose(method)


def _source(thing: type) -> str:
    return textwrap.dedent(inspect.getsource(thing))


def _parsed(thing: type) -> ast.ClassDef | ast.FunctionDef:
    return ast.parse(_source(thing)).body[0]


def _signature(thing: type, name: str, function: ast.FunctionDef) -> str:
    """As the source has it, less `self`."""
    text = "\n".join(_source(thing).splitlines()[function.lineno - 1 :])
    text = textwrap.dedent(re.split(r":$", text, maxsplit=1, flags=re.MULTILINE)[0])
    text = re.sub(r"\b(self|cls)\b,?\s*", "", text.removeprefix(f"def {function.name}"), count=1)
    return f"```text\n{name}{text.removesuffix(' -> None')}\n```"


def _prose(node: ast.ClassDef | ast.FunctionDef) -> str:
    """A docstring as Markdown, with each entry under "Args:" and the like as an item of a list."""
    text = re.sub(r"\n {8,}", " ", ast.get_docstring(node) or "")
    text = re.sub(r"^    ([*\w, ]+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return re.sub(r"^(\w+):\n *", r"\1:\n\n", text, flags=re.MULTILINE)


def _fields(kind: type) -> Iterator[tuple[str, str]]:
    """Table rows. A field is described by the string after it, or else by the comment beside it."""
    lines = _source(kind).splitlines()
    for item, after in itertools.pairwise([*_parsed(kind).body, None]):
        if isinstance(item, ast.AnnAssign):
            name, note = item.target.id, lines[item.end_lineno - 1].partition("  # ")[2]
            if isinstance(after, ast.Expr):
                note = " ".join(after.value.value.split())
            default = repr(getattr(kind, name)) if item.value and hasattr(kind, name) else ""
            cells = [f"`{text}`" if text else "" for text in (name, ast.unparse(item.annotation), default)]
            yield name, "| " + " | ".join(cell.replace("|", r"\|") for cell in (*cells, note)) + " |"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
