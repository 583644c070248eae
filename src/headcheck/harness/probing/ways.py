"""Lists the ways in which a subject might be called: its arguments' roles, its layout and its kind."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from ...tracing import Call
from ..building.free_weights import weights_taken
from ..building.recipe import Recipe
from ..calling.entries import entry, method_of
from ..calling.signature import STREAMS, Signature, readings
from ..case import PROBE, Case, Size
from ..harness import Harness
from ..intent.guessing import has_waves, mentions
from ..text import names
from ..text.syntax import words
from ..weights import modules_in
from .masks import stand_ins

LAYOUTS_BY_RANK = {
    4: ["heads first", "heads second"],
    3: ["batch first", "sequence first"],
    2: ["unbatched", "columns"],
    1: ["one vector"],
}


def ways_to_call(subject: Harness, call: Call | None) -> Iterator[Harness]:
    """It raises if the subject cannot be built."""
    recipe, case = subject.recipe, subject.probe
    function, method = _function(subject, recipe, case, call)
    for reading in readings(function, weights_taken(recipe.outline, subject.definition, function), call):
        if call is not None and subject.weightless and not subject.definition.primary:  # a helper, as the model uses it
            reading = reading.but(roles=reading.roles | dict.fromkeys(reading.having("causal"), "parent"))
        if subject.kind == "vision":
            yield from (subject.but(signature=reading.but(method=method, image=shape)) for shape in _images(subject))
            continue
        meanings = _meanings(subject, reading.but(method=method), call)
        for signature in (found for meaning in meanings for found in _variants(subject, recipe, meaning, call)):
            for kind in _shapes(subject, signature, call):
                for masks in stand_ins(signature, kind, call, case):
                    yield subject.but(signature=signature, kind=kind, masks=masks, needs_masks=bool(masks))


def _images(subject: Harness) -> list[tuple[int, int, int]]:
    """The size that it was told first, and then those of the usual data sets."""
    build = subject.recipe.build(Size.of(subject.probe))
    own, modules = build.supplier.defaults, modules_in(build.root)
    told = build.supplier.values["image"] if "image" in build.supplier.used else own.get("image")
    held = [
        getattr(module, name, None)
        for module in modules
        for name in vars(module)
        if names.setting_role(name) == "image"
    ]
    sides = [told, *(side[0] if isinstance(side, tuple | list) else side for side in held), 12, 28, 32, 64, 224]
    colours = [module.in_channels for module in modules if isinstance(module, nn.Conv2d)][:1] or [
        own.get("colours", 3),
        1,
    ]
    return list(dict.fromkeys((count, side, side) for side in sides if type(side) is int for count in colours))


def _function(subject: Harness, recipe: Recipe, case: Case, call: Call | None) -> tuple[Callable[..., Any], str]:
    if call is not None and call.code is not None:
        if call.owner is None:
            return recipe.build(Size.of(case)).namespace.get(subject.definition.key), ""  # type: ignore[return-value]
        return getattr(call.owner, call.code.co_name), call.code.co_name
    root = recipe.build(Size.of(case)).root
    if not subject.definition.is_class:
        return root, ""
    method = method_of(root)
    return entry(root, method), method


def _meanings(subject: Harness, signature: Signature, call: Call | None) -> list[Signature]:
    """A position encoding may be given the embeddings, the sizes of its table, or the positions themselves."""
    first = next(iter(signature.roles), "")
    if subject.kind != "positions" or call is not None:
        return [signature]
    sized = signature.but(roles=dict.fromkeys(signature.required, "setting"))
    if names.role_in(names.ARGUMENTS, first) == "positions":  # or how many there are
        return [signature.but(roles=signature.roles | {first: "positions"}), signature, sized]
    role = names.setting_role(first, short=True)
    return [signature] if role is None else [signature, sized] if role == "width" else [sized]


def _variants(subject: Harness, recipe: Recipe, signature: Signature, call: Call | None) -> Iterator[Signature]:
    fixed = {
        signature.roles[name]: 1
        for name in signature.having("targets", "segments", "positions")
        if name in signature.required
    }
    extras = [fixed, *({**fixed, "positions": rank} for rank in (1, 2) if signature.having("positions"))]
    if has_waves(recipe.outline, subject.definition) and subject.kind in ("head", "multi_head", "block"):
        extras = [*extras[1:], fixed]  # with no positions it may leave its rotation out
    for numpy, tokens in _array_kinds(subject, recipe, signature, call):
        for layout in _layouts(subject, signature, call, tokens):
            for extra in extras:
                yield signature.but(numpy=numpy, tokens=tokens, layout=layout, fixed=extra)


def _array_kinds(subject: Harness, recipe: Recipe, signature: Signature, call: Call | None) -> list[tuple[bool, bool]]:
    """Whether it takes NumPy arrays, and whether it takes tokens."""
    if call is not None:
        x = next((call.values[name].data for name in signature.having("x")), torch.zeros(1))
        return [(not isinstance(x, torch.Tensor), "int" in str(x.dtype))]
    said = recipe.outline.vocabulary(subject.definition)
    is_torch, is_numpy = bool(said & {"torch", "nn", "Tensor", "Module"}), bool(said & {"np", "numpy"})
    is_numpy = is_numpy or recipe.outline.packages(subject.definition) & {"numpy", "torch"} == {"numpy"}
    is_torch = is_torch or ("F" in said and not is_numpy)
    libraries = [False] if is_torch else [True] if is_numpy else [False, True]
    if is_torch and is_numpy and not said & {"nn", "Module"}:
        libraries = [False, True] if "torch" in words(subject.definition.node) else [True, False]
    tokens = [True, False] if subject.kind == "gpt" else [False, True] if subject.kind == "positions" else [False]
    return [(numpy, token) for token in tokens for numpy in libraries]


def _layouts(subject: Harness, signature: Signature, call: Call | None, tokens: bool) -> list[str]:
    if subject.kind == "additive":
        return ["batch first", "one query", "one query, flat"]
    if not subject.weightless or subject.kind == "positions":
        if call is None or not signature.having("x"):
            return ["batch first", "sequence first", "unbatched"]
        x, probe = call.values[signature.having("x")[0]].data, subject.root.probe if subject.root else PROBE
        if x.ndim + tokens == 2:
            return ["unbatched"]
        time_first = x.shape[0] in (probe.length, probe.keys) and x.shape[1] == probe.batch
        return ["sequence first"] if time_first else ["batch first"]
    ranks = {"softmax": [3, 2, 1], "attention": [4, 3, 2], "rope": [4, 3, 2]}[subject.kind]
    if call is not None:
        ranks = [min(call.values[signature.having("x")[0]].data.ndim, ranks[0] if subject.kind != "softmax" else 4)]
    if signature.having("axis"):
        ranks = [max(ranks[0], 2)]
    alone = subject.root if subject.root and not subject.root.is_batched and subject.kind != "softmax" else None
    if call and alone and ranks == [4] and len(call.values[signature.having("x")[0]].data) == alone.probe.length:
        return []  # tokens, groups, heads and channels: none of our layouts
    layouts = [layout for rank in ranks for layout in LAYOUTS_BY_RANK[rank]]
    if subject.kind == "attention" and 3 in ranks and mentions(subject.definition, "heads"):
        layouts.insert(layouts.index("batch first") + 1, "heads side by side")
    if call is not None and ranks == [4] and call.values[signature.having("x")[0]].data.shape[1] == PROBE.length:
        return layouts[::-1]  # the file passes the tokens before the heads, which may be the caller's slip
    if (
        call is not None
        and ranks == [4]
        and subject.kind != "softmax"
        and subject.root
        and _is_plain(subject.root.probe)
    ):
        return layouts[:1]  # its caller shows where the tokens are
    return [
        name for name in layouts if name != "columns" or (subject.kind == "softmax" and not signature.having("axis"))
    ]


def _is_plain(case: Case) -> bool:
    """Whether its sizes all differ, so that a shape tells its axes apart."""
    return len({case.batch, case.length, case.heads, case.head_size}) == 4 and case.length == PROBE.length


def _shapes(subject: Harness, signature: Signature, call: Call | None) -> list[str]:
    """The kinds that differ in which inputs they take."""
    if subject.weightless or subject.kind == "additive":
        return [subject.kind]
    if signature.having("n_train") or names.matches(
        ".*(table|tabular|tab[a-z]*(block|layer)).*", subject.definition.name
    ):
        return ["table_block"] if not signature.tokens else ["gpt"]
    alone = "gpt" if signature.tokens else "block"
    paired = "encoder_decoder" if signature.tokens else "decoder_block"
    others = signature.having("memory") or (signature.having("key") if len(signature.having(*STREAMS)) > 2 else [])
    if not others:
        return [alone]
    if call is not None:
        distinct = others[0] in call.values and call.values[others[0]] is not call.values.get(signature.having("x")[0])
        return [paired, alone] if distinct else [alone]
    return [paired, alone]
