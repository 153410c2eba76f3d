"""Prints the reference: signatures from the stubs and the source, and text from the docstrings."""

import ast
import html
import inspect
import pathlib
import re
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import strideview as sv

PACKAGE = pathlib.Path(sv.__file__).parent


def _definitions(path: pathlib.Path) -> dict[str, Any]:
    nodes = ast.parse(path.read_text("utf-8")).body
    return {it.name: it for it in nodes if isinstance(it, ast.FunctionDef | ast.ClassDef)}


STUBS = _definitions(PACKAGE / "_native.pyi")
SOURCE = {k: v for path in PACKAGE.glob("_*/*.py") for k, v in _definitions(path).items()}


def _members(node: ast.ClassDef) -> Iterator[ast.FunctionDef]:
    """The geometry that View shares with Layout is listed once."""
    if node.name == "View":
        yield from _members(STUBS["_Geometry"])
    yield from (it for it in node.body if isinstance(it, ast.FunctionDef))


def _signature(name: str, node: ast.FunctionDef, owner: str = "") -> str:
    """As a stub has it, with one parameter to a line if it is long."""
    returns = f" -> {ast.unparse(node.returns)}" if node.returns and name != owner else ""
    if any("property" in ast.unparse(it) for it in node.decorator_list):
        text = name + returns.replace(" ->", ":")
    else:
        listed = re.sub(r"^(self|cls)(, /)?(, )?", "", ast.unparse(node.args))
        # A comma between parameters is outside all brackets.
        each = re.split(r", (?![^\[\]]*\])", re.sub(r"(?<=[\w\]])=", " = ", listed))
        each = [it for it in each if not it.startswith("_")]
        text = f"{name}({', '.join(each)}){returns}"
        if len(text) > 80:
            text = f"{name}(\n" + "".join(f"    {it},\n" for it in each) + f"){returns}"
    text = re.sub(r"\b_(?=[A-Z])", "", text.replace("_Result", owner))
    return f"```python\n{text.replace('SupportsIndex', 'int')}\n```"


def _prose(item: Any) -> str:
    """A docstring is plain text, apart from its `code`."""
    parts = re.split(r"(`[^`]*`)", inspect.getdoc(item) or "")
    escaped = (re.sub(r"([*_\[\]])", r"\\\1", html.escape(it, False)) for it in parts)
    return "".join(
        it if it.startswith("`") else text for it, text in zip(parts, escaped, strict=True)
    )


def _class(name: str, item: type) -> Iterator[str]:
    node = STUBS.get(name) or SOURCE[name]
    members = {it.name: it for it in _members(node)}
    if name in STUBS and (maker := members.get("__init__") or members.get("__new__")):
        yield _signature(name, maker, name)
    yield _prose(item)
    fields = [ast.unparse(it) for it in node.body if isinstance(it, ast.AnnAssign)]
    if fields := [it for it in fields if not it.startswith("_")]:
        yield "```python\n" + "\n".join(fields) + "\n```"
    for own, member in members.items():
        if not own.startswith("_"):
            yield _signature(f"{name}.{own}", member, name)
            yield _prose(getattr(item, own))


def _sections() -> Iterator[str]:
    public = {name: getattr(sv, name) for name in sv.__all__ if not name.startswith("_")}
    classes = {name: it for name, it in public.items() if inspect.isclass(it)}
    errors = {name: it for name, it in classes.items() if issubclass(it, Exception)}
    yield "## Functions"
    for name in sorted(public.keys() - classes.keys()):
        item = public[name]
        node = STUBS.get(name) or ast.parse(inspect.getsource(item)).body[0]
        yield from (f"### {name}", _signature(name, node), _prose(item))  # type: ignore[arg-type]
    yield "## Classes"
    for name in sorted(classes.keys() - errors.keys()):
        yield from (f"### {name}", *_class(name, classes[name]))
    rows = (
        f"| `{name}` | `{it.__bases__[-1].__name__}` | {_prose(it)} |"
        for name, it in errors.items()
    )
    yield "## Error classes\n\n| Class | Also a | For |\n|---|---|---|\n" + "\n".join(rows)
    yield "## The command"
    for words in ([], ["ls"], ["convert"]):
        command = [sys.executable, "-m", "strideview", *words, "--help"]
        yield f"```text\n{subprocess.check_output(command, text=True)}```"


def markdown() -> str:
    return "\n\n".join(_sections())


if __name__ == "__main__":
    print(markdown())
