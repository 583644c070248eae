"""Loads a draft with some of its definitions taken from the solution, so that a fault in them costs nothing here."""

from __future__ import annotations

import ast
import inspect
import linecache
import secrets
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from headcheck.grading.questions.drafts import Draft, Node
from headcheck.grading.questions.taps import Taps
from headcheck.guard import guarded
from headcheck.loading import UNKNOWN, Program
from headcheck.loading.modules import Gathering
from headcheck.loading.sources import Source
from headcheck.loading.steps import Module

SECONDS = 10.0
_LENDER = f"headcheck.lent_{secrets.token_hex(6)}"  # a name that no submission can import


@dataclass
class Loaded:
    program: Program
    names: dict[str, Any]  # its globals
    taps: Taps
    modules: dict[str, dict[str, Any]] = field(default_factory=dict)  # the globals of each file, by its stem

    def owns(self, file: str) -> bool:
        return self.program.owns(file)


class _Prepared(Gathering):
    def __init__(self, path: Path, sources: list[Source]) -> None:
        super().__init__(path)
        self._sources = {source.path: source for source in sources}

    def read(self, path: Path) -> Source:
        return self._sources.get(path) or super().read(path)


def load(
    draft: Draft,
    taps: Taps,
    settings: Mapping[str, Any],
    lender: Loaded | None = None,
    lent: Collection[str] = (),
    needed: Collection[str] | None = None,
) -> Loaded:
    """`lent` are names and methods to take from `lender`. Definitions outside `needed` are left out."""
    whole = {name for name in lent if "." not in name}
    absent = set(lender.modules) - {source.path.stem for source in draft.sources} if lender else set()
    sources = [_spliced(source, whole, needed, absent) for source in draft.sources]
    gathering = _Prepared(draft.path, sources)
    for source in sources:
        gathering.add(source, primary=True)
        linecache.cache[str(source.path)] = (0, None, source.text.splitlines(True), str(source.path))
    modules = gathering.finish()

    def choose(name: str, value: object, derived: bool) -> object:
        return settings[name] if name in settings and (value is UNKNOWN or not derived) else value

    with lending(lender), guarded(SECONDS):
        program = Program(str(draft.path), modules, probes=False)
        scopes = dict(zip(modules, program.instantiate(choose).globals, strict=True))
    by_file = {module.source.path: module for module in modules}
    names = {name: value for scope in scopes.values() for name, value in scope.items()}
    for name, (source, node) in draft.homes.items():
        owner, scope = name.partition(".")[0], scopes[by_file[source.path]]
        if owner in scope and owner not in whole:
            names[owner] = scope[owner]
            _tap(taps, scope[owner], name, node, by_file[source.path])
    for owner in {name.partition(".")[0] for name in lent if "." in name} if lender else ():
        if lender and isinstance(names.get(owner), type) and owner not in whole:
            _graft(names[owner], lender.names[owner], [n.partition(".")[2] for n in lent if n.startswith(f"{owner}.")])
    return Loaded(program, names, taps, {module.source.path.stem: scope for module, scope in scopes.items()})


def in_full(draft: Draft, solution: Draft, lender: Loaded, lent: Collection[str], needed: Collection[str]) -> Program:
    """The same with the solution's text beside it, which the laws read to tell what a class is. Use it `lending`."""
    whole = {name for name in lent if "." not in name}
    absent = set(lender.modules) - {source.path.stem for source in draft.sources}
    gathering = _Prepared(draft.path, sources := [_spliced(source, whole, needed, absent) for source in draft.sources])
    for source in sources:
        gathering.add(source, primary=True)
    modules = gathering.finish()
    text = _spliced(solution.sources[0], set(), solution.reach(whole & set(needed)), set(lender.modules))
    theirs = Module(replace(text, path=text.path.with_name(f"{_LENDER}.py"), name=_LENDER), primary=False)
    for module in modules:
        module.siblings[_LENDER] = theirs
    return Program(str(draft.path), [*modules, theirs], probes=False)


@contextmanager
def lending(lender: Loaded | None) -> Iterator[None]:
    """While it is in force, spliced code can import what it was lent."""
    scopes = (
        {_LENDER: lender.names, **{f"{_LENDER}_{s}": names for s, names in lender.modules.items()}} if lender else {}
    )
    for name, scope in scopes.items():
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name]).update({key: value for key, value in scope.items() if not key.startswith("__")})
    try:
        yield
    finally:
        for name in scopes:
            del sys.modules[name]


def _spliced(source: Source, lent: set[str], needed: Collection[str] | None, absent: set[str]) -> Source:
    """`absent` are the instructor's own modules that were not handed in again."""

    def changed(node: ast.stmt) -> list[ast.stmt]:
        if isinstance(node, Node):
            unused = needed is not None and node.name not in needed and not node.decorator_list
            return [] if unused or node.name in lent else [node]
        if isinstance(node, ast.ImportFrom) and node.module in absent:
            return [ast.copy_location(ast.ImportFrom(f"{_LENDER}_{node.module}", node.names, 0), node)]
        if isinstance(node, ast.Import) and any(alias.name in absent for alias in node.names):
            aliases = [
                ast.alias(f"{_LENDER}_{a.name}", a.asname or a.name) if a.name in absent else a for a in node.names
            ]
            return [ast.copy_location(ast.Import(aliases), node)]
        return [node]

    body = [new for node in source.tree.body for new in changed(node)]
    wanted = sorted(name for name in lent if needed is None or name in needed)
    loan = ast.parse(f"from {_LENDER} import {', '.join(wanted)}").body if wanted else []
    return replace(source, tree=ast.Module([*loan, *body], []), problems=[], broken={})


def _tap(taps: Taps, owner: Any, name: str, node: Node, module: Module) -> None:
    member = vars(owner).get(name.partition(".")[2]) if "." in name and isinstance(owner, type) else owner
    function = inspect.unwrap(getattr(member, "__func__", None) or getattr(member, "fget", member))  # type: ignore[arg-type]
    if isinstance(function, FunctionType) and isinstance(node, ast.FunctionDef):
        code = function.__code__
        if (code.co_filename, code.co_name) == (str(module.source.path), node.name):
            taps.fit(function, node, name, module)


def _graft(own: Any, theirs: type, methods: list[str]) -> None:
    """With the solution's constructor, an attribute that only the student's own would set is still found."""
    own_init, own_getattr = own.__init__, getattr(own, "__getattr__", None)

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        spare = object.__new__(own)
        with suppress(Exception):
            own_init(spare, *args, **kwargs)
        vars(self).update(vars(theirs(*args, **kwargs)), _spare=lambda: spare)

    def __getattr__(self: Any, name: str) -> Any:
        try:
            return own_getattr(self, name) if own_getattr else object.__getattribute__(self, name)
        except AttributeError:
            if "_spare" not in vars(self):
                raise
            return getattr(self._spare(), name)

    for name in methods:
        setattr(own, name, __init__ if name == "__init__" else vars(theirs)[name])
    if "__init__" in methods:
        own.__getattr__ = __getattr__
