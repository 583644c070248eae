"""Judges the stages again with each option switched on.

What an option means is a guess, and some are there to break the model on purpose. So it fails the code only where its
name says that the design stays valid. Otherwise its lines count as checked only if every stage turns out exact.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from torch import nn

from ..forms import Verdict
from ..forms.embed import judge_table
from ..harness import Crash, Harness
from ..harness.errors import RUN_FAILURES
from ..harness.intent.guessing import attends
from ..harness.text import names
from ..harness.text.syntax import words
from ..harness.unit import Unit
from ..harness.using.closed_forms import added_table
from ..harness.weights import modules_in
from .options import LEFT_AT_NONE, Option, options_of, with_option

MOST = 8  # options of one component
_BEFORE = "(use|with|add|apply|enable|do|has|is)?"
_AFTER = "(pos|position|positional|emb|embed|embeddings?|enc|encoding|attn|attention|ffn|mlp|bias|norm)*"
FEATURES = (
    f"{_BEFORE}(rope|rotary|alibi|sinusoidal|sincos|learn(ed|able)|qk(rms|layer)?norm|rms|layernorm|pre|post|normfirst"
    f"|(swi|ge)?glu|gated|relu|gelu|silu|moe|sinks?|(qkv|attn|attention|mlp)?bias){_AFTER}"
)
KERNELS = f"{_BEFORE}(flash|sdpa|fused|efficient|manual|eager|naive){_AFTER}"  # either way gives the same design
PLACEMENTS = f"{_BEFORE}((pre|post)(layer)?(norm|ln)|norm(first|before|after))"  # off means the other one
LAYOUT_SWITCHES = "(is)?(batch|seq|sequence|time)(first|major)"
TAKES_AWAY = "(no(?!rm)|without|disable|skip|remove|ablat).*"
CHORES = (
    ".*(compile|jit|pretrained|load|cuda|gpu|distributed|ddp|checkpoint|debug|verbose|determin).*|set(default|num).*"
)


@dataclass
class Flaw:
    option: Option
    variant: Harness
    message: str
    crash: Crash | None = None


def worth_switching(subject: Harness) -> list[Option]:
    offered = options_of(subject)
    adding = [option for option in offered if _adds_something(option) and subject.kind != "positions"]
    found = [o for o in offered if _other_layout(o, subject) or (o in adding and not _does_chores(o))]
    return sorted(found, key=lambda option: not _keeps_it_valid(option))[:MOST]


def first_flaw(subject: Harness) -> Flaw | None:
    if "flaw" not in subject.memo.facts:
        flaws = (_tried(subject, option) for option in worth_switching(subject))
        subject.memo.facts["flaw"] = next(filter(None, flaws), None)
    return subject.memo.facts["flaw"]  # type: ignore[no-any-return]


def _title(option: Option) -> str:
    return option.other if isinstance(option.other, str) else option.name


def _other_layout(option: Option, subject: Harness) -> str | None:
    """For a switch of the layout, if the code was found to take the one that its usual value says."""
    if not isinstance(option.other, bool) or not names.matches(LAYOUT_SWITCHES, option.name):
        return None
    layouts = ["sequence first", "batch first"][:: 1 if "batch" in option.name.lower() else -1]
    return layouts[option.other] if subject.signature.layout == layouts[option.usual] and option.flow.reads else None


def _adds_something(option: Option) -> bool:
    if option.role in LEFT_AT_NONE or names.matches(KERNELS, _title(option)):
        return True
    if option.other is False and names.matches(PLACEMENTS, option.name):
        return bool(option.flow.reads)
    if isinstance(option.other, bool | str):
        return bool(option.other) and bool(option.flow.reads) and not names.matches(TAKES_AWAY, _title(option))
    return option.role in ("base", "cap") and not option.usual


def _does_chores(option: Option) -> bool:
    guarded = {name for read in option.flow.reads[:1] if read.choice for name in words(read.choice)}
    return any(names.matches(CHORES, name) for name in (_title(option), *guarded))


def _keeps_it_valid(option: Option) -> bool:
    is_number = not isinstance(option.other, bool | str)
    return option.is_valid or is_number or names.matches(f"{FEATURES}|{KERNELS}|{PLACEMENTS}", _title(option))


def _tried(subject: Harness, option: Option) -> Flaw | None:
    variant = with_option(subject, option.name, option.other, option.is_passed)
    if layout := _other_layout(option, subject):
        option = replace(option, is_valid=True)
        variant = variant.but(signature=variant.signature.but(layout=layout))
    elif decoder := _as_decoder(subject, variant):
        option, variant = replace(option, is_valid=True), decoder
    masked = option.role != "window" or option.other is None  # padding in a window may leave a query with no key
    cases = dict.fromkeys(map(variant.fit, [subject.probe, subject.probe.but(causal=True, masked=masked)]))
    with _counted_as_run(subject) as doubts:
        try:
            verdicts = [verdict for case in cases for verdict in _verdicts(variant.build(case))]
        except RUN_FAILURES as error:
            is_theirs = isinstance(error, Crash) and _is_to_blame(error, option, variant)
            doubts += [error] * (not is_theirs)
            return Flaw(option, variant, str(error), error) if is_theirs and isinstance(error, Crash) else None
        failing = [verdict for verdict in verdicts if verdict.fails]
        if failing and all(_counts(verdict, option, subject) for verdict in failing):
            return Flaw(option, variant, failing[0].message)
        doubts += verdicts
    return None


def _as_decoder(subject: Harness, variant: Harness) -> Harness | None:
    """If the option gives a block more attention, and the block then reads a second sequence.

    A name that may also mean a cache counts where it was found to be none.
    """
    offered = subject.signature.having("memory", *["cache"] * (subject.cache is None))
    source = next((name for name in offered if names.matches(names.ARGUMENTS["memory"], name)), None)
    if subject.kind != "block" or source is None:
        return None
    signature = variant.signature.but(roles=variant.signature.roles | {source: "memory"})
    decoder = variant.but(kind="decoder_block", signature=signature)
    try:
        unit = decoder.build(decoder.probe)
        if _attending(unit) <= _attending(subject.build(subject.probe)):
            return None
        steps = unit.trace(unit.input()).ops
    except RUN_FAILURES:
        return None
    return decoder if any("memory" in value.origins for op in steps for value in op.inputs) else None


def _attending(unit: Unit) -> int:
    modules, outline = modules_in(unit.instance.owner), unit.subject.recipe.outline
    own = filter(None, (outline.named(type(module).__name__) for module in modules))
    return sum(map(attends, own)) + sum(isinstance(module, nn.MultiheadAttention) for module in modules)


def _verdicts(unit: Unit) -> list[Verdict]:
    if unit.subject.kind != "positions":
        return unit.judged().verdicts
    verdict = judge_table(added_table(unit), True, None, unit.judged().frame)
    return [verdict] if verdict else []


def _counts(verdict: Verdict, option: Option, subject: Harness) -> bool:
    """A wrong rotation is wrong under any name. Attention that stands alone may be causal only with its window."""
    if option.role == "window" and verdict.stage == "mask":
        return subject.kind == "gpt" or names.matches(names.CAUSAL_PARTS, subject.definition.name)
    return verdict.stage == "turn" or _keeps_it_valid(option)


def _is_to_blame(crash: Crash, option: Option, variant: Harness) -> bool:
    """Not where the option may need a size, an argument or a device that headcheck did not give it."""
    supplier = variant.recipe.supplier
    left_alone = supplier is None or supplier.strange or variant.signature.left_out
    needs_more = left_alone or names.matches(f"{KERNELS}|.*moe", _title(option))
    is_slip = type(crash.error) in (RuntimeError, NameError) or "values to unpack" in str(crash)
    if needs_more or not _keeps_it_valid(option) or not is_slip:
        return False
    try:
        variant.build(variant.probe.but(heads=2, head_size=64)).judged()
    except RUN_FAILURES as again:
        return isinstance(again, Crash) and again.spots == crash.spots
    return False


@contextmanager
def _counted_as_run(subject: Harness) -> Iterator[list[object]]:
    """The lines that run inside this are still listed as not checked, if a doubt is added to the list."""
    coverage = subject.recipe.outline.program.coverage
    ran, built, doubts = set(coverage.ran), set(coverage.built), list[object]()
    yield doubts
    if doubts:
        coverage.ran &= ran
        coverage.built &= built
