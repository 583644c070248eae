"""Which functions, classes and methods a student must write, and how they are grouped into questions."""

from __future__ import annotations

import ast
import re

from headcheck.grading.homework.bank import ENTRIES
from headcheck.grading.questions.drafts import Draft, methods, same_code, stubs_in, words
from headcheck.harness.text.names import matches

_CHORES = "(plot|show|visuali|print|draw|test|check|sanity|compare|bench|demo|main|train|load|save|setseed|seed).*"
_NO_WORK = ("__init__", "__post_init__", "__repr__", "__str__", "extra_repr")


def asked_for(solution: Draft, starter: Draft | None) -> list[str]:
    """Functions and methods, in the order of the file. A helper that only the solution has is not asked for."""
    handed = starter.nodes if starter else {}
    told = set(re.findall(r"\w+", starter.sources[0].text)) if starter else set()

    def is_asked(name: str) -> bool:
        node, (owner, _, method) = solution.nodes[name], name.partition(".")
        if stubs_in(node) and not isinstance(node, ast.ClassDef):
            return False
        if name in handed:
            return not same_code(node, handed[name])
        if method:
            siblings = (other for other in methods(solution.nodes[owner]) if other is not node)
            is_public = method[0] != "_" and not any(method in words(other) for other in siblings)
            is_wanted = method in (*ENTRIES, "__len__", "__getitem__") or (is_public and method not in _NO_WORK)
            return (owner in handed or is_asked(owner)) and (is_wanted or (method in told and method[0] != "_"))
        does_work = isinstance(node, ast.FunctionDef) or any(each.name not in _NO_WORK for each in methods(node))
        is_used = any(name in words(other) for key, other in solution.nodes.items() if key.partition(".")[0] != name)
        is_helper = name[0] == "_" or (starter is not None and is_used and name not in told)
        return does_work and not is_helper and not matches(_CHORES, name)

    functions = (name for name, node in solution.nodes.items() if isinstance(node, ast.FunctionDef))
    return sorted(filter(is_asked, functions), key=lambda name: solution.nodes[name].lineno)


def questions_in(solution: Draft, asked: list[str], has_skeleton: bool) -> list[str]:
    """A class is one question with all that its constructor and its forward pass use. Its other methods stand alone."""
    found = []
    for name in asked:
        owner, _, method = name.partition(".")
        others = [other for other in asked if other.startswith(f"{owner}.") and other != name]
        is_built_here = f"{owner}.__init__" in asked
        is_whole = (
            not has_skeleton
            or (is_built_here and method in _core(solution, owner))
            or (method in ENTRIES and not others)
        )
        found.append(owner if is_whole else name)
    return list(dict.fromkeys(found))


def _core(solution: Draft, owner: str) -> set[str]:
    own = {method.name: words(method) for method in methods(solution.nodes[owner])}
    if not own.keys() & {"forward", "__call__"}:
        return set(own)
    core, size = set(ENTRIES), 0
    while size < len(core):
        size = len(core)
        core |= {word for name in core for word in own.get(name, ()) if word in own}
    return core
