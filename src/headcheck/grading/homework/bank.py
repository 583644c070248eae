"""The stored half of a homework: the calls on which each definition is tried, and what is known of the solution."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from headcheck.grading.errors import AssignmentError
from headcheck.grading.files import read_text, require_known_format

FORMAT = 2
ENTRIES = ("__init__", "forward", "__call__")  # these are tried by building the class and calling it
_LAST_COMMA = re.compile(r",(?=[ \t\r]*\n\s*\])")  # what deleting the last call of a list leaves


@dataclass(frozen=True)
class Call:
    """Statements of Python. The last is an expression, whose value must be the solution's."""

    code: str
    demand: Literal["same", "finite", "refusal"] = "same"
    expected: Any = None  # only in a kit, which has no solution to ask


@dataclass
class Standing:
    """What the laws say of one of the solution's own definitions."""

    design: dict[str, str | bool] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)  # by id, or by check. No student loses points for these


@dataclass
class Bank:
    format: int = FORMAT
    seed: int = 0
    names: list[str] = field(default_factory=list)  # every function, class and method that can be a question
    asked: list[str] = field(default_factory=list)  # the functions and methods that a student must write
    unreached: list[str] = field(default_factory=list)  # those with lines that no call runs
    settings: dict[str, str] = field(default_factory=dict)  # small values for the file's globals
    laws: dict[str, Standing] = field(default_factory=dict)
    calls: dict[str, list[Call]] = field(default_factory=dict)  # by `target`

    @classmethod
    def read(cls, path: Path) -> Bank:
        try:
            data = json.loads(_LAST_COMMA.sub("", read_text(path, AssignmentError)))
            require_known_format(data["format"], path, AssignmentError, FORMAT)
            if data["format"] != FORMAT:
                raise ValueError
            return msgspec.convert(data, cls)
        except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
            raise AssignmentError(f"{path} is not a file of cases from `headcheck assign`. Run that again.") from error

    def text(self) -> str:
        """JSON, with a line for each call."""
        data = msgspec.to_builtins(self)
        groups = [
            f"  {json.dumps(name)}: [\n" + ",\n".join(f"   {json.dumps(_terse(call))}" for call in calls) + "\n  ]"
            for name, calls in data.pop("calls").items()
        ]
        head = "".join(f" {json.dumps(key)}: {json.dumps(value)},\n" for key, value in data.items())
        return "{\n" + head + ' "calls": {\n' + ",\n".join(groups) + "\n }\n}\n"


def target(name: str) -> str:
    """The name under which a definition's calls are stored."""
    owner, _, method = name.partition(".")
    return owner if method in ENTRIES else name


def _terse(call: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in call.items() if value not in (None, "same")}
