"""Finds the line to show: where a step is written, where a layer is made, and where a number stands."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from torch import nn

from ..harness.text import names
from ..harness.text.origins import SIZES
from ..harness.text.syntax import nodes, word
from ..harness.weights import Weight, follow
from ..results import Place, source_key
from ..tracing import Op, Spot
from .side import Side


@dataclass(frozen=True)
class Line:
    place: Place
    code: str


def at(side: Side, spot: Spot | None) -> Line | None:
    if spot is None or spot[0] not in side.program.trees:
        return None
    place = side.program.place(*spot)
    text = _split(side.program.sources.get(source_key(place), ""))
    return Line(place, "".join(text[place.line - 1 : place.line]).strip())


@lru_cache(maxsize=32)
def _split(text: str) -> list[str]:
    return text.split("\n")


def step(side: Side, ops: Iterable[Op | None]) -> Line | None:
    """The line of the first of these steps that has one."""
    return next(filter(None, (at(side, op.spot) for op in ops if op)), None)


def call(side: Side, ops: list[Op], around: Iterable[Op]) -> Line | None:
    """The line that sets these steps off: that of the outermost call which holds none of the steps `around`."""
    if not ops:
        return None
    others, spot = list(around), ops[-1].spot
    for outer in ops[-1].call.outwards():
        if any(map(outer.holds, others)) or outer.spot is None:
            break
        spot = outer.spot
    return at(side, spot)


def made(side: Side, weight: Weight) -> Line | None:
    """The line of a constructor that makes the layer which holds a weight."""
    root = side.unit.instance.owner
    for depth in reversed(range(len(weight.path))):
        try:
            owner = follow(root, weight.path[:depth])
        except KeyError:  # a weight that is passed in
            return None
        keys = [key for key in weight.path[depth:] if isinstance(key, str) and not key.isdecimal()]
        if depth and _is_linear(owner):
            continue  # a linear layer of the code's own says less than the line that makes one
        for file, kind in _classes(side, owner):
            for key in keys[1::-1]:
                for node in nodes(kind):
                    stored = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr == key
                    direct = stored and key == keys[0] and word(node.value) == "self"  # type: ignore[attr-defined]
                    if direct or (isinstance(node, ast.keyword) and node.arg == key and key not in ("weight", "bias")):
                        return at(side, (file, node.lineno))  # type: ignore[attr-defined]
    return None


def _is_linear(owner: object) -> bool:
    return isinstance(owner, nn.Module) and sorted(weight.ndim for weight in owner.parameters()) in ([2], [1, 2])


def _classes(side: Side, owner: object) -> Iterator[tuple[str, ast.ClassDef]]:
    for kind in type(owner).__mro__:
        for file, tree in side.program.trees.items() if not kind.__module__.startswith("torch.") else ():
            yield from ((file, n) for n in tree.body if isinstance(n, ast.ClassDef) and n.name == kind.__name__)


def mention(side: Side, pattern: str, ops: Iterable[Op] = (), anywhere: bool = False) -> Line | None:
    """A line that matches: one of these steps', or else one in a class that runs them, or else any."""
    ops = list(ops)
    spots = [op.spot for op in ops if op.spot]
    owners = [op.call.owner for op in ops[:1] if op.call.owner is not None]
    homes: list[tuple[str, ast.AST]] = [found for owner in owners for found in _classes(side, owner)]
    wanted = re.compile(pattern, re.IGNORECASE)

    def candidates() -> Iterator[Spot]:
        yield from dict.fromkeys(spots)
        for file, home in homes + list(side.program.trees.items()) * anywhere:
            code = {node.lineno for node in nodes(home) if isinstance(node, ast.Call | ast.Compare | ast.Assign)}
            yield from ((file, line) for line in sorted(code))

    found = filter(None, (at(side, spot) for spot in candidates()))
    return next((line for line in found if line.code[:1] != "@" and wanted.search(line.code.partition("#")[0])), None)


def holding(side: Side, number: float, role: str, ops: Iterable[Op] = (), near: Line | None = None) -> Line | None:
    """The line on which a number is written: beside its use, or under a name that suits its role."""
    for name, text, entry in _entries(side):
        if text[0].isdecimal() and _suits(name, role) and math.isclose(float(text), number, rel_tol=5e-3):
            return entry
    ops = list(ops)
    own = {line.place for line in (near, *(at(side, op.spot) for op in ops)) if line}
    written = [
        (file, node.lineno, name, is_default)
        for file, tree in side.program.trees.items()
        for node, name, is_default in _literals(tree)
        if math.isclose(node.value, number, rel_tol=5e-3)  # type: ignore[arg-type]
    ]
    origins, ranked = side.unit.subject.recipe.outline.origins, []
    behind = {found.spot for op in ops for found in origins.settings(op)} if written and not side.config else set()
    for file, count, name, is_default in written:
        line, named = at(side, (file, count)), _suits(name, role) or (file, count) in behind
        if line and (line.place in own or named or (role in ("base", "eps") and not name and not side.config)):
            ranked.append(((line.place not in own, not named, is_default), line))
    return min(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _suits(name: str, role: str) -> bool:
    also = {"base": ".*(theta|base).*", "cap": ".*cap.*", "scale": ".*(scal|mult).*"}
    return names.setting_role(name) == role or names.matches(also.get(role, role), name)


def _literals(tree: ast.Module) -> Iterator[tuple[ast.Constant, str, bool]]:
    """Each number, the name that it is given, and whether it is only a function's default."""
    given: dict[ast.AST | None, tuple[str, bool]] = {}
    for node in nodes(tree):
        if isinstance(node, ast.Assign | ast.AnnAssign):
            given[node.value] = word(node.targets[0] if isinstance(node, ast.Assign) else node.target), False
        elif isinstance(node, ast.keyword):
            given[node.value] = node.arg or "", False
        elif isinstance(node, ast.Dict):
            given |= {v: (str(getattr(k, "value", "")), False) for k, v in zip(node.keys, node.values, strict=True)}
        elif isinstance(node, ast.arguments):
            pairs = [*zip(node.args[::-1], node.defaults[::-1], strict=False)]
            given |= {v: (a.arg, True) for a, v in (*pairs, *zip(node.kwonlyargs, node.kw_defaults, strict=True))}
        elif isinstance(node, ast.Constant) and type(node.value) in (int, float):
            yield node, *given.get(node, ("", False))


def _entries(side: Side) -> Iterator[tuple[str, str, Line]]:
    """The plain fields of its config.json: name, value and line."""
    text = side.config.read_text(encoding="utf-8-sig") if side.config else ""
    for count, line in enumerate(text.split("\n"), 1):
        for name, written in re.findall(r'"(\w+)"\s*:\s*([\w.+-]+)', line):
            yield name, written, Line(Place("config.json", count), f'"{name}": {written}')


def in_config(side: Side, field: str) -> Line | None:
    return next((line for name, _, line in _entries(side) if name == field), None)


def attributes(line: Line | None) -> list[str]:
    """The attributes of `self` that a line multiplies or divides by, other than sizes."""
    found = re.findall(r"(?:[*/]=?|scale=)\s*self\.(\w+)\b(?![.(\[])", line.code) if line else []
    return [name for name in found if names.setting_role(name) not in SIZES]
