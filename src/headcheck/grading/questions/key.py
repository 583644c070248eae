"""The solution and its skeleton, loaded once for a whole class."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from headcheck.grading.errors import AssignmentError
from headcheck.grading.homework import Homework, Question
from headcheck.grading.questions import splicing
from headcheck.grading.questions.drafts import Draft, methods, same_code, words
from headcheck.grading.questions.makers import Makers
from headcheck.grading.questions.splicing import Loaded
from headcheck.grading.questions.staging import Outcome
from headcheck.grading.questions.taps import Taps
from headcheck.grading.questions.watching import resolved
from headcheck.loading.steps import links_of

_KEYS: dict[str, Key] = {}  # by fingerprint. A forked child finds its parent's


@dataclass
class Key:
    draft: Draft
    starter: Draft | None
    loaded: Loaded
    outcomes: dict[object, Outcome] = field(default_factory=dict)  # of the calls so far

    @classmethod
    def read(cls, solution: Path, starter: Path | None, settings: dict[str, str]) -> Key:
        draft = Draft.read(solution)
        for problem in draft.sources[0].problems[:1]:
            raise AssignmentError(f"The solution does not load. {problem.place or solution}: {problem.message}")
        return cls(draft, Draft.read(starter) if starter else None, splicing.load(draft, Taps(), evaluated(settings)))

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The solution's numbers and data. A student's globals of the same names are given these values."""
        plain = (int, float, type(Makers(0).tensor(0)), type(Makers(0).array(0)))
        names = self.loaded.names.items()
        return {name: value for name, value in names if isinstance(value, plain) and self._is_setting(name, value)}

    def _is_setting(self, name: str, value: Any) -> bool:
        return isinstance(value, int | float) or "data" in name or "token" in name

    @cached_property
    def used(self) -> set[str]:
        """The globals that its functions read."""
        return set().union(*self._reads.values())

    @cached_property
    def _reads(self) -> dict[str, set[str]]:
        """The same, by top-level definition."""
        found: dict[str, set[str]] = {}
        for name, node in self.draft.nodes.items():
            if isinstance(node, ast.FunctionDef):
                names = [part for statement in node.body for part in ast.walk(statement) if isinstance(part, ast.Name)]
                own = {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)}
                own |= {part.id for part in names if isinstance(part.ctx, ast.Store)}
                found.setdefault(name.partition(".")[0], set()).update({part.id for part in names} - own)
        return found

    def built_on(self, name: str) -> set[str]:
        """The definitions that use this one, however indirectly."""
        found, size = {name}, 0
        while size < len(found):
            size = len(found)
            found |= {user for user, reads in self._reads.items() if reads & found}
        return found - {name}

    @cached_property
    def classes(self) -> set[type]:
        return {
            value for name, value in self.loaded.names.items() if isinstance(value, type) and name in self.draft.nodes
        }

    @cached_property
    def imports(self) -> dict[str, str]:
        """The statement that binds each name."""
        found = (node for node in self.draft.sources[0].tree.body if isinstance(node, ast.Import | ast.ImportFrom))
        return {link.name: ast.unparse(node) for node in found for link in links_of(node)}

    @cached_property
    def given(self) -> set[str]:
        """The definitions that students were handed, written or not."""
        return set(self.starter.nodes) & set(self.draft.nodes) if self.starter else set()

    @cached_property
    def given_statements(self) -> set[tuple[str, str]]:
        """Lines that the skeleton holds already earn nothing."""
        nodes = self.starter.nodes.items() if self.starter else ()
        found = ((name, part) for name, node in nodes for part in ast.walk(node) if isinstance(part, ast.stmt))
        return {(name, ast.unparse(part).partition("\n")[0]) for name, part in found}

    def is_untouched(self, draft: Draft, name: str) -> bool:
        """Whether a definition is absent, or as it was handed out."""
        if name not in draft.nodes:
            return True
        handed = self.starter.nodes.get(name) if self.starter else None
        return (
            handed is not None
            and same_code(handed, draft.nodes[name])
            and not same_code(handed, self.draft.nodes[name])
        )

    def brief(self, name: str) -> str:
        """What students were told of a top-level definition, as far as its own text goes."""
        told = self.starter if self.starter and name in self.starter.nodes else self.draft
        return told.text_of(name)

    def others(self, homework: Homework, question: Question) -> set[str]:
        """What is not this question's to get right: the other questions, and the code that was handed out."""
        own = set(homework.parts(question))
        asked = {
            part for other in homework.questions if not other.tests for part in (other.owner, *homework.parts(other))
        }
        found = {name for name in (asked | self.given) - own - {question.owner} if name in self.draft.nodes}
        inside = {name for name in found if name.startswith(f"{question.owner}.")}
        if "." in question.name:  # with the rest of its class, and the helpers that this needs
            rest = {f"{question.owner}.{method.name}" for method in methods(self.draft.nodes[question.owner])} - own
            used = {word for name in rest for word in words(self.draft.nodes[name])}
            inside |= {name for name in rest if name.partition(".")[2] in (*used, "__init__", "forward", "__call__")}
        return {name for name in found if "." not in name and name in self.loaded.names} | inside


def evaluated(settings: dict[str, str]) -> dict[str, Any]:
    return {name: eval(code, Makers(0).names()) for name, code in settings.items()}


def key_of(homework: Homework) -> Key | None:
    """None in a kit. Raises AssignmentError."""
    for name in {name for question in homework.questions for name in question.forbid}:
        resolved(name)
    if homework.solution and homework.fingerprint not in _KEYS:
        starter = homework.folder / homework.starter if homework.starter else None
        key = Key.read(homework.folder / homework.solution, starter, homework.bank.settings)
        wanted = [part for question in homework.questions if not question.tests for part in homework.parts(question)]
        if gone := [name for name in wanted if name not in key.draft.nodes]:
            raise AssignmentError(f"{homework.solution} no longer defines {gone[0]}. {redraw(homework)}")
        _KEYS[homework.fingerprint] = key
    return _KEYS.get(homework.fingerprint)


def redraw(homework: Homework) -> str:
    from headcheck.reports import words as wording

    command = ["headcheck", "assign", str(homework.folder / homework.solution), "--out", str(homework.folder)]
    return f"To draw its calls again and keep your rubric, run: {wording.command(command)}"
