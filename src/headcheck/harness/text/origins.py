"""Follows a number back through the text, to the sizes, literals and named settings that it is made of."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Mapping
from functools import cache
from numbers import Real
from typing import Any

from ...forms import Setting
from ...tracing import Call, Op, Spot
from . import names
from .syntax import Function, nodes, word

SIZES = {"width", "heads", "kv_heads", "head_size", "hidden", "context", "batch", "vocabulary", "dropout", "eps"}
MEASURES = {"shape", "size", "len", "dtype", "device", "ndim", "numel", "embedding_dim", "in_features", "out_features"}
SCALES = ".*(scal|temp|factor|denom|sqrt|norm).*"
NOWHERE: Any = object()


class Origins:
    def __init__(self, trees: Mapping[str, ast.Module]) -> None:
        self.trees = trees
        self._parents: dict[ast.AST, ast.AST] = {}
        self._files: dict[ast.AST, str] = {}
        self._given: dict[str, list[tuple[ast.AST, ast.expr]]] = {}  # by name, each place that gives it a value
        self._known: dict[tuple[Any, ...], list[Setting]] = {}

    def settings(self, op: Op, factors: bool = False) -> list[Setting]:
        """Those behind the numbers on an operation's line or, with `factors`, behind what it multiplies by."""
        key = (op.spot, factors, type(op.call.owner).__name__)
        if op.spot is None or op.spot[0] not in self.trees:
            return []
        if key not in self._known:
            self._index()
            statement = _statement_at(self.trees[op.spot[0]], op.spot[1])
            roots = [] if statement is None else list(_multipliers(statement)) if factors else _parts_of(statement)
            seeds = [node for root in roots for node in _named(root) if _may_be_a_number(node, op.call, factors)]
            seen: set[ast.AST] = set()
            found = (setting for seed in seeds for setting in self._behind(seed, op.call, seen))
            self._known[key] = list(dict.fromkeys(found))
        return self._known[key]

    def factor_set_at(self, op: Op) -> Spot | None:
        """The line that works out what an operation multiplies by, where that is not the operation's own."""
        statement = _statement_at(self.trees[op.spot[0]], op.spot[1]) if op.spot and op.spot[0] in self.trees else None
        if statement is None or any(takes_a_root(node) for part in _parts_of(statement) for node in nodes(part)):
            return None
        self._index()
        named = (node for root in _multipliers(statement) for node in _named(root))
        waiting = [n for n in named if _may_be_a_number(n, op.call, True) or names.matches(SCALES, word(n))]
        for node in (node for node in waiting if not _is_a_size(node)):
            for place, value in self._places(node):
                if isinstance(value, ast.Name | ast.Attribute) and not _is_a_size(value):  # it is only handed on
                    waiting += [value] * (value not in waiting)
                elif _literal(value) is not None and (
                    names.matches(SCALES, word(node)) or any(map(takes_a_root, nodes(value)))
                ):
                    return self._files[self._around(place, ast.Module)], value.lineno  # type: ignore[index]
        return None

    def _index(self) -> None:
        if self._files:
            return
        for file, tree in self.trees.items():
            self._files[tree] = file
            self._parents.update((child, node) for node in nodes(tree) for child in ast.iter_child_nodes(node))
        every = [node for tree in self.trees.values() for node in nodes(tree)]
        makers = {node.name: node for node in every if isinstance(node, Function)}
        makers |= {c.name: f for c in every if isinstance(c, ast.ClassDef) for f in c.body if word(f) == "__init__"}  # type: ignore[misc]
        for node in every:
            for name, value in _bindings(node, makers):
                self._given.setdefault(name, []).append((node, value))

    def _around(self, node: ast.AST, kind: Any) -> ast.AST | None:
        while node in self._parents and not isinstance(node, kind):
            node = self._parents[node]
        return node if isinstance(node, kind) else None

    def _behind(self, node: ast.expr, call: Call, seen: set[ast.AST]) -> Iterator[Setting]:
        name = word(node)
        if node in seen or _is_a_size(node):
            return
        seen.add(node)
        places = [(place, value) for place, value in self._places(node) if value is not node]
        computed = [value for _, value in places if _literal(value) is NOWHERE]
        for value in computed:
            for inner in _named(value):
                yield from self._behind(inner, call, seen)
        literals = [(place, _literal(value)) for place, value in places if _literal(value) is not NOWHERE]
        held = _held(name, call) if isinstance(node, ast.Attribute | ast.Subscript) else NOWHERE
        if held is None:  # other configs may set it, and the running one does not
            return
        if not places and (_is_number(held) or (held is NOWHERE and not isinstance(node, ast.Name))):
            yield Setting(name, float(held) if _is_number(held) else None)
        for place, value in literals:
            configured = self._is_configured(place)
            if _is_number(value) and (configured or not _is_a_root(value)):
                file = self._files[self._around(place, ast.Module)]  # type: ignore[index]
                number = held if _is_number(held) and not computed else value
                yield Setting(name, float(number), configured, (file, getattr(place, "lineno", 0)))

    def _places(self, node: ast.expr) -> list[tuple[ast.AST, ast.expr]]:
        """Where a name gets its value: in the nearest function, class or file that gives it one."""
        given = self._given.get(word(node), [])
        function, owner = self._around(node, Function), self._around(node, ast.ClassDef)
        if isinstance(node, ast.Name):
            local = [(p, v) for p, v in given if self._around(p, Function) is function and _assigns(p, ast.Name)]
            taken = function is not None and any(word(arg) == node.id for arg in nodes(function.args))  # type: ignore[attr-defined]
            passed = [(p, v) for p, v in given if isinstance(p, ast.Call) or p is function] * taken
            top = [(p, v) for p, v in given if isinstance(self._parents.get(p), ast.Module)]
            return [*local, *passed] if local or taken else top
        if isinstance(node, ast.Attribute) and word(node.value) == "self":
            own = [(p, v) for p, v in given if not _assigns(p, ast.Name) or isinstance(self._parents[p], ast.ClassDef)]
            own = [
                (p, v)
                for p, v in own
                if not isinstance(p, ast.Dict) and (not isinstance(p, ast.Call | Function) or _stores(p, node.attr))
            ]
            return [(p, v) for p, v in own if self._around(p, ast.ClassDef) is owner] or own
        return [(p, v) for p, v in given if self._is_configured(p) or isinstance(p, ast.Call)]

    def _is_configured(self, place: ast.AST) -> bool:
        """In a dict, or in a class that computes nothing."""
        owner = self._around(place, ast.ClassDef)
        return isinstance(place, ast.Dict) or (owner is not None and all(word(n) != "forward" for n in owner.body))  # type: ignore[attr-defined]


def takes_a_root(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
        return _literal(node.right) not in (1, -1)
    return isinstance(node, ast.Call) and word(node) in ("sqrt", "rsqrt")


def _is_a_size(node: ast.expr) -> bool:
    return word(node) in MEASURES or names.setting_role(word(node), short=True) in SIZES


def _statement_at(tree: ast.Module, line: int) -> ast.stmt | None:
    holding = [n for n in nodes(tree) if isinstance(n, ast.stmt) and n.lineno <= line <= (n.end_lineno or 0)]
    return holding[-1] if holding else None


def _parts_of(statement: ast.stmt) -> list[ast.expr]:
    return [child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr)]


def _multipliers(statement: ast.stmt) -> Iterator[ast.expr]:
    for node in (node for part in _parts_of(statement) for node in nodes(part)):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div | ast.FloorDiv):
            yield from (node.left, node.right)
        elif isinstance(node, ast.Call) and word(node).rstrip("_") in ("mul", "div", "multiply", "divide"):
            yield from node.args
        elif isinstance(node, ast.keyword) and (node.arg == "alpha" or "scal" in (node.arg or "")):
            yield node.value
    if isinstance(statement, ast.AugAssign):
        yield statement.value


def _named(node: ast.AST) -> Iterator[ast.expr]:
    """The variables, attributes and entries that an expression's value is made of. Conditions only choose."""
    if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and word(node):
        yield node
    elif isinstance(node, ast.Call) and word(node) in ("get", "getattr"):
        key = next((arg for arg in node.args if isinstance(getattr(arg, "value", 0), str)), None)
        yield from [_field(str(key.value))] if isinstance(key, ast.Constant) else []
    elif isinstance(node, ast.Call) and word(node) not in MEASURES:
        receiver = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        receiver = [value for value in receiver if word(value) not in ("math", "torch", "np", "F", "self")]
        for part in (*receiver, *node.args, *(k.value for k in node.keywords if k.arg not in MEASURES)):
            yield from _named(part)
    elif not isinstance(node, ast.Call):
        for child in ast.iter_child_nodes(node):
            yield from () if child is getattr(node, "test", None) else _named(child)


@cache
def _field(name: str) -> ast.expr:
    """`config.name`, which `config.get("name")` stands for."""
    return ast.Attribute(ast.Name("config"), name)


def _may_be_a_number(node: ast.expr, call: Call, only_numbers: bool) -> bool:
    """Going by what it held on this run. A stored mask is followed too, unless `only_numbers`."""
    held = _evaluated(node, call)
    if held is NOWHERE:
        return (
            isinstance(node, ast.Name)
            and call.code is not None
            and node.id not in call.code.co_varnames + call.code.co_cellvars
        )
    is_stored = hasattr(held, "shape") and not isinstance(node, ast.Name) and not getattr(held, "requires_grad", False)
    return _is_number(held) or (is_stored and (not only_numbers or math.prod(held.shape) == 1))


def _evaluated(node: ast.AST, call: Call) -> Any:
    if isinstance(node, ast.Name):
        return call.owner if node.id == "self" else {**call.arguments, **call.numbers}.get(node.id, NOWHERE)
    holder = _evaluated(node.value, call) if isinstance(node, ast.Attribute | ast.Subscript) else NOWHERE
    if isinstance(holder, Mapping) and word(node) in holder:
        return holder[word(node)]
    return getattr(holder, word(node), NOWHERE) if holder is not NOWHERE and word(node) else NOWHERE


def _held(name: str, call: Call) -> Any:
    """A config's field, as the nearest running object holds it."""
    for owner in (outer.owner for outer in call.outwards()):
        own = getattr(owner, "__dict__", {})
        configs = [holder for holder in own.values() if not hasattr(holder, "forward")]
        for fields in (*(c if isinstance(c, Mapping) else getattr(c, "__dict__", {}) for c in configs), own):
            if name in fields:
                return fields[name]
    return NOWHERE


def _bindings(node: ast.AST, makers: Mapping[str, Function]) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value is not None:
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            several = isinstance(target, ast.Tuple)
            values = node.value.elts if several and isinstance(node.value, ast.Tuple) else None
            for at, one in enumerate(target.elts if isinstance(target, ast.Tuple) else [target]):
                yield word(one), values[at] if values and at < len(values) else node.value
    elif isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        yield from ((str(key.value), value) for key, value in pairs if isinstance(key, ast.Constant))
    elif isinstance(node, Function):
        taken = node.args.args
        yield from zip(map(word, taken[len(taken) - len(node.args.defaults) :]), node.args.defaults, strict=True)
        returns = (inner.value for inner in nodes(node) if isinstance(inner, ast.Return) and inner.value)
        yield from ((node.name, value) for value in returns if node.decorator_list)
    elif isinstance(node, ast.Call):
        yield from ((keyword.arg, keyword.value) for keyword in node.keywords if keyword.arg)
        if word(node) == "register_buffer" and len(node.args) > 1:
            yield str(getattr(node.args[0], "value", "")), node.args[1]
        elif maker := makers.get(word(node)):
            yield from zip((arg.arg for arg in maker.args.args if arg.arg != "self"), node.args, strict=False)


def _assigns(place: ast.AST, kind: type) -> bool:
    targets = getattr(place, "targets", None) or [getattr(place, "target", None)]
    return any(isinstance(one, kind) for target in targets for one in getattr(target, "elts", [target]))


def _stores(place: ast.AST, name: str) -> bool:
    return word(place) in ("register_buffer", name)


def _literal(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return NOWHERE


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _is_a_root(value: float) -> bool:
    """A number such as 8 or 0.125 in the middle of the code is the root of a size, typed in."""
    squares = (value**2, value**-2) if value else ()
    return any(square > 15 and math.isclose(square, round(square), rel_tol=1e-6) for square in squares)
