"""Judges a mutant as `headcheck check --strict` would, but stops at the first failure and does not diagnose it."""

from __future__ import annotations

import ast
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from headcheck.checking import Examination, Options
from headcheck.checking.attempts import Attempts
from headcheck.folders import REFERENCE
from headcheck.harness import Blocked, Crash, Unbound
from headcheck.suite.strategies import EXAMPLES

from .behaviour import USERS
from .mutants import Mutant

SECONDS = 5  # of processor time, for one check
QUICK = Options(strict=True, cases=EXAMPLES[:2], seconds=SECONDS)  # nearly every fault shows on these
FULL = Options(strict=True, seed=0, seconds=4 * SECONDS)
MODELS = {"block.py": "gpt.py", "modern/positions.py": "modern/llama.py"}  # where a file's parts are put to work
CAUGHT = ("raised", "failed")
Verdict = tuple[str, str]  # "raised", "failed", "unchecked" or "passed", and the check that says so


def judge(mutant: Mutant) -> Verdict:
    """Most mutants fall to the two smallest components that use them. The rest meet every one, in a whole model too."""
    home = USERS.get(mutant.definition, mutant.file)
    first = _judged(mutant, _without_later_classes(mutant), home, 2)
    if first[0] in CAUGHT:
        return first
    whole = _judged(mutant, mutant.text, MODELS.get(mutant.file, home), None)
    return whole if whole[0] in CAUGHT else first


def _judged(mutant: Mutant, text: str, file: str, most: int | None) -> Verdict:
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(REFERENCE, Path(scratch, "work"), ignore=shutil.ignore_patterns("__pycache__")))
        (copy / mutant.file).write_text(text, encoding="utf-8")
        verdicts = []
        for verdict in _verdicts(Examination(copy / file, FULL), mutant.definition, most):
            if verdict[0] in CAUGHT:
                return verdict
            verdicts.append(verdict)
    if not verdicts:
        return "unchecked", "no component"
    return next((verdict for verdict in verdicts if verdict[0] == "unchecked"), ("passed", ""))


def _without_later_classes(mutant: Mutant) -> str:
    """In the references, a class uses no class that stands after it."""
    tree = ast.parse(mutant.text)
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    at = next((at for at, node in enumerate(classes) if node.name == mutant.definition), len(classes))
    lines = mutant.text.splitlines(keepends=True)
    for node in reversed(classes[at + 1 :]):
        del lines[node.lineno - 1 : node.end_lineno]
    return "".join(lines)


def _verdicts(examination: Examination, definition: str, most: int | None) -> Iterator[Verdict]:
    loads, *checks = examination.checks
    if examination.program.problems:
        yield "raised" if examination.run(loads).outcome == "failed" else "unchecked", loads.id
    for check in (check for check in checks if check.subject is None and check.component.split(".")[0] == definition):
        outcome = examination.run(check).outcome  # a part of training
        crashed = any(finding.fault == "crash" for finding in examination.findings_for(check))
        if outcome != "skipped":
            yield "raised" if crashed else outcome, check.id
    closure = examination.discovery.outline.closure
    users = [s for s in examination.subjects if definition in (used.name for used in closure(s.definition))][:most]
    for options in (QUICK, FULL) if most else (QUICK,):
        attempts, stopped = Attempts(examination.path, options), set()
        for check in checks:
            if check.subject in users and check.subject not in stopped:
                attempt = attempts.of(check.subject, check.invariant)
                if attempt.failed:
                    yield "raised" if isinstance(attempt.error, Crash) else "failed", check.id
                elif isinstance(attempt.error, Unbound | Blocked):
                    stopped |= {check.subject} if check.invariant.short == "runs" else set()
                    yield "unchecked", f"{check.id}: {attempt.error}"
                else:
                    yield "passed", check.id
