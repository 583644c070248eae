"""Parses as much of a text as can be parsed, keeping every line where it was."""

from __future__ import annotations

import ast
import re
import textwrap
import warnings
from dataclasses import dataclass, field

_DEFINITION = re.compile(r"(class|def)\s+([^\W\d]\w*)")
_ASSIGNMENT = re.compile(r"([^\W\d]\w*)\s*=(?!=)")
_STARTS_STATEMENT = re.compile(r"(?!(else|elif|except|finally)\b)[\w@%!]")
_MAGIC = re.compile(r"(\s*)(?:([\w, ]+=)\s*[%!]|[%!?]|[\w.]+\?\??\s*$|(?:pip|conda|cd|ls) +[\w.~/-])")
_PYTHON_CELL = re.compile(r"%%(time|timeit|capture|prun|(writefile|file)\s.*\.py)\b")
_MOST_REPAIRS = 200
_LONGEST_JOIN = 50

_UNKNOWN = "__unknown__"  # a call to it stands for a value that only the shell, a magic or a broken line would give


@dataclass
class Parsed:
    body: list[ast.stmt] = field(default_factory=list)
    errors: list[SyntaxError] = field(default_factory=list)
    broken: dict[ast.stmt, SyntaxError] = field(default_factory=dict)  # empty stand-ins for definitions


def parse(text: str) -> Parsed:
    """Parse a file. If that fails, parse each top-level statement alone."""
    whole = _attempt(text)
    if not isinstance(whole, SyntaxError):
        return Parsed(whole)
    parsed, lines = Parsed(), text.split("\n")
    starts = _statement_starts(lines)
    index = 0
    while index < len(starts) - 1:
        index = _parse_next(parsed, lines, starts, index)
    parsed.errors = parsed.errors or [whole]
    return parsed


def parse_cell(text: str) -> Parsed:
    """Parse a notebook cell. Magics and shell lines are blanked only where Python cannot read them as code."""
    if text.lstrip().startswith("%%") and not _PYTHON_CELL.match(text.lstrip()):
        return Parsed()
    lines = textwrap.dedent(text).split("\n")
    for _ in range(_MOST_REPAIRS):
        result = _attempt("\n".join(lines), compiles=False)
        if not isinstance(result, SyntaxError) or not _blank_magic(lines, (result.lineno or 1) - 1):
            break
    return parse("\n".join(lines))


def names_only(body: list[ast.stmt]) -> list[ast.stmt]:
    """What is left of a cell that is passed over: its imports, and its variables without their values."""
    for node in body:
        if isinstance(node, ast.Assign):
            call = ast.Call(ast.Name(_UNKNOWN, ast.Load()), [], [])
            node.value = ast.fix_missing_locations(ast.copy_location(call, node.value))
    return [node for node in body if isinstance(node, ast.Import | ast.ImportFrom | ast.Assign)]


def _blank_magic(lines: list[str], index: int) -> bool:
    magic = _MAGIC.match(lines[index]) if index < len(lines) else None
    if not magic:
        return False
    for following in range(index + 1, len(lines)):
        if not lines[index].endswith("\\"):
            break
        lines[index], lines[following] = lines[following], ""
    lines[index] = magic[1] + (f"{magic[2]} {_UNKNOWN}()" if magic[2] else "pass")
    return True


def _attempt(text: str, compiles: bool = True) -> list[ast.stmt] | SyntaxError:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
            if compiles:  # some mistakes, such as a `return` outside a function, show only now
                compile(text, "<learner>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        return tree.body
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error) or "the code is nested too deeply")


def _statement_starts(lines: list[str]) -> list[int]:
    starts, decorated = [0], False
    for number, line in enumerate(lines):
        if _STARTS_STATEMENT.match(line):
            if number and not decorated:
                starts.append(number)
            decorated = line.startswith("@")
    return [*starts, len(lines)]


def _parse_next(parsed: Parsed, lines: list[str], starts: list[int], index: int) -> int:
    """Take one statement, which may span several starts when a string or bracket holds unindented lines."""
    first, errors = starts[index], []
    for end in range(index + 1, min(index + _LONGEST_JOIN, len(starts))):
        result = _attempt("\n".join(lines[first : starts[end]]))
        if not isinstance(result, SyntaxError):
            parsed.body += [ast.increment_lineno(node, first) for node in result]
            return end
        errors.append(result)
        if "never closed" not in result.msg and "triple-quoted" not in result.msg:
            break
    error = errors[0]
    error.lineno = min(first + (error.lineno or 1), starts[index + 1])
    parsed.errors.append(error)
    before = _attempt("\n".join(lines[first : error.lineno - 1]))
    if before and not isinstance(before, SyntaxError) and not any(hasattr(node, "body") for node in before):
        parsed.body += [ast.increment_lineno(node, first) for node in before]  # a stray line follows a whole statement
    else:
        _add_stand_in(parsed, lines[first : starts[index + 1]], first, error)
    return index + 1


def _add_stand_in(parsed: Parsed, lines: list[str], first: int, error: SyntaxError) -> None:
    """Keep the name that a broken statement binds, so that an older definition is not taken for it."""
    for number, line in enumerate(lines, start=first):
        definition, assignment = _DEFINITION.match(line), _ASSIGNMENT.match(line)
        if definition or assignment:
            text = f"{definition[0]}(): pass" if definition else f"{line.partition('=')[0]}= {_UNKNOWN}()"
            result = _attempt(text)
            if not isinstance(result, SyntaxError):
                parsed.body.append(ast.increment_lineno(result[0], number))
                if definition:
                    parsed.broken[result[0]] = error
            return
