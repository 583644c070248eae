"""One module's globals during one run, with what is known about the names that are missing from them."""

from __future__ import annotations

import itertools
import re
import sys
import traceback
from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any

from ..results import Place
from .gate import TOO_LARGE, UNKNOWN, Gate, Work
from .lazy import Lazy
from .plan import Plan
from .problems import Problem, Unavailable
from .steps import Module, Step

# Errors that ask for more than this machine or this run has.
_NEEDS_MORE = re.compile(r"UNKNOWN|'Lazy'|\bUnknown\b(?! \w)|(?i:\b(cuda|mps|nvidia)\b)")
_USED_UNKNOWN = re.compile(r"'Unknown'|(not|got|is|type) Unknown\b(?! \w)|gate\.Unknown|[(, ]Unknown[,)]")
_serial = itertools.count()


class Scope:
    def __init__(self, module: Module, plan: Plan) -> None:
        self.module, self._plan = module, plan
        self.object = ModuleType(f"learner_{next(_serial)}")
        self.globals: dict[str, Any] = vars(self.object)
        self.globals["__file__"] = str(module.source.path)
        self.unknown: set[str] = set()
        self.globals["__unknown_names__"] = self.unknown
        self.too_large: list[Place] = []  # where a tensor was not made
        self.globals["__too_large__"] = self.too_large
        self.oversized: set[str] = set()  # the names left unbound for that
        self.failed: dict[str, Problem] = {}
        self.defined: dict[str, tuple[Step, object]] = {}
        self.finished = False
        self.step: Step | None = None  # the one being run
        self.why = ""  # its last value is not known

    def bind(self, name: str, value: object) -> None:
        self.failed.pop(name, None)
        if value is UNKNOWN:
            self.globals.pop(name, None)
            self.unknown.add(name)
        else:
            self.globals[name] = value
            self.unknown.discard(name)

    def fail(self, name: str, problem: Problem) -> None:
        self.globals.pop(name, None)
        self.unknown.discard(name)
        self.failed[name] = problem
        if problem.module:  # so that whatever uses it is told of the package, and not of a missing name
            self.globals[name] = Lazy(problem.module)

    def value(self, index: int) -> object:
        """Evaluate a lifted expression for the module or class body that asks, or give UNKNOWN."""
        code, names = self._plan.expressions[index], sys._getframe(1).f_locals
        try:
            return self.gated(code, names)
        except (Work, Exception) as error:
            if not self.excuses(error):
                raise
            if self.why == TOO_LARGE:
                self.too_large.append(self.module.source.place(sys._getframe(1).f_lineno))
            return UNKNOWN

    def gated(self, code: CodeType, names: Any = None) -> object:
        gate = Gate(self._plan.files, self._plan.catches_all, tensors=self.step in self._plan.vital)
        return gate.run(lambda: eval(code, self.globals, names))

    def excuses(self, error: BaseException) -> bool:
        """Whether an error comes from what loading left out, and so is no mistake of the learner's."""
        reads = [self.globals.get(chain[0]) for chain in self.step.reads] if self.step else []
        if isinstance(error, Work):
            self.why = str(error)
        elif isinstance(error, NameError):
            raised_in = [frame.f_globals for frame, _ in traceback.walk_tb(error.__traceback__)][-1]
            if error.name not in raised_in.get("__unknown_names__", self.unknown):  # it may be another file's global
                return False
            self.why = TOO_LARGE if error.name in self.oversized else f"depends on {error.name}"
        elif isinstance(error, Unavailable):
            self.why = "needs a GPU"
        elif isinstance(error, MemoryError):
            self.why = "needs too much memory"
        elif isinstance(error, Exception) and (self.why or _NEEDS_MORE.search(str(error)) or any(map(is_empty, reads))):
            self.why = self.why or "depends on something that was left out"
        else:
            return False
        return True

    def fallback(self, find: Callable[[str], object]) -> None:
        """Answer for names that are not globals, as when the module is a package and the name is a submodule."""

        def missing(name: str) -> object:
            if name in self.module.children:
                return find(name)
            if name in self.unknown:
                raise AttributeError(f"{name} is UNKNOWN without running {self.module.source.name}", name=name)
            raise AttributeError(f"{self.module.source.name} does not define {name}", name=name)

        self.globals["__getattr__"] = missing


def unknown_behind(error: BaseException) -> Unavailable | None:
    """Where code stumbled over a value that loading left out, why it was left out."""
    scopes = [frame.f_globals for frame, _ in traceback.walk_tb(error.__traceback__)]
    too_large = [place for names in scopes for place in names.get("__too_large__", ())]
    is_unbound = isinstance(error, NameError) and any(
        error.name in names.get("__unknown_names__", ()) for names in scopes
    )
    if too_large and (is_unbound or _USED_UNKNOWN.search(str(error))):
        return Unavailable(
            f"It is too large to check: {too_large[0]} {TOO_LARGE}. "
            "Make that tensor in `__init__`, from sizes that are arguments."
        )
    if _USED_UNKNOWN.search(str(error)):
        return Unavailable("It uses a value that only running the script would set. Take that value as an argument.")
    return None


def is_empty(value: object) -> bool:
    """An empty list or dict at the top level is most likely one that the script would have filled."""
    return isinstance(value, list | dict | set) and not value
