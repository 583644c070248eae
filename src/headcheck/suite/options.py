"""The options that a constructor or a call offers, and the same code with one of them set otherwise."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ..harness import Case, Harness, NotApplicable
from ..harness.building.supply import NOTHING, parameters
from ..harness.case import WINDOW
from ..harness.text import names
from ..harness.text.flow import Flow
from ..harness.text.syntax import nodes, words
from ..loading import Definition
from .design import design_of

# Another value for a number of each role, and a second one in case the code's own is that already.
OTHER_NUMBERS = {"base": (500.0, 900.0), "eps": (1e-3, 1e-4), "dropout": (0.5, 0.25), "cap": (20.0, 30.0)}
CAPS = ".*(soft|logit)cap(ping)?"
ROTARY_BASES = "(rope|rotary)(theta|base)"
LEFT_AT_NONE = ("window", "kv_heads")  # the other checks give these a value, whatever their default
# These belong to the call, and not to the design. The other checks set those that they know.
OF_THE_CALL = "(return|output|need|get|store|save).*|.*(cache|causal|mask|train).*"


@dataclass(frozen=True, eq=False)
class Option:
    name: str
    usual: Any  # as the other checks have it
    other: Any
    role: str
    is_passed: bool  # to the call, and not to the constructor
    flow: Flow
    is_valid: bool = False  # what it does is known to keep the design valid, whatever it is called

    def __str__(self) -> str:
        return f"`{self.name}={self.other!r}`"


def only_once(subject: Harness, case: Case) -> None:
    """For a check that builds the code anew, and finds the same at every size."""
    if case != subject.fit(subject.probe):
        raise NotApplicable("it is tried on the first case alone")


def code_of(subject: Harness) -> list[Definition]:
    """All that builds and runs it, without its configs."""
    outline, makers = subject.recipe.outline, [subject.definition, subject.recipe.factory if not subject.root else None]
    used = dict.fromkeys(found for maker in makers if maker for found in outline.closure(maker))
    return [d for d in used if not (d.is_class and names.matches(names.CONFIGS, d.name))]


def constructor_arguments(subject: Harness) -> set[str]:
    owner = subject.build(subject.probe).instance.owner
    return set(parameters(type(owner))) if subject.definition.is_class else set()


def offers_options(subject: Harness) -> bool:
    """A part's options are set by its model, and a live or a large model cannot be built again and again."""
    return subject.root is None and not subject.recipe.is_live and not subject.recipe.heavy


def options_of(subject: Harness) -> list[Option]:
    """One for each value that is to be tried."""
    if "options" not in subject.memo.facts:
        subject.memo.facts["options"] = list(_options(subject)) if offers_options(subject) else []
    return subject.memo.facts["options"]  # type: ignore[no-any-return]


def with_option(subject: Harness, name: str, value: Any, is_passed: bool = False) -> Harness:
    """It shares no build with the subject."""
    signature = subject.signature
    if is_passed:
        signature = signature.but(roles=signature.roles | {name: "setting"})
    return with_values(subject.but(signature=signature), {name: value})


def with_values(subject: Harness, values: dict[str, Any]) -> Harness:
    recipe = subject.recipe.anew()
    return subject.but(recipe=replace(recipe, flips=recipe.flips | values))


def _options(subject: Harness) -> Iterator[Option]:
    instance, code = subject.build(subject.probe).instance, code_of(subject)
    said, taken = {name for d in code for name in words(d.node)}, constructor_arguments(subject)
    rotates = "rotary" in design_of(subject).features
    built = {
        name: pair
        for name, pair in instance.build.supplier.given.items()
        if name in taken or name in said or (rotates and names.matches(ROTARY_BASES, name))
    }
    passed = {
        name: (p.default, p.default)
        for name, p in parameters(instance.function).items()
        if name not in subject.signature.roles and p.default is not NOTHING and not names.matches(OF_THE_CALL, name)
    }
    for offered in (built, passed):
        for name, (own, usual) in offered.items():
            role = "cap" if names.matches(CAPS, name) else names.setting_role(name) or ""
            is_choice = isinstance(usual, bool | str) and role not in ("causal", "device", "dtype")
            if not name.startswith("_") and (is_choice or role in (*OTHER_NUMBERS, *LEFT_AT_NONE)):
                flow = Flow(subject.recipe.outline, code, name)
                others = _other_values(role, own, usual, flow)
                yield from (Option(name, usual, other, role, offered is passed, flow) for other in others)


def _other_values(role: str, own: Any, usual: Any, flow: Flow) -> list[Any]:
    if isinstance(usual, bool):
        return [not usual]
    if isinstance(usual, str):
        known = _compared_texts(flow) or ["relu", "gelu"] * (usual in ("relu", "gelu"))
        return [text for text in known if text != usual]
    if role in LEFT_AT_NONE:
        return [] if own is not None else [None] if usual is not None else [WINDOW] * (role == "window")
    is_number = type(usual) in (int, float) or (usual is None and role in ("base", "cap"))
    return [number for number in OTHER_NUMBERS[role] if number != usual][:1] * is_number


def _compared_texts(flow: Flow) -> list[str]:
    """The `"rope"` of `if positions == "rope"`."""
    tests = (read.around[1] for read in flow.reads if isinstance(read.around[1], ast.Compare))
    found = (node.value for test in tests for side in ast.iter_child_nodes(test) for node in _texts(side))
    return list(dict.fromkeys(map(str, found)))


def _texts(side: ast.AST) -> list[ast.Constant]:
    listed = nodes(side) if isinstance(side, ast.Tuple | ast.List | ast.Set) else [side]
    return [node for node in listed if isinstance(node, ast.Constant) and isinstance(node.value, str)]
