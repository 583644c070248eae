"""Finds a way to build and call a subject, by trying the likely ones until its attention runs along the tokens."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ...stages import Anatomy, wire
from ...tracing import Call, arrays_in
from ..building.free_weights import is_weight_name
from ..building.inference import infer_roles
from ..building.recipe import Recipe
from ..calling.entries import entry, method_of
from ..calling.signature import STREAMS, Signature, readings, results_in
from ..case import CONTEXTS, PROBE, VOCABULARY, Case, Size
from ..errors import Blocked, Crash, Hollow, NotApplicable, TooLarge, Unbound
from ..harness import Harness, Limits
from ..intent.classifying import NoComponent, pools_the_samples
from ..intent.guessing import halves, has_waves, rotary_step
from ..text import names
from ..text.syntax import words
from ..unit import Unit
from ..weights import modules_in
from .blaming import Failure, blamed
from .masks import stand_ins
from .small_parts import is_right_additive, misfit

# Other readings of names that have two meanings, and other ways to store a function's weights.
OTHER_HINTS: list[dict[str, str | int]] = [
    {"*image": "own"},
    {"hidden": "width"},
    {"head_size": "width"},
    {"*weights": "out, in"},
    {"*weights": "per head"},
    {"width": "head_size"},
]
LAYOUTS_BY_RANK = {
    4: ["heads first", "heads second"],
    3: ["batch first", "sequence first"],
    2: ["unbatched", "columns"],
    1: ["one vector"],
}


def find_calling(subject: Harness, call: Call | None = None) -> Harness:
    """With its recipe, signature and probe settled, or else with what stands in the way."""
    failures: list[tuple[Harness, Failure]] = []
    for recipe, case in _trials(subject):
        if failures and isinstance(failures[0][1], TooLarge):  # and other readings would make it no smaller
            break
        working: list[tuple[int, Harness]] = []
        for attempt in _attempts(subject.but(recipe=recipe, probe=case), call, failures):
            try:
                working.append(_try(attempt))
            except (Crash, Hollow, Unbound, Blocked) as failure:
                failures.append((attempt, failure))
                continue
            except NotApplicable:
                continue
            if not working[-1][0]:
                break
        if working:
            first = failures[0][1] if failures and case != subject.limits.apply(PROBE) else None
            stumble = first if isinstance(first, Crash) and not first.refusal else None
            found = min(working, key=lambda pair: pair[0])[1]
            if first and not stumble and case.head_size == _own_head_size(recipe) != PROBE.head_size:
                found = found.but(limits=replace(found.limits, head_size=case.head_size))  # it refuses others
            return found.but(runs=True, stumble=stumble)
    if not failures:
        return subject.but(failure=Unbound("headcheck cannot tell which of its arguments are the inputs."))
    attempt, telling = _most_telling(failures)
    return attempt.but(failure=blamed(attempt, telling))


def _trials(subject: Harness) -> Iterator[tuple[Recipe, Case]]:
    """First other readings of the code, at the usual size; then the sizes at which slips stay hidden."""
    probe, recipe = subject.limits.apply(PROBE), subject.recipe
    if subject.root is None and subject.definition.is_class and not recipe.is_live:
        recipe = infer_roles(recipe.but({"*image": "small"}) if subject.kind == "vision" else recipe, _size(probe))
    yield recipe, probe
    if subject.root is not None:
        yield recipe, subject.root.probe
    else:
        used = recipe.supplier.used if recipe.supplier else set()
        for hints in OTHER_HINTS:
            if hints.keys() & {*used, *recipe.hints} or ("*weights" in hints and not subject.definition.is_class):
                yield recipe.but(hints), probe
        yield recipe.but({}, torch.float32), probe
    for case in (
        probe.but(keys=probe.length),
        probe.but(length=CONTEXTS[0], keys=CONTEXTS[0]),
        probe.but(batch=probe.heads),
        probe.but(batch=probe.length, keys=probe.length),
    ):
        yield recipe, case
    if subject.root is None and not recipe.is_live:
        yield from ((recipe, probe.but(heads=heads, head_size=size)) for heads, size in _typed_sizes(subject, recipe))
    yield recipe, probe.but(batch=1)


def _typed_sizes(subject: Harness, recipe: Recipe) -> list[tuple[int, int]]:
    """The numbers of heads and head sizes that the code may have been written for. Large ones are slow to try."""
    own = recipe.supplier.defaults if recipe.supplier else {}
    typed = subject.recipe.outline.typed_numbers(subject.recipe.factory or subject.definition)
    numbers = sorted({number for number, _ in typed if 2 < number <= 1024}, reverse=True)[:3]
    heads = own.get("heads", 8)
    sizes = [(PROBE.heads, size) for size in [_own_head_size(recipe)] if 0 < size <= 256]
    sizes += [(heads, own.get("width", 0) // heads or 8)] * bool(numbers)
    sizes += [(4, n // 4) for n in numbers if n % 8 == 0] + [(2, n) for n in numbers if n <= 128]
    return list(dict.fromkeys([*sizes, *((n, 8) for n in numbers if n <= 16), (8, 8), (1, 8)]))


def _own_head_size(recipe: Recipe) -> int:
    """By the code's defaults, or 0."""
    own = recipe.supplier.defaults if recipe.supplier else {}
    return own.get("head_size") or (own.get("width", 0) // own["heads"] if own.get("heads") else 0)


def _size(case: Case) -> Size:
    return Size(case.heads, case.head_size, case.layers, case.context)


def _attempts(subject: Harness, call: Call | None, failures: list[Any]) -> Iterator[Harness]:
    recipe, case = subject.recipe, subject.probe
    try:
        function, method = _function(subject, recipe, case, call)
    except (Crash, Unbound, Hollow) as failure:
        failures.append((subject, failure))
        return
    is_weight: Callable[[str], bool] = lambda name: is_weight_name(recipe.outline, subject.definition, name)  # noqa: E731
    for reading in readings(function, is_weight, call):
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
    build = subject.recipe.build(_size(subject.probe))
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
            return recipe.build(_size(case)).namespace.get(subject.definition.key), ""  # type: ignore[return-value]
        return getattr(call.owner, call.code.co_name), call.code.co_name
    root = recipe.build(_size(case)).root
    if not subject.definition.is_class:
        return root, ""
    method = method_of(root)
    return entry(root, method), method


def _meanings(subject: Harness, signature: Signature, call: Call | None) -> list[Signature]:
    """A position encoding may be given the embeddings, the sizes of its table, or the positions themselves."""
    first = next(iter(signature.roles), "")
    if subject.kind != "positions" or call is not None:
        return [signature]
    if names.role_in(names.ARGUMENTS, first) == "positions":
        return [signature.but(roles=signature.roles | {first: "positions"}), signature]
    sized = signature.but(roles=dict.fromkeys(signature.required, "setting"))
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


def _try(subject: Harness) -> tuple[int, Harness]:
    """How far from right the code looks when it is called in this way, and what that call has shown."""
    if subject.root is None and subject.signature.tokens:
        subject = subject.but(limits=replace(subject.limits, vocabulary=_vocabulary(subject)))
    subject = _with_targets(subject)
    if index := _result_index(Unit(subject, subject.in_layout(subject.probe))):
        subject = subject.but(signature=subject.signature.but(result=index))
    unit, layout = Unit(subject, subject.in_layout(subject.probe)), subject.signature.layout
    if subject.kind == "rope" and subject.root is None and _makes_tables(unit):
        raise NoComponent("a table of angles, which is checked in the attention that uses it")
    if subject.weightless:
        return misfit(unit), subject
    anatomy = unit.dissect(unit.input())
    if subject.kind == "additive":
        if "memory" not in anatomy.output.origins:
            raise Hollow("Its output does not depend on the keys.")
        return not is_right_additive(unit), subject
    oddness = 0 if subject.kind == "vision" else _oddness(unit, anatomy)
    if subject.masks and not torch.as_tensor(anatomy.output.data).isfinite().all():
        return 5, subject
    if layout != "batch first" and subject.root is None:
        if oddness > 1:
            raise Unbound("It runs in this layout, but its attention is not over the tokens.")
        if layout == "sequence first" and pools_the_samples(unit, anatomy):
            raise Unbound("It runs in this layout, but gives no result for each sample.")
    return oddness, subject


def _makes_tables(unit: Unit) -> bool:
    """It takes only a length from its input, and returns the cosines and the sines."""
    trace = unit.trace(unit.input())
    results = [trace.value_of(array) for array in results_in(trace.result)]
    return len(results) == 2 and not any(value and value.live for value in results)


def _with_targets(subject: Harness) -> Harness:
    """Some models return the tokens that they choose, and their scores only when they are given targets."""
    signature = subject.signature
    if not signature.tokens or not signature.having("targets") or "targets" in signature.fixed:
        return subject
    unit = Unit(subject, subject.in_layout(subject.probe))
    result = unit.run(unit.input())[0]
    if results_in(result) or not arrays_in(result):
        return subject
    return subject.but(signature=signature.but(fixed=signature.fixed | {"targets": 1}))


def _result_index(unit: Unit) -> int:
    """Among several results: a model's scores for its vocabulary, or else the first that is no table of weights."""
    arrays, case = results_in(unit.run(unit.input())[0]), unit.case
    if not unit.subject.is_model:
        return next((at for at, array in enumerate(arrays) if array.shape[-1] not in (1, case.length, case.keys)), 0)
    index = next((at for at, array in enumerate(arrays) if unit.subject.limits.vocabulary in array.shape[1:]), 0)
    if arrays and arrays[index].shape[:-1] == (case.batch, case.length - 1):
        raise Unbound("It drops its last token itself. Shift the targets outside `forward` to have it checked.")
    return index


def _vocabulary(subject: Harness) -> int:
    build = subject.recipe.build(_size(subject.probe))
    tables = [module.num_embeddings for module in modules_in(build.root) if isinstance(module, nn.Embedding)]
    return VOCABULARY if "vocabulary" in build.supplier.used or not tables else min(VOCABULARY, tables[0])


def _oddness(unit: Unit, anatomy: Anatomy) -> int:
    kind, length, signature = unit.subject.kind, unit.case.length, unit.subject.signature
    needs_memory = kind in ("gpt", "block") and signature.required.intersection(signature.having("memory"))
    if needs_memory and (signature.tokens or (len(anatomy.attentions) > 1 and anatomy.feed_forwards)):
        raise Unbound("It needs a second sequence.")
    if kind in ("decoder_block", "encoder_decoder"):
        sides = {stream for part in anatomy.embeddings for stream in part.output.origins}
        if len(anatomy.attentions) < 2 or not anatomy.feed_forwards or (kind == "encoder_decoder" and len(sides) < 1):
            return 4
    own = [part for part in anatomy.attentions if part.sources["key"].origins == part.source.origins >= {"x"}]
    if not own or kind == "table_block":
        return 3 * (kind == "decoder_block")
    site, source = own[0].sites[0], own[0].source
    if source.size != unit.case.batch * length * source.data.shape[-1] and anatomy.embeddings:
        return 2 + (not unit.subject.is_batched)
    along_tokens = (
        site.queries[0].data.shape[-2] == length
        if site.weights is None
        else list(site.scores.outputs[0].data.shape).count(length) > 1
    )
    tables = [term for term in wire(anatomy).main.entry if not term.live] if anatomy.embeddings else []
    positions_agree = all(length in table.data.shape for table in tables)
    # `nn.MultiheadAttention` takes the sequence first unless it is told otherwise, which is often overlooked.
    modules = modules_in(unit.instance.owner)
    library = any(isinstance(module, nn.MultiheadAttention) and not module.batch_first for module in modules)
    return (1 if library else 2) * (not along_tokens) + (2 if library else 1) * (not positions_agree)


def _most_telling(failures: list[tuple[Harness, Failure]]) -> tuple[Harness, Failure]:
    """The first way of calling it is the likeliest; but one that got as far as a result says more."""
    if names.matches("(?s).*(double|float64).*", str(failures[0][1])):  # that is our own type, so try theirs
        failures = [pair for pair in failures if pair[0].recipe.dtype == torch.float32] or failures
    return next((pair for pair in failures if isinstance(pair[1], Hollow)), failures[0])


def first_limits(subject: Harness) -> Limits:
    """The limits that the text shows."""
    outline, maker = subject.recipe.outline, subject.recipe.factory or subject.definition
    normalises = any(
        "norm" in name.lower() for used in outline.closure(maker) for name in (used.name, *words(used.node))
    )
    rotates = has_waves(outline, maker) or subject.kind == "rope"
    step = rotary_step(outline, maker) if rotates else 2 if halves(outline, maker) else 1
    return Limits(step=step, normalises=normalises)
