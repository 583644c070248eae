"""From one call that works, the others that a question needs: each argument changed, and the edge cases."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from headcheck.grading.setting.guesses import LAST_STEP, PLAIN, STEP, Value
from headcheck.grading.setting.shapes import SIZES, Sizes
from headcheck.grading.setting.specs import Plan, Spec
from headcheck.harness.text import names

_FEEDS_BACK = ".*(cache|past).*|kv(state)?"
LEFT_ALONE = "device|dtype|rng|generator|seed|.*(inplace|verbose|debug)"


class Variant(NamedTuple):
    plan: Plan
    needs_lines: bool = False  # it may lie outside what was set, so it counts only if it runs new lines


def variations(plan: Plan, options: dict[str, list[Value]]) -> Iterator[list[Variant]]:
    """Lists of alternatives, of which the first that works is kept. `options` are the guesses for the call."""
    for path, spec in plan.call.arguments():
        for values, needs_lines in _others(path[-1], spec, options.get(path[0], []) if len(path) == 1 else []):
            yield [Variant(replace(plan, call=plan.call.but(path, value)), needs_lines) for value in values]
    for path, spec in plan.build.arguments() if plan.build else ():
        for values, needs_lines in _others(path[-1], spec, []):
            assert plan.build
            yield [Variant(replace(plan, build=plan.build.but(path, value)), needs_lines) for value in values]
    for name in (name for name in plan.call.defaults if names.matches(_FEEDS_BACK, name) and "use" not in name):
        yield list(_with_its_cache(plan, name))


def _others(name: str, spec: Spec, guesses: list[Value]) -> Iterator[tuple[Sequence[Value | None], bool]]:
    given, default = spec.given.get(name), spec.defaults.get(name, ...)
    if names.matches(LEFT_ALONE, name) or (names.matches(_FEEDS_BACK, name) and not isinstance(default, bool)):
        return
    is_size = str(given).isdigit() and type(default) is int and default > 0 and names.setting_role(name, short=True)
    if given is not None and default is not ... and not is_size:
        yield [None], False
    if given in ("True", "False") or (given is None and isinstance(default, bool)):
        yield [str(given == "False" if given else not default)], False
        return
    is_axis = name == "dim" and (given in ("-1", "-2") or default in (-1, -2))
    plain = next(
        (values for pattern, values in PLAIN.items() if names.matches(pattern, "axis" if is_axis else name)), ()
    )
    is_plain = given is None or (isinstance(given, str) and "(" not in given)
    yield from (
        ([value], False) for value in plain if value != given and is_plain and (len(plain) > 1 or default is not ...)
    )
    if names.matches(STEP, name) or names.matches("temp(erature)?", name):
        yield from (([value], name[0] == "t" or value != "0") for value in ("0", str(LAST_STEP + 5)))
    if not plain and given is None and (default is None or "drop" in name):
        yield [*guesses] or ["0.25" if "drop" in name else "4"], False
    elif not plain and given is None and type(default) is float:
        yield [repr(default / 2 or 0.25)], False
    elif not plain and given is None and type(default) is int and names.setting_role(name) not in SIZES[0]:
        yield [repr(default // 2 + 2)], False


def _with_its_cache(plan: Plan, name: str) -> Iterator[Variant]:
    """A second call, of one token, is handed what a first call returned."""
    call = plan.call.but(("use_cache",), "True") if "use_cache" in plan.call.defaults else plan.call
    first = call.required[0] if call.required else ""
    one = re.sub(r"(\w+\(\d+, )\d+", r"\g<1>1", str(call.given.get(first)), count=1)
    for index in (-1, 1):
        second = call.but((first,), one).but((name,), "kept")
        yield Variant(replace(plan, call=second, before=f"kept = {call.text([])}[{index}]", form="{}[0]"))


def edges(
    plan: Plan, sizes: Sizes, may_overflow: bool, may_refuse: bool
) -> Iterator[tuple[Plan, Literal["finite", "refusal"]]]:
    first = next(iter(plan.call.given), "")
    value = str(plan.call.given.get(first))
    if may_overflow and "randn" in value and "scale" not in value:
        yield replace(plan, call=plan.call.but((first,), value.replace(")", ", scale=1000)", 1))), "finite"
    if may_refuse:
        longer = re.sub(r"((?:randn|tokens)\(\d+, )\d+", rf"\g<1>{sizes['context'] + 2}", value, count=1)
        yield replace(plan, call=plan.call.but((first,), longer)), "refusal"
        for field, spec in (("build", plan.build), ("call", plan.call)):
            for path, _ in spec.arguments() if spec else ():
                if spec and names.setting_role(path[-1], short=True) == "heads":
                    yield replace(plan, **{field: spec.but(path, "5")}), "refusal"  # type: ignore[arg-type]
