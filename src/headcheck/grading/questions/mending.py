"""Puts a typo right, so that the rest of its question can be judged. The typo itself is still charged."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from headcheck.grading.questions.drafts import Draft
from headcheck.harness import Crash
from headcheck.loading import syntax
from headcheck.loading.sources import Source

MOST_SYNTAX_ERRORS = 12


class Mend(NamedTuple):
    file: str
    line: int
    code: str  # as it was
    message: str
    is_left_out: bool = False


def parsable(draft: Draft) -> tuple[Draft, list[Mend]]:
    """Each syntax error inside a definition is mended, or else its line is left out."""
    mends: list[Mend] = []
    for file in [str(source.path) for source in draft.sources if source.broken]:
        for _ in range(MOST_SYNTAX_ERRORS):
            source = draft.source_at(file)
            assert source is not None
            if not (found := _next_mend(source)):
                break
            mend, text = found
            draft = draft.edited(source, mend.line, text)
            mends.append(mend)
    return draft, mends


def _next_mend(source: Source) -> tuple[Mend, str] | None:
    parse = syntax.parse_cell if source.cells else syntax.parse
    for (first, _), text in zip(source.cells or [(1, 0)], source.texts().values(), strict=True):
        lines, parsed = text.split("\n"), parse(text)
        for error in parsed.broken.values():
            at = min(error.lineno or 1, len(lines)) - 1
            tried: list[tuple[int, bool, int, int, str]] = []
            for number, line in _attempts(lines, at):
                changed = parse("\n".join([*lines[:number], line, *lines[number + 1 :]]))
                left = [other.lineno or 0 for other in changed.errors]
                has_moved_on = at + 1 not in left and min(left, default=0) >= (parsed.errors[0].lineno or 0)
                if len(left) < len(parsed.errors) or has_moved_on:
                    tried.append((len(left), line.strip() == "pass", len(tried), number, line))
            if tried:
                _, is_left_out, _, number, line = min(tried)
                reason = re.sub(r" \(detected at line \d+\)| on line \d+", "", error.msg).partition(". ")[0].rstrip(".")
                message = f"Python cannot read this line: {reason}."
                return Mend(str(source.path), first + number, lines[number].strip(), message, is_left_out), line
    return None


def _attempts(lines: list[str], at: int) -> Iterator[tuple[int, str]]:
    """Python may blame the line after the mistake."""
    before = next((number for number in reversed(range(at)) if lines[number].partition("#")[0].strip()), at)
    for number in (at, before):
        code = lines[number].partition(" #")[0].rstrip()
        for line in (
            *(code + end for end in ":)],"),
            code[:-1],
            code[:-1] + "):",
            *(code[:gap] + end + code[gap:] for gap in _gaps(code) for end in ")]"),
            re.sub(r"(?<![=!<>])=(?!=)", "==", code),
        ):
            yield number, line
    depth = len(lines[before]) - len(lines[before].lstrip())
    for indent in (depth, depth + 4, max(depth - 4, 0)):
        yield at, " " * indent + lines[at].strip()
    yield at, re.sub(r"\S.*", "pass", lines[at], count=1)


def _gaps(code: str) -> list[int]:
    """Where a bracket may have been left out, the last place first."""
    is_open = sum(map(code.count, "([")) > sum(map(code.count, ")]"))
    return [found.start() for found in re.finditer(r"[,)\]]", code)][:-13:-1] * is_open


def without_typo(draft: Draft, crash: Crash, imports: Mapping[str, str]) -> tuple[Draft, Mend] | None:
    """A misspelt name, or a forgotten `self.`, import or `super().__init__()`. `imports` are the solution's."""
    source = draft.source_at(crash.spots[-1][0]) if crash.spots else None
    if source is None or not isinstance(crash.error, NameError | AttributeError):
        return None
    number = crash.spots[-1][1]
    line = source.text.split("\n")[number - 1]
    mended = _respelt(line, crash.error, source.text, imports)
    if mended == line or (syntax.parse(mended.strip()).errors and not syntax.parse(line.strip()).errors):
        return None
    return draft.edited(source, number, mended), Mend(str(source.path), number, line.strip(), f"It stops with {crash}.")


def _respelt(line: str, error: NameError | AttributeError, text: str, imports: Mapping[str, str]) -> str:
    def after(statement: str) -> str:
        return re.sub(r"(?=\S)", f"{statement}; ", line, count=1)

    if "before Module.__init__()" in str(error):
        return after("super().__init__()")
    name = "".join(re.findall(r"(?:name|attribute|variable) '(\w+)'", str(error))[:1])
    if not name:
        return line
    if isinstance(error, NameError):
        if name in imports:
            return after(imports[name])
        if re.search(rf"self\.{name}\b", text):
            return re.sub(rf"(?<![\w.]){name}\b(?!=)", f"self.{name}", line)
        known = set(re.findall(r"(?<![\w.])[^\W\d]\w*", re.sub(r'#.*|""".*?"""', "", text)))
    else:
        owner = getattr(error, "obj", None)
        known = set(_own(text) if f"self.{name}" in line or owner is None else dir(owner))
    near = difflib.get_close_matches(name, sorted(known - {name}), 1, 0.7)
    return re.sub(rf"\b{name}\b", near[0], line) if near else line


def _own(text: str) -> list[str]:
    """The attributes that the file's classes set or define."""
    return re.findall(r"(?:self\.(?=\w+\s*[=,])|def |register_buffer\(.)(\w+)", text)
