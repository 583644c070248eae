"""Runs the slice, step by step. A step that fails or cannot be known affects only the names that it binds."""

from __future__ import annotations

import ast
import builtins
import sys
import traceback
from collections.abc import Callable, Container
from contextlib import nullcontext
from dataclasses import dataclass, field
from types import ModuleType

from headcheck.guard import Timeout, guarded

from . import imports
from .coverage import PROBE
from .devices import helpers
from .gate import TOO_LARGE, UNKNOWN, Work, imports_barred
from .lazy import Lazy, MissingImport
from .plan import Plan
from .problems import Problem
from .scope import Scope, is_empty
from .steps import AssignmentNode, DefinitionNode, ImportNode, Link, Module, Step, flatten, is_main_guard

Choose = Callable[[str, object, bool], object]


@dataclass
class Namespace:
    """The classes, functions and globals made by one run of the slice."""

    globals: list[dict[str, object]] = field(default_factory=list)  # one for each module
    objects: dict[str, object] = field(default_factory=dict)  # by Definition.key
    unknown: set[str] = field(default_factory=set)  # globals left unbound: a NameError for one is not the learner's

    def get(self, key: str) -> object | None:
        return self.objects.get(key)


def key_of(module: Module, name: str) -> str:
    return f"{module.source.name}:{name}"


def _unknown() -> None:
    raise Work("is not plain Python")


class Run:
    """`seconds` is set for the first run only: each step is then guarded, and running out of time is its problem."""

    def __init__(self, plan: Plan, kept: Container[Step], choose: Choose, seconds: float | None = None) -> None:
        self._plan, self._kept, self._choose, self._seconds = plan, kept, choose, seconds
        self.scopes: dict[Module, Scope] = {}
        self.errors: dict[Step, Problem] = {}
        self.left_out: dict[Step, str] = {}
        self._circular: list[tuple[Scope, Link]] = []
        for module in plan.modules:
            self._import(module)
        for scope, link in self._circular:
            self._bind_own(scope, link)

    def namespace(self) -> Namespace:
        scopes = [self.scopes[module] for module in self._plan.modules]
        objects = {key_of(s.module, name): value for s in scopes for name, (_, value) in s.defined.items()}
        return Namespace([scope.globals for scope in scopes], objects, {name for s in scopes for name in s.unknown})

    def _import(self, module: Module) -> ModuleType:
        if module in self.scopes:
            return self.scopes[module].object
        scope = self.scopes[module] = Scope(module, self._plan)
        own = {"__import__": imports.importer(module, self._import), "__value__": scope.value, "__unknown__": _unknown}
        own[PROBE] = self._plan.coverage.ran.add
        scope.globals["__builtins__"] = {**vars(builtins), **own, **helpers(), "exit": sys.exit, "quit": sys.exit}
        scope.fallback(lambda name: self._import(module.children[name]))
        scope.unknown.update(("get_ipython", "display"))
        set_later = self._plan.set_by_functions[module]
        self._give_up(scope, [name for name in set_later if all(name not in step.binds for step in module.all_steps)])
        sys.modules[name := scope.object.__name__] = scope.object  # dataclasses look for it while they are made
        try:
            self._block(scope, module.steps)
        finally:
            del sys.modules[name]
        self._give_up(scope, [name for name in set_later if scope.globals.get(name, UNKNOWN) is None])
        scope.finished = True
        return scope.object

    def _block(self, scope: Scope, steps: list[Step], tried: bool = False) -> bool:
        """Run the kept steps. In a `try`, stop at the first that fails, and say so."""
        return all(self._step(scope, step, tried) or not tried for step in steps if step in self._kept)

    def _step(self, scope: Scope, step: Step, tried: bool = False) -> bool:
        scope.step, scope.why = step, ""
        if step.blocks:
            self._compound(scope, step)
            return True
        if isinstance(step.node, DefinitionNode):
            scope.defined[step.node.name] = step, None
        problem = step.module.source.broken.get(step.node) or self._plan.endless.get(step)
        problem = problem or self._attempt(scope, step, lambda: self._simple(scope, step, tried))
        if problem and not tried:
            self.errors[step] = problem
            for name in step.binds:
                scope.fail(name, problem)
        return problem is None

    def _attempt(self, scope: Scope, step: Step, action: Callable[[], object]) -> Problem | None:
        try:
            with nullcontext() if self._seconds is None else guarded(self._seconds):
                action()
        except Timeout as error:
            if self._seconds is None:
                raise
            return self._plan.endless.setdefault(step, self._problem(step, error))
        except (Exception, SystemExit, Work) as error:
            if isinstance(error, NameError) and error.name in scope.failed:
                return scope.failed[error.name]
            if not scope.excuses(error):
                return self._problem(step, error)
            self.left_out[step] = scope.why
            self._give_up(scope, [*step.binds, *(name for name in step.changes if is_empty(scope.globals.get(name)))])
        return None

    def _simple(self, scope: Scope, step: Step, tried: bool) -> None:
        node = step.node
        if isinstance(node, ImportNode):
            for link in step.links:
                self._bind_link(scope, step, link, tried)
        elif isinstance(node, DefinitionNode):
            with imports_barred(step not in self._plan.vital):
                exec(self._plan.code(step), scope.globals)
            scope.bind(node.name, scope.globals[node.name])
            scope.defined[node.name] = step, scope.globals.get(node.name)
        elif isinstance(node, AssignmentNode | ast.For | ast.Expr):
            self._assign(scope, step)
        else:
            raise Work("is not a plain assignment")

    def _assign(self, scope: Scope, step: Step) -> None:
        before = {name: scope.globals[name] for name in step.binds if name in scope.globals}
        if isinstance(step.node, AssignmentNode):
            exec(self._plan.code(step), scope.globals)
        else:
            scope.gated(self._plan.code(step))
        derived = any(self._is_value(scope, chain[0]) for chain in step.reads)
        for name in step.binds:
            value = scope.globals.get(name, UNKNOWN)
            if value is UNKNOWN:
                self.left_out[step] = scope.why
                scope.bind(name, before.get(name, UNKNOWN))
                if scope.why == TOO_LARGE:  # it is no size, so none is offered for it
                    scope.oversized.add(name)
                else:
                    self._give_up(scope, [name])
            else:
                scope.bind(name, self._choose(name, value, derived))

    def _is_value(self, scope: Scope, name: str) -> bool:
        """Whether a name is data of the learner's: not a builtin, a class, a function or someone else's package."""
        link, value = scope.module.imports.get(name), scope.globals.get(name, UNKNOWN)
        if link and link.bound_module not in scope.module.siblings:
            return False
        return name in scope.unknown or (value is not UNKNOWN and not callable(value))

    def _give_up(self, scope: Scope, names: list[str]) -> None:
        """Offer names whose values cannot be known. A number or function that the name had before is kept."""
        for name in names:
            value, earlier = self._choose(name, UNKNOWN, True), scope.globals.get(name)
            stays = value is UNKNOWN and (isinstance(earlier, int | float) or callable(earlier))
            scope.bind(name, earlier if stays else value)

    def _compound(self, scope: Scope, step: Step) -> None:
        if isinstance(step.node, ast.Try):
            body, otherwise, final, *handlers = step.blocks
            went_well = self._block(scope, body, tried=bool(handlers))
            self._block(scope, otherwise if went_well else handlers[0])
            self._block(scope, final)
        elif isinstance(step.node, ast.With):
            self._give_up(scope, step.binds)
            self._block(scope, step.blocks[0])
        elif (test := self._test(scope, step)) is UNKNOWN:
            self._in_doubt(scope, step.blocks[0])
            self._block(scope, step.blocks[1])
        else:
            self._block(scope, step.blocks[0 if test else 1])

    def _test(self, scope: Scope, step: Step) -> object:
        if is_main_guard(step.node):
            return scope.module.primary
        results: list[object] = []

        def evaluate() -> None:
            value = eval(self._plan.code(step), scope.globals)
            results.append(value if value is UNKNOWN else bool(value))

        self._attempt(scope, step, evaluate)
        return results[0] if results else UNKNOWN

    def _in_doubt(self, scope: Scope, steps: list[Step]) -> None:
        """A branch that the script might take supplies the definitions that nothing else has, and changes nothing."""
        for step in flatten(steps):
            new = [name for name in step.binds if name not in scope.globals]
            if step in self._kept and new:
                if isinstance(step.node, DefinitionNode | ImportNode):
                    self._step(scope, step)
                else:
                    self._give_up(scope, new)

    def _bind_link(self, scope: Scope, step: Step, link: Link, tried: bool) -> None:
        if link.module in scope.module.siblings:
            self._bind_own(scope, link)
        elif link.name == "*":
            wanted = self._plan.unexplained(scope.module) - scope.globals.keys()
            scope.globals.update(imports.foreign_star(link, wanted))
        else:
            value = imports.foreign(link, self._plan.mentioned)
            if not (isinstance(value, Lazy) and link.name in scope.defined):  # such as a file that %%writefile makes
                scope.bind(link.name, value)
            if tried:
                imports.require(link)

    def _bind_own(self, scope: Scope, link: Link) -> None:
        module = scope.module.siblings[link.bound_module]
        found = self._import(module)
        other = self.scopes[module]
        if link.name == "*":
            scope.globals.update(imports.public_names(other.globals, lambda name: other.globals.get(name, UNKNOWN)))
            scope.unknown |= other.unknown - scope.globals.keys()
        elif not link.attribute:
            scope.bind(link.name, found)
        elif link.attribute in other.failed:
            scope.fail(link.name, other.failed[link.attribute])
        elif link.attribute in other.globals or link.attribute in module.children:
            scope.bind(link.name, getattr(found, link.attribute))
        elif not other.finished:
            self._circular.append((scope, link))
        elif link.attribute in other.unknown:
            scope.bind(link.name, UNKNOWN)
        else:
            message = f"{module.source.name} does not define {link.attribute}. Check the name, and save that file."
            line = next(step.node.lineno for step in scope.module.all_steps if link in step.links)
            own = Problem("raised", message, scope.module.source.place(line))
            scope.fail(link.name, next(iter(module.source.problems), own))
        scope.defined.pop(link.name, None)

    def _problem(self, step: Step, error: BaseException) -> Problem:
        place = step.module.source.place(step.node.lineno)
        for frame, line in traceback.walk_tb(error.__traceback__):
            if line and frame.f_code.co_filename in self._plan.files:
                place = self._plan.files[frame.f_code.co_filename].place(line)
        if isinstance(error, MissingImport):
            return Problem("missing-import", str(error), place, error.name or "")
        if isinstance(error, Timeout):
            return Problem(
                "raised", f"This line was still running after {self._seconds:g} s. Look for an endless loop.", place
            )
        if isinstance(error, SystemExit):
            return Problem("raised", "This line ends the program while the file is loading. Remove it.", place)
        text = f"{type(error).__name__}: {error}".rstrip(": .")
        return Problem("raised", f"Loading stopped at this line with {text}. Fix it and run again.", place)
