"""Says why top-level statements were left out, and finds those that would have ended the script too soon."""

from __future__ import annotations

import ast
from collections.abc import Container, Iterator, Mapping

from headcheck.guard import SETTINGS
from headcheck.results import Ignored

from .problems import Problem
from .steps import DefinitionNode, ImportNode, Module, Step, is_main_guard

# Other ways to change what `guard.SETTINGS` watches.
SETTER_ALIASES = {"set_default_tensor_type": "set_default_dtype", "set_anomaly_enabled": "set_detect_anomaly"}
_EXITS = ("sys.exit", "exit", "quit", "os._exit", "os.abort")
_LONGEST_NAME = 70


def setter_called(node: ast.AST, module: Module) -> str | None:
    name = module.full_name(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""
    return SETTER_ALIASES.get(name) or (name if name in SETTINGS else None)


def not_run(module: Module, kept: Container[Step], left_out: Mapping[Step, str]) -> list[Ignored]:
    lines = module.source.text.split("\n")
    entries = list(module.source.passed_over)
    for step, reason in _reasons(module.steps, kept, left_out):
        text = lines[step.node.lineno - 1].strip()
        if isinstance(step.node, ast.Pass) and "pass" in text:  # and not a magic that was blanked
            continue
        name = text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 3] + "..."
        entries.append(Ignored(name, reason, module.source.place(step.node.lineno)))
    return sorted(entries, key=lambda entry: (entry.place.cell or 0, entry.place.line) if entry.place else (0, 0))


def _reasons(steps: list[Step], kept: Container[Step], left_out: Mapping[Step, str]) -> Iterator[tuple[Step, str]]:
    for step in steps:
        node, value = step.node, getattr(step.node, "value", step.node)
        if step in left_out:
            yield step, f"it {left_out[step] or 'depends on something that was left out'}"
        elif step in kept:
            for block in step.blocks:
                yield from _reasons(block, kept, left_out)
        elif ending := _ending(step):
            yield step, f"it {ending}"
        elif setter_called(value, step.module):
            yield step, "it changes a setting of torch for the whole program"
        elif is_main_guard(node):
            yield step, "it is the script's main block"
        elif isinstance(node, ast.Pass):
            yield step, "magics and shell commands are never run"
        elif not isinstance(node, ImportNode) and not (isinstance(node, ast.Expr) and isinstance(value, ast.Constant)):
            yield step, "no class or function needs it"


def _ending(step: Step) -> str:
    """How a statement always keeps the script from going on, if it does."""
    node = step.node
    if isinstance(node, ast.Raise):
        return "raises an exception"
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return "ends the program" if step.module.full_name(node.value.func) in _EXITS else ""
    if isinstance(node, ast.While) and isinstance(node.test, ast.Constant) and node.test.value:
        leaves = any(isinstance(part, ast.Break) for part in ast.walk(node))
        return "" if leaves else "loops for ever"
    return ""


def dead_end(module: Module, vital: Container[Step]) -> Problem | None:
    """The first statement that would keep a needed definition from ever being made. In a notebook it ends one cell."""
    place = module.source.place
    for index, step in enumerate(module.steps):
        if ending := _ending(step):
            here = place(step.node.lineno)
            for later in module.steps[index + 1 :]:
                node = later.node
                if isinstance(node, DefinitionNode) and later in vital and place(node.lineno).cell == here.cell:
                    advice = 'Remove it, or move it to the end under `if __name__ == "__main__":`.'
                    return Problem("raised", f"This line {ending}, so Python never gets to {node.name}. {advice}", here)
    return None
