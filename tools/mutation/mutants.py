"""Makes the mutants of reference/ with cosmic-ray's operators. Annotations are left alone."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code
from cosmic_ray.operators.provider import OperatorProvider

Position = tuple[int, int]


@dataclass(frozen=True)
class Mutant:
    file: str  # from the top of reference/
    definition: str
    change: str  # the changed line, as it now reads
    text: str  # the whole file

    @property
    def name(self) -> str:
        """It holds no line number, so it outlasts edits elsewhere in the file."""
        return f"{self.definition}: {self.change}"


def mutants_of(folder: Path, file: str) -> list[Mutant]:
    text = (folder / file).read_text(encoding="utf-8")
    lines, found = text.splitlines(keepends=True), {}
    for node in ast.parse(text).body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            before, source, after = map("".join, _cut(lines, node.lineno - 1, node.end_lineno))
            for mutated in _variants(source):
                found[before + mutated + after] = node.name, _change(source, mutated)
    return [Mutant(file, name, change, text) for text, (name, change) in found.items()]


def _cut(lines: list[str], start: int, stop: int | None) -> tuple[list[str], list[str], list[str]]:
    return lines[:start], lines[start:stop], lines[stop:]


def _variants(source: str) -> Iterator[str]:
    provider, nodes, annotations = OperatorProvider(), list(ast_nodes(get_ast(source))), _annotations(source)
    names = [name for name in provider if not provider[name].arguments()]  # the others need a variable's name
    for operator in (provider[name]() for name in names):
        starts = [start for node in nodes for start, _ in operator.mutation_positions(node)]
        for occurrence, start in enumerate(starts):
            if not any(first <= start < last for first, last in annotations):
                yield mutate_code(source, operator, occurrence)


def _annotations(source: str) -> list[tuple[Position, Position]]:
    found = [getattr(node, field, None) for node in ast.walk(ast.parse(source)) for field in ("annotation", "returns")]
    return [((node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)) for node in found if node]


def _change(source: str, mutated: str) -> str:
    """Both are written out afresh, which drops comments and puts each statement on one line."""
    old, new = (ast.unparse(ast.parse(text)).splitlines() for text in (source, mutated))
    was, now = next((was, now) for was, now in zip(old, new, strict=False) if was != now)
    return now.strip() if len(old) == len(new) else f"without {was.strip()}"
