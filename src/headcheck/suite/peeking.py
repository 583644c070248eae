"""What the properties want to know of a run's insides, though the code returns none of it."""

from __future__ import annotations

import ast

import torch
from torch import Tensor

from ..forms import Layer
from ..forms.mask import written_fills
from ..harness import Case, Harness, Inputs, NotApplicable, Unit
from ..harness.case import WINDOW
from ..harness.text import names
from ..harness.text.syntax import nodes, word
from ..harness.weights import modules_in
from ..stages.ops import constants, is_product
from ..tracing import Op, Replay, numbers
from .compare import some


def known_layers(unit: Unit, *stages: str, inputs: Inputs | None = None) -> list[Layer]:
    """The attention layers in which none of these stages has a new ingredient."""
    judged = unit.judged(inputs)
    unknown = {verdict.part for verdict in judged.of_attention if not verdict.fails and verdict.stage in stages}
    layers = [layer for layer in judged.layers if layer.part not in unknown]
    if not layers:
        raise NotApplicable("its attention has a form of its own")
    return layers


def with_something_hidden(subject: Harness, case: Case) -> Unit:
    """A case that hides nothing gets a mask or, for code that takes none, is made causal."""
    return subject.build(case if case.causal or case.masked else case.but(masked=True, causal=not subject.masks))


def hiding_layers(unit: Unit) -> list[Layer]:
    """The attention layers that should hide some key from a real query."""
    layers = known_layers(unit, "weights", "mask", "scores")
    return some((layer for layer in layers if (layer.real & ~layer.allowed).any()), "no key is hidden")


def attention_weights(unit: Unit, inputs: Inputs) -> Tensor:
    """The weights that the code mixes its values with, (batch, heads, queries, keys), though it never returns them."""
    layer = unit.judged(inputs).masking("self")[0]
    if layer is None:
        raise NotApplicable("its attention weights are never held in one tensor")
    return layer.core.weights


def renormalises(layer: Layer) -> bool:
    """Whether it masks after the softmax."""
    later = [op for op in layer.steps if layer.softmax and op.index > layer.softmax.index and layer.core.direct]
    return any(constants(op) for op in later if op.name in ("mul", "masked_fill", "where"))


def dropout_on_scores(unit: Unit) -> Op | None:
    for layer in unit.judged().layers:
        early = [op for op in layer.steps if layer.softmax and op.index < layer.softmax.index]
        if found := next((op for op in early if op.name == "dropout"), None):
            return found
    return None


def mask_fill(layer: Layer) -> float:
    """The highest number that stands in for a hidden score."""
    if not layer.core.direct:
        return max(written_fills(layer).values(), default=-torch.inf)
    flat = layer.core.at(0.0)[0]
    fills = flat[layer.hidden & (flat < -10)]
    return float(fills.max()) if len(fills) else -torch.inf


def with_silent_branches(unit: Unit) -> Tensor:
    """The output, had each attention and feed-forward given zeros."""
    anatomy = unit.anatomy
    if not unit.wiring.main.complete and any(found.new for found in unit.wiring.main.breaks):
        raise NotApplicable("it has further steps beside its branches")
    silent = [value for part in anatomy.sublayers for value in (part.output, *getattr(part, "spills", []))]
    output = Replay(silent, [anatomy.output])(*(value.data * 0 for value in silent))[0]
    return unit.as_ours(output, unit.input())


def works_in_tiles(subject: Harness) -> bool:
    """Whether it steps through its keys, and holds nothing that limits their number."""
    loops = [node for node in nodes(subject.definition.node) if isinstance(node, ast.Call) and word(node) == "range"]
    tiled = subject.signature.having("tile") or any(len(loop.args) == 3 for loop in loops)
    limited = subject.signature.having("parent") or (subject.varies("context") and subject.definition.is_class)
    return subject.weightless and bool(tiled) and not limited


def ignores_its_window(subject: Harness) -> bool:
    """Whether the code holds or reads the window that it was told, and no layer of a deep stack keeps to one."""
    root = subject.root or subject
    if "window" not in root.memo.facts:
        unit = root.build(root.probe.but(layers=6, length=7, keys=7, causal=True))
        judged = unit.judged()
        held = [item for module in modules_in(unit.instance.owner) for item in vars(module).items()]
        held += [item for call in unit.anatomy.trace.calls for item in call.arguments.items()]
        held += [
            (s.name, WINDOW) for op in unit.anatomy.trace.ops if not op.live_inputs for s in judged.frame.settings(op)
        ]
        told = any(names.setting_role(name) == "window" and type(size) is int and 0 < size < 7 for name, size in held)
        narrow = any(layer.window or "pattern" in layer.features for layer in judged.layers)
        sound = len(judged.layers) > 0 and not any(v.stage == "mask" for v in judged.of_attention)
        root.memo.facts["window"] = told and sound and not narrow
    return subject.windowed and bool(root.memo.facts["window"])


def additive_weights(unit: Unit) -> Tensor:
    """What the values are multiplied by, or else what is returned: (batch, queries, keys)."""
    case, anatomy = unit.case, unit.anatomy
    mixing = [op for op in anatomy.ops if is_product(op) or (op.name == "mul" and len(op.live_inputs) == 2)]
    made = [value for value in (mixing[-1].inputs if mixing else [anatomy.output]) if "x" in value.origins]
    if not made or made[-1].size != case.batch * case.length * case.keys:
        raise NotApplicable("its attention weights are never held in one tensor")
    return numbers(made[-1].data).reshape(case.batch, case.length, case.keys)
