"""What is worked out once about an implementation, and shared by every run of its slice."""

from __future__ import annotations

import ast
import builtins
from types import CodeType

from .coverage import Coverage
from .problems import Problem
from .rewriting import compile_step
from .slicing import Dependencies, definitions_in, looks_like_part
from .steps import Module, Step


class Plan:
    def __init__(self, modules: list[Module], probes: bool = True) -> None:
        self.modules = modules
        self.probes, self.coverage = probes, Coverage()
        self.files = {str(module.source.path): module.source for module in modules}
        self.dependencies = Dependencies(modules)
        definitions = definitions_in(modules)
        parts = [step for step in definitions if looks_like_part(step)]
        self.kept = self.dependencies.needed_by(definitions)
        self.vital = self.dependencies.needed_by([step for step in parts if step.module.primary] or parts)
        self.mentioned = {name for step in self.vital for chain in step.reads for name in chain}
        self.endless: dict[Step, Problem] = {}  # steps that ran out of time, and are not tried again
        self.expressions: list[CodeType] = []
        self.catches_all: set[tuple[str, str]] = set()  # (file, function) with a bare `except`
        self.set_by_functions: dict[Module, list[str]] = {module: [] for module in modules}  # through `global`
        for step in definitions:
            self._study(step)

    def code(self, step: Step) -> CodeType:
        step.code = step.code or compile_step(step, self.expressions, self.probes)
        return step.code

    def unexplained(self, module: Module) -> set[str]:
        """The names that a module's parts use and none of its statements binds: they may come from a `*` import."""
        read = {chain[0] for step in module.all_steps if step in self.vital for chain in step.reads}
        return read - {name for step in module.all_steps for name in step.binds} - vars(builtins).keys()

    def _study(self, step: Step) -> None:
        module, nodes = step.module, list(ast.walk(step.node))
        if any(isinstance(node, ast.ExceptHandler) and _catches_all(node) for node in nodes):
            names = (node.name for node in nodes if isinstance(node, ast.FunctionDef))
            self.catches_all |= {(str(module.source.path), name) for name in names}
        self.set_by_functions[module] += [name for node in nodes if isinstance(node, ast.Global) for name in node.names]


def _catches_all(handler: ast.ExceptHandler) -> bool:
    return handler.type is None or "BaseException" in ast.unparse(handler.type)
