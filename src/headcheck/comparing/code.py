"""A model that is written in a file, a notebook or a folder, or that is live."""

from __future__ import annotations

import copy
import sys
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ..harness import PROBE, Case, Crash, Harness, Unit, discover, discover_live
from ..harness.building.live import LiveRecipe
from ..harness.case import WINDOW
from ..harness.text import names
from ..harness.weights import randomise, walk
from ..kinds import KINDS, ROWS
from ..loading import LiveProgram, load
from ..loading.live import CellOf
from ..results import Place
from .side import Side, Unlined
from .sizes import INNER, Sizes, own_sizes

SECONDS = 60.0  # to find out how one component is called


class Broken(Exception):
    """The code fails by itself, with no other model to compare it with."""

    def __init__(self, message: str, place: Place | None) -> None:
        super().__init__(message)
        self.place = place


def components(path: str) -> list[Harness]:
    """The outermost first."""
    program = load(path)
    for problem in program.problems[:1]:
        message = f"{path} does not load. {problem.message}"
        raise Broken(message, problem.place) if problem.kind in ("syntax", "raised") else Unlined(message)
    found = [s for s in discover(program, SECONDS, parts=False).subjects if s.kind in ROWS and not s.weightless]
    if not found:
        raise Unlined(f"No model, block or attention layer with weights was found in {path}.")
    return sorted(found, key=lambda s: (s.definition.primary, KINDS.index(s.kind), s.problem is None))[::-1]


def usable(subject: Harness) -> Harness:
    problem = subject.problem
    if isinstance(problem, Crash) and not problem.refusal and not subject.recipe.is_live:
        place = subject.recipe.outline.program.place(*problem.spots[-1]) if problem.spots else None
        raise Broken(f"{subject.name} fails: {problem}", place)
    if problem is not None:
        raise Unlined(f"{subject.name} cannot be run. {problem}")
    if subject.causal_by_mask or (subject.causal == "switch" and _only_hints(subject)):
        subject = subject.but(causal="switch", causal_by_mask=True)
    return subject.but(tapped=False, turns_inside=False) if subject.tapped else subject


def _only_hints(subject: Harness) -> bool:
    """PyTorch's own layers take `is_causal`, and want the mask as well."""
    try:
        unit = subject.build(subject.probe.but(causal=True))
        unit(unit.input())
    except Crash:
        return True
    return False


def as_causal_as(subject: Harness, other: Harness) -> Harness:
    """A part that takes any mask is given a causal one, if the other hides the future by itself."""
    takes_any = any(not form.is_padding and form.argument and "self" in form.reach for form in subject.masks)
    wanted = takes_any and not subject.is_model and subject.causal == "never" and other.causal == "always"
    return subject.but(causal="switch", causal_by_mask=True) if wanted else subject


def sizes_of(subject: Harness, other: Harness) -> Sizes:
    """The code's own, and usual ones where it has none."""
    own = own_sizes(subject)
    heads = subject.limits.heads or own.get("heads", PROBE.heads)
    head_size = subject.limits.head_size or own.get("head_size") or own.get("width", 8 * heads) // heads
    width = own.get("width", heads * head_size) if "head_size" in own else heads * head_size
    groups = own.get("kv_heads", max(heads // 2, 1) if subject.varies("kv_heads") else heads)
    hidden = own.get("hidden", 4 * width)
    usual: Sizes = {"layers": 2, "window": WINDOW if subject.varies("window") and other.varies("window") else None}
    sizes = {"heads": heads, "head_size": head_size, "width": width, "kv_heads": groups, "hidden": hidden}
    return usual | own | sizes | {"expert_hidden": hidden, "period": 6 if "window" in own else 2}


def built(subject: Harness, sizes: Sizes, causal: bool, settings: dict[str, Any], full: bool = False) -> Side:
    """`settings` are the trusted model's, by name. Code that has no value of its own for one is given theirs."""
    old = subject.recipe
    strange = old.supplier.strange if old.supplier else {}
    hints: dict[str, Any] = {name: sizes["expert_hidden"] for name in strange if names.matches(INNER, name)}
    values: Sizes = {role: size for role, size in sizes.items() if size is not None or role == "window"}
    roles = {names.setting_role(name): value for name, value in settings.items() if type(value) in (int, float)}
    values |= {role: roles[role] for role in ("eps", "base") if role in roles}
    values |= {"dropout": 0.0, "named": settings, "ratio": _plain(sizes["hidden"] / sizes["width"])}
    recipe = replace(old, values=values, hints=old.hints | hints, most=sys.maxsize, _builds={})
    case = subject.limits.apply(Case(heads=sizes["heads"], head_size=sizes["head_size"], layers=sizes["layers"]))
    limits = replace(subject.limits, vocabulary=min(subject.limits.vocabulary, sizes.get("vocabulary", sys.maxsize)))
    unit = _unit(subject.but(recipe=recipe, limits=limits), case, causal, "fresh" if full else "random")
    if subject.varies("width"):
        unit.instance.widths = dict.fromkeys(unit.instance.widths, int(sizes["width"]))
    unset = [weight for weight in unit.instance.weights if full and weight.tensor.isnan().any()]
    randomise(unset, sizes["width"], seed=0)
    return Side(unit)


def _plain(number: float) -> float:
    return int(number) if number == int(number) else number


def _unit(subject: Harness, case: Case, causal: bool, flavour: str) -> Unit:
    causal = causal if subject.causal == "switch" else subject.causal == "always"
    shaped = case.but(batch=3, length=subject.probe.length, keys=subject.probe.keys, causal=causal, seed=1)
    return Unit(subject, subject.in_layout(shaped), flavour)


def live_subject(model: nn.Module, cell_of: CellOf = lambda file: None) -> Harness:
    found = discover_live(LiveProgram(model, cell_of), _readable(model), SECONDS * (1 + _count(model) / 2e7))
    if not found.subjects:
        raise Unlined(f"{type(model).__name__} is {found.ignored[0].reason}.")
    return usable(found.subjects[0])


def _readable(model: nn.Module) -> nn.Module:
    """The same model on the same memory, with frozen weights thawed and a library's experts run one by one."""
    weights = [weight for weight in model.parameters() if weight.is_floating_point()]
    is_frozen = not any(weight.requires_grad for weight in weights)
    frozen = [weight for weight in weights if not weight.requires_grad and (is_frozen or weight.ndim == 1)]
    if not frozen and not any(map(_groups_experts, model.modules())):
        return model
    same: dict[int, Any] = {id(held): held for _, held, _ in walk(model) if isinstance(held, torch.Tensor)}
    twin = copy.deepcopy(model, same | {id(weight): nn.Parameter(weight.data) for weight in frozen})
    for module in list(filter(_groups_experts, twin.modules())):
        module.config._experts_implementation = "eager"  # type: ignore[union-attr,assignment]
    return twin


def _groups_experts(module: nn.Module) -> bool:
    return getattr(getattr(module, "config", None), "_experts_implementation", None) not in (None, "eager")


def _count(model: nn.Module) -> int:
    return sum(weight.numel() for weight in model.parameters())


def live_side(subject: Harness, causal: bool) -> Side:
    """A copy with random weights, since a fresh model's zeros and ones would hide a missing bias or gain."""
    unit = _unit(subject, subject.fit(subject.probe), causal, "random")
    if subject.recipe.heavy:
        randomise(unit.instance.weights, unit.case.width, seed=0)
    return Side(unit)


def adopted(subject: Harness, model: nn.Module, sizes: Sizes, causal: bool) -> Side:
    """Another model of a live subject's class, called in the same way. It is used as it is, and not copied."""
    old = subject.recipe
    assert isinstance(old, LiveRecipe)
    usual = next(iter(old.copies.values()))
    build = old.described(usual.size, model, usual.namespace, usual.supplier, torch.float32, {})
    build.drawn = {id(weight.array): weight.array for weight in build.weights}
    recipe = replace(old, model=model, copies={"own": build, old.dtype: build}, _builds={})
    case = Case(heads=sizes["heads"], head_size=sizes["head_size"], layers=sizes["layers"])
    return Side(_unit(subject.but(recipe=recipe), case, causal, "random"))
