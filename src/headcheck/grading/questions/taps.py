"""Sees the value of every expression in some functions, and can put another value in its place.

It works on the text and not on the operations, so PyTorch, NumPy and plain numbers are all the same to it.
"""

from __future__ import annotations

import ast
import pickle
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch

from headcheck.grading.questions.likeness import Digest, digest, snapshot
from headcheck.loading.devices import Portable
from headcheck.loading.steps import Module

MOST_TURNS = 12  # of one expression in a loop
_WORK = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript)
_IN_PLACE = "in place"
_MEASURES = (int, torch.Size, torch.dtype, torch.device, np.dtype)  # these owe nothing to the numbers in an array
_LEFT_ALONE = (ast.JoinedStr, ast.ClassDef, ast.arguments, ast.pattern, ast.Raise, ast.Assert)

Turn = tuple[int, int]  # a site, and how often it was reached before


@dataclass(frozen=True)
class Site:
    owner: str  # "GPT.forward"
    file: str
    line: int
    statement: str  # the code of the statement that holds it
    works: bool  # False for a mere name
    operation: str  # "Add", or the name of what it calls
    inner: tuple[int, ...]  # the sites of its operands


@dataclass(eq=False)
class Event:
    turn: Turn
    numbers: np.ndarray
    digest: Digest
    parents: list[Event]
    is_tensor: bool
    alone: bool  # it is the expression's whole value, and not one of a tuple
    in_place: bool  # it is an array that was seen before, so any new numbers were written into it


@dataclass
class Tape:
    owners: Collection[str]
    forced: dict[Turn, Event] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    turns: Counter[int] = field(default_factory=Counter)
    swaps: dict[int, tuple[object, Event]] = field(
        default_factory=dict
    )  # arrays that are forced wherever they are read
    failed: Turn | None = None  # the innermost statement that raised
    latest: dict[int, list[Event]] = field(default_factory=dict)  # by site
    makers: dict[int, tuple[object, Event]] = field(default_factory=dict)  # by the id of the value, which is kept


class Taps:
    def __init__(self) -> None:
        self.sites: list[Site] = []
        self._on_call: Callable[[object], None] | None = None
        self._tape: Tape | None = None
        self._codes: dict[ast.FunctionDef, CodeType] = {}

    def fit(self, function: FunctionType, node: ast.FunctionDef, owner: str, module: Module) -> None:
        """Give a loaded function the tapped form of its code."""
        if node not in self._codes:
            tree = ast.fix_missing_locations(Portable(module).visit(pickle.loads(pickle.dumps(node))))
            tree.body = _Tapper(self.sites, owner, str(module.source.path), tree).block(tree.body)
            tree.decorator_list = []
            holder = ast.parse(f"class {owner.partition('.')[0]}: pass" if "." in owner else "")
            getattr(next(iter(holder.body), holder), "body")[:] = [tree]  # noqa: B009
            code = compile(ast.fix_missing_locations(holder), str(module.source.path), "exec", dont_inherit=True)
            for name in owner.split("."):
                code = next(item for item in code.co_consts if getattr(item, "co_name", "") == name)
            self._codes[node] = code
        if self._codes[node].co_freevars == function.__code__.co_freevars:
            function.__code__ = self._codes[node]
            function.__globals__["__taps__"] = self

    @contextmanager
    def recording(self, tape: Tape | None, on_call: Callable[[object], None]) -> Iterator[None]:
        """`on_call` is shown all that the code calls."""
        self._tape, self._on_call = tape, on_call
        try:
            yield
        finally:
            self._tape = self._on_call = None

    def callee(self, function: object) -> object:
        if self._on_call:
            self._on_call(function)
        return function

    def see(self, site: int, value: Any) -> Any:
        tape = self._tape
        if tape is None or self.sites[site].owner not in tape.owners:
            return value
        turn = site, tape.turns[site]
        tape.turns[site] += 1
        if turn in tape.forced and (tape.forced[turn].in_place or self.sites[site].operation == _IN_PLACE):
            tape.swaps[id(value)] = value, tape.forced[turn]
        if turn in tape.forced or id(value) in tape.swaps:
            value = _like(tape.forced.get(turn) or tape.swaps[id(value)][1], value)
        parents = [event for inner in self.sites[site].inner for event in tape.latest.get(inner, ())]
        events = []
        several = isinstance(value, tuple | list)
        for item in (value[:8] if several else [value]) if turn[1] < MOST_TURNS else []:
            if (numbers := snapshot(item)) is not None:
                made = [tape.makers[id(item)][1]] if id(item) in tape.makers else []
                is_tensor, in_place = isinstance(item, torch.Tensor), bool(made) and not self.sites[site].works
                events.append(Event(turn, numbers, digest(numbers), parents + made, is_tensor, not several, in_place))
                tape.makers[id(item)] = item, events[-1]
        tape.events += events
        tape.latest[site] = [] if isinstance(value, _MEASURES) else events or parents[:8]
        return value

    def catches(self, site: int) -> type[Exception] | tuple[()]:
        """For the `except` round a statement: it goes on only if a value is forced on it."""
        tape = self._tape
        if tape is None or self.sites[site].owner not in tape.owners:
            return ()
        turn = site, tape.turns[site]
        if turn in tape.forced:
            return Exception
        tape.failed = tape.failed or turn
        return ()


def _like(event: Event, old: Any) -> Any:
    """The event's numbers, as the kind of value that stood here."""
    numbers = event.numbers.copy()
    if getattr(snapshot(old), "size", None) == numbers.size:
        numbers = numbers.reshape(tuple(getattr(old, "shape", ())))
    if isinstance(old, torch.Tensor) or (old is None and event.is_tensor):
        return torch.from_numpy(numbers).to(getattr(old, "dtype", None))
    return numbers if numbers.ndim else numbers.item()


class _Tapper:
    def __init__(self, sites: list[Site], owner: str, file: str, function: ast.FunctionDef) -> None:
        self._sites, self._owner, self._file = sites, owner, file
        names = {part.id for part in ast.walk(function) if isinstance(part, ast.Name) and type(part.ctx) is ast.Store}
        self._variables = (names | {part.arg for part in ast.walk(function) if isinstance(part, ast.arg)}) - {"self"}
        self._statement = ""

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return [new for node in body for new in self._tapped(node)]

    def _tapped(self, node: ast.stmt) -> list[ast.stmt]:
        if isinstance(node, _LEFT_ALONE):
            return [node]
        self._statement = ast.unparse(node).partition("\n")[0]
        first = len(self._sites)
        inner = self._inside(node)
        target = getattr(node, "target", None) or next(iter(getattr(node, "targets", [])), None)
        if isinstance(node, ast.AugAssign) or isinstance(target, ast.Subscript):  # a change in place
            while isinstance(target, ast.Subscript):
                target = target.value
            name = getattr(target, "id", None) or getattr(next(iter(getattr(target, "args", [])[1:]), None), "id", "")
            if name in self._variables:
                return [node, ast.copy_location(ast.Expr(self._see(node, ast.Name(name, ast.Load()), inner)), node)]
        elif isinstance(node, ast.Assign | ast.Return) and len(self._sites) > first:
            return [self._rescuable(node, len(self._sites) - 1)] if self._is_tap(node.value) else [node]
        return [node]

    def _rescuable(self, node: ast.Assign | ast.Return, site: int) -> ast.stmt:
        value = _ask("see", ast.Constant(site), ast.Constant(None))
        instead = ast.Return(value) if isinstance(node, ast.Return) else ast.Assign(node.targets, value)
        handler = ast.ExceptHandler(_ask("catches", ast.Constant(site)), None, [instead])
        return ast.copy_location(ast.Try([node], [handler], [], []), node)

    def _is_tap(self, node: ast.expr | None) -> bool:
        return isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "see"

    def _inside(self, node: ast.AST) -> list[int]:
        """Tap what a node holds. Gives the outermost sites in it."""
        found: list[int] = []

        def visit(child: Any, called: bool = False) -> Any:
            if not isinstance(child, ast.AST) or isinstance(child, _LEFT_ALONE):
                return child
            inner = self._inside(child)
            is_read = isinstance(getattr(child, "ctx", ast.Load()), ast.Load)
            is_named = isinstance(child, ast.Attribute) or getattr(child, "id", None) in self._variables
            if called or not is_read or not (is_named or isinstance(child, _WORK)):
                found.extend(inner)
                return ast.copy_location(_ask("callee", child), child) if called else child
            inner = [] if getattr(child, "attr", "") in ("grad", "shape") else inner  # not made from its numbers
            tapped = self._see(child, child, inner, not is_named)  # type: ignore[arg-type]
            found.append(len(self._sites) - 1)
            return tapped

        for name, value in ast.iter_fields(node):
            if isinstance(value, list) and value and isinstance(value[0], ast.stmt):
                setattr(node, name, self.block(value))
            elif isinstance(value, list):
                setattr(node, name, [visit(item) for item in value])
            elif name not in ("annotation", "returns"):
                setattr(node, name, visit(value, called=name == "func"))
        return found

    def _see(self, at: ast.stmt | ast.expr, value: ast.expr, inner: list[int], works: bool = True) -> ast.expr:
        function = at.func.args[0] if isinstance(at, ast.Call) and isinstance(at.func, ast.Call) else None
        called = getattr(function, "attr", None) or getattr(function, "id", "")
        operation = _IN_PLACE if isinstance(at, ast.stmt) else called or type(getattr(at, "op", at)).__name__
        self._sites.append(Site(self._owner, self._file, at.lineno, self._statement, works, operation, tuple(inner)))
        return ast.copy_location(_ask("see", ast.Constant(len(self._sites) - 1), value), at)


def _ask(method: str, *arguments: Any) -> ast.expr:
    return ast.Call(ast.Attribute(ast.Name("__taps__", ast.Load()), method, ast.Load()), list(arguments), [])
