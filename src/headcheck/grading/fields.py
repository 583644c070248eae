"""Checks one value of an assignment's file. Each message names the key, and what it may hold."""

from __future__ import annotations

import difflib
import math
from collections.abc import Collection
from typing import Any

from headcheck.grading.errors import AssignmentError
from headcheck.grading.vocabulary import spelled


def choices(key: str, value: Any, valid: Collection[Any]) -> tuple[Any, ...]:
    """One value or a list of them, each among `valid`."""
    values = value if isinstance(value, list) else [value]
    for item in values:
        if not isinstance(item, (str, bool)) or item not in valid:
            hint = did_you_mean(str(item), [name for name in valid if isinstance(name, str)])
            raise AssignmentError(f"{spelled(item)} is not valid in {key}.{hint} Choose from: {spelled(*valid)}.")
    return tuple(dict.fromkeys(values))


def did_you_mean(typed: str, valid: Collection[str]) -> str:
    by_lower_case = {name.lower(): name for name in valid}
    near = difflib.get_close_matches(typed.lower(), by_lower_case, 1)
    return f" Did you mean {spelled(by_lower_case[near[0]])}?" if near else ""


def typed(key: str, value: Any, expected: type) -> Any:
    if not isinstance(value, expected):
        wanted = {str: "text in quotes", bool: "true or false", dict: f"a table that starts with [{key}]"}[expected]
        raise AssignmentError(f"{key} must be {wanted}, not {spelled(value)}.")
    return value


def texts(key: str, value: Any) -> tuple[str, ...]:
    """One text or a list of them."""
    return tuple(typed(key, item, str) for item in (value if isinstance(value, list) else [value]))


def positive(key: str, value: Any) -> float:
    if type(value) not in (int, float) or not 0 < value < math.inf:
        raise AssignmentError(f"{key} must be a number above 0, without quotes, not {spelled(value)}.")
    return float(value)


def amount(key: str, value: Any, most: float = math.inf) -> float:
    if type(value) not in (int, float) or not 0 <= value <= most or math.isinf(value):
        span = "0 or more" if math.isinf(most) else f"from 0 to {most:g}"
        raise AssignmentError(f"{key} must be a number, {span}, without quotes, not {spelled(value)}.")
    return float(value)
