"""A module as a list of steps: its top-level statements, each with the names that it binds, changes and reads."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import CodeType

from .sources import Source

Chain = tuple[str, ...]  # a name and the attributes taken from it: ("settings", "WIDTH")
DefinitionNode = ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
ImportNode = ast.Import | ast.ImportFrom
AssignmentNode = ast.Assign | ast.AnnAssign | ast.AugAssign

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_MUTATORS = frozenset({"add", "append", "extend", "insert", "merge_from_dict", "pop", "setdefault", "update"})


@dataclass(frozen=True)
class Link:
    """One name that an import binds. `import a.b` binds `a`, but its module is still "a.b"."""

    name: str
    module: str  # with its leading dots
    attribute: str = ""
    binds_top: bool = False

    @property
    def bound_module(self) -> str:
        return self.name if self.binds_top else self.module


@dataclass(eq=False)
class Step:
    node: ast.stmt
    module: Module
    parent: Step | None = None
    blocks: list[list[Step]] = field(default_factory=list)  # if: then, else. try: body, else, finally, handlers
    binds: list[str] = field(default_factory=list)
    changes: set[str] = field(default_factory=set)  # names whose objects it alters
    reads: set[Chain] = field(default_factory=set)
    links: list[Link] = field(default_factory=list)  # its imports, also those inside its functions
    code: CodeType | None = None  # compiled when first run

    def ancestors(self) -> Iterator[Step]:
        if self.parent:
            yield self.parent
            yield from self.parent.ancestors()


@dataclass(eq=False)
class Module:
    source: Source
    primary: bool
    steps: list[Step] = field(default_factory=list)
    siblings: dict[str, Module] = field(default_factory=dict)  # the learner's modules, by the name it imports them by
    children: dict[str, Module] = field(default_factory=dict)  # of a package

    def __post_init__(self) -> None:
        self.steps = [_step(node, self, None) for node in self.source.tree.body]

    @cached_property
    def all_steps(self) -> list[Step]:
        return list(flatten(self.steps))

    @cached_property
    def imports(self) -> dict[str, Link]:
        return {link.name: link for step in self.all_steps if isinstance(step.node, ImportNode) for link in step.links}

    @property
    def folder(self) -> Path | None:
        """Where its submodules are, if it is a package."""
        path = self.source.path
        return path.parent if path.name == "__init__.py" else path if path.is_dir() else None

    def full_name(self, node: ast.AST) -> str:
        """The dotted name of an expression with import aliases undone: F.relu gives torch.nn.functional.relu."""
        root, *rest = chain_of(node) or ("",)
        link = self.imports.get(root)
        return ".".join(filter(None, [*((link.bound_module, link.attribute) if link else (root,)), *rest]))


def flatten(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for block in step.blocks:
            yield from flatten(block)


def is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__name__ == '__main__'" in ast.unparse(node.test)


def chain_of(node: ast.AST) -> Chain:
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.append(node.attr)
        node = node.value
    return (node.id, *reversed(attributes)) if isinstance(node, ast.Name) else ()


def _step(node: ast.stmt, module: Module, parent: Step | None) -> Step:
    step = Step(node, module, parent)
    blocks: list[list[ast.stmt]] = []
    if isinstance(node, ast.If):
        blocks, step.reads = [node.body, node.orelse], _scan(node.test).reads
    elif isinstance(node, ast.Try):
        blocks = [node.body, node.orelse, node.finalbody, *(handler.body for handler in node.handlers)]
    elif isinstance(node, ast.With):
        blocks, step.binds = [node.body], [name for item in node.items for name in _scan(item).binds]
    elif not (isinstance(node, ast.AnnAssign) and node.value is None):
        scope = _scan(node)
        step.binds, step.reads, step.links = list(scope.binds), scope.reads, scope.links
        step.changes = _changed_by(node)
    step.blocks = [[_step(child, module, step) for child in block] for block in blocks]
    return step


def _changed_by(node: ast.stmt) -> set[str]:
    if isinstance(node, DefinitionNode):  # @add_to_class(Model), @registry.register
        calls = [item for item in node.decorator_list if isinstance(item, ast.Call)]
        return {_root(part) for part in [*node.decorator_list, *(arg for call in calls for arg in call.args)]}
    changed = set()
    for part in ast.walk(node):
        if isinstance(part, ast.Attribute | ast.Subscript) and isinstance(part.ctx, ast.Store):
            changed.add(_root(part))
        elif isinstance(part, ast.Expr) and isinstance(part.value, ast.Call):
            function, method = part.value.func, getattr(part.value.func, "attr", "")
            if chain_of(function) == ("setattr",) and part.value.args:
                changed.add(_root(part.value.args[0]))
            elif method in _MUTATORS or method.endswith("_"):
                changed.add(_root(function))
    return changed


def _root(node: ast.expr) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


@dataclass
class _Scope:
    """The names that some code binds in its own scope, and those that it looks up."""

    binds: dict[str, None] = field(default_factory=dict)
    reads: set[Chain] = field(default_factory=set)
    declared: set[str] = field(default_factory=set)
    links: list[Link] = field(default_factory=list)

    def visit(self, node: ast.AST) -> None:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            self.binds[node.id] = None
        elif chain := chain_of(node):
            self.reads.add(chain)
        elif isinstance(node, (*_FUNCTIONS, *_COMPREHENSIONS, ast.ClassDef)):
            self._visit_scope(node)
        elif isinstance(node, ImportNode):
            self.links += (links := links_of(node))
            self.binds |= {link.name: None for link in links}
        elif isinstance(node, ast.Global):
            self.declared.update(node.names)
        else:
            if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                self.reads.add((node.target.id,))
            for child in ast.iter_child_nodes(node):
                self.visit(child)

    def _visit_scope(self, node: ast.AST) -> None:
        inner, local = _Scope(), set()
        outside: list[ast.AST] = list(getattr(node, "decorator_list", []))
        if isinstance(node, _FUNCTIONS):
            outside.append(node.args)
            local = {part.arg for part in ast.iter_child_nodes(node.args) if isinstance(part, ast.arg)}
        elif isinstance(node, _COMPREHENSIONS):
            self.visit(node.generators[0].iter)
        for child in ast.iter_child_nodes(node):
            (self if child in outside else inner).visit(child)
        if not isinstance(node, ast.ClassDef):  # a class body can read the global that it then hides
            local |= inner.binds.keys() - inner.declared
        if isinstance(node, DefinitionNode):
            self.binds[node.name] = None
        self.reads |= {chain for chain in inner.reads if chain[0] not in local}
        self.links += inner.links


def _scan(node: ast.AST) -> _Scope:
    scope = _Scope()
    scope.visit(node)
    return scope


def links_of(node: ImportNode) -> list[Link]:
    if isinstance(node, ast.Import):
        return [Link(a.asname or a.name.partition(".")[0], a.name, binds_top=not a.asname) for a in node.names]
    return [
        Link(alias.asname or alias.name, "." * node.level + (node.module or ""), alias.name) for alias in node.names
    ]
