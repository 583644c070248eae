"""Cuts a skeleton from a solution: at its markers, or else at the bodies of its questions."""

from __future__ import annotations

import ast
import copy
import json
import re
from collections.abc import Collection
from importlib.util import decode_source
from pathlib import Path

from headcheck.grading.errors import AssignmentError
from headcheck.grading.questions.drafts import Draft, Node, methods, words

_MARKER = re.compile(r"(?i)(\s*)#+\s*(BEGIN|END)\s+(SOLUTION|HIDDEN TESTS)\b")


def has_markers(draft: Draft) -> bool:
    return any(map(_MARKER.match, draft.sources[0].text.split("\n")))


def at_markers(solution: Path) -> bytes:
    """A notebook also loses its outputs, which would show the answers."""
    if solution.suffix.lower() != ".ipynb":
        return _cut(decode_source(solution.read_bytes()), solution.name).encode()
    notebook = json.loads(solution.read_bytes())
    if "cells" not in notebook:
        raise AssignmentError(f"{solution.name} is in an old format. Open it in Jupyter, and save it again.")
    notebook.get("metadata", {}).pop("widgets", None)
    for number, cell in enumerate(notebook["cells"], 1):
        is_code = cell["cell_type"] == "code"
        cell["source"] = _cut("".join(cell["source"]), f"{solution.name}, cell {number}", is_code).splitlines(True)
        cell.update({"outputs": [], "execution_count": None} if is_code else {})
    return json.dumps(notebook, indent=1, ensure_ascii=False).encode()


def _cut(text: str, where: str, is_code: bool = True) -> str:
    kept: list[str] = []
    opened = 0
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        marker = _MARKER.match(line)
        if marker and (marker[2].upper() == "BEGIN") == bool(opened):
            raise AssignmentError(f"{where}, line {number}: this marker has no partner. Each BEGIN needs one END.")
        if marker and not opened and marker[3].upper() == "SOLUTION":
            kept += _stub(marker[1], kept) if is_code else ["YOUR ANSWER HERE"]
        kept += [] if marker or opened else [line]
        opened = opened if not marker else 0 if opened else number
    if opened:
        raise AssignmentError(f"{where}, line {opened}: this BEGIN has no END. Add ### END SOLUTION below it.")
    return "\n".join(kept)


def _stub(indent: str, above: list[str]) -> list[str]:
    """Outside a function, a `raise` would stop the whole file."""
    heads = (re.match(r"(\s*)(def|class)\b", line) for line in reversed(above))
    holder = next((head[2] for head in heads if head and len(head[1]) < len(indent)), "")
    statement = ["raise NotImplementedError()"] if holder == "def" else ["pass"] if indent else []
    return [indent + line for line in ("# YOUR CODE HERE", *statement)]


def of_stubs(draft: Draft, asked: Collection[str]) -> bytes:
    """The imports, the constants and the configs, and the questions' signatures with their docstrings."""

    def stub(node: ast.FunctionDef) -> ast.FunctionDef:
        node = copy.copy(node)
        node.body = [*node.body[: ast.get_docstring(node) is not None], *ast.parse("raise NotImplementedError").body]
        return node

    blocks = []
    for node in draft.sources[0].tree.body:
        own = (
            [method for method in methods(node) if f"{node.name}.{method.name}" in asked]
            if isinstance(node, Node)
            else []
        )
        if isinstance(node, ast.ClassDef) and own:
            node = copy.copy(node)
            node.body = [*(item for item in node.body if not isinstance(item, ast.FunctionDef)), *map(stub, own)]
        elif isinstance(node, ast.FunctionDef) and node.name in asked:
            node = stub(node)
        elif not _gives_nothing_away(node):
            continue
        blocks.append(f"\n\n{ast.unparse(node)}\n" if isinstance(node, Node) else ast.unparse(node))
    return ("\n".join(blocks).replace("\n\n\n\n", "\n\n\n").strip() + "\n").encode()


def _gives_nothing_away(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        return "Module" not in words(node) and all(method.name.endswith("init__") for method in methods(node))
    is_constant = isinstance(node, ast.Assign) and not any(isinstance(part, ast.Call) for part in ast.walk(node))
    return is_constant or isinstance(node, ast.Import | ast.ImportFrom)
