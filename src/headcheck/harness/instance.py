"""One subject inside one build: the object to call, its weights, and the sizes of its inputs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from ..tracing import Call, Trace
from .building.free_weights import FreeWeights
from .building.recipe import Build
from .building.supply import parameters
from .calling.entries import entry
from .calling.scoring import with_logits
from .calling.signature import STREAMS, WITH_HEADS
from .case import Case, Size
from .errors import NotApplicable
from .text import names
from .weights import Weight, follow, leave_training_mode, make_traceable, randomise, weights_of, widen

if TYPE_CHECKING:
    from .harness import Harness


@dataclass(eq=False)
class Instance:
    build: Build
    owner: Any  # a module, an object or a function
    function: Callable[..., Any]
    widths: dict[str, int]  # by stream
    given: dict[str, Any] = field(default_factory=dict)  # the arguments that are the same at every call
    weights: list[Weight] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)  # what has been read from its weights, by its reader's key
    traces: dict[tuple[int, int, int], Trace] = field(default_factory=dict)  # by batch, length and keys

    @cached_property
    def dtype(self) -> torch.dtype:
        """Of its inputs. Some code makes all its weights float64, whatever the default is."""
        own = {weight.array.dtype for weight in self.weights}
        return torch.float64 if own == {torch.float64} else self.build.dtype

    @property
    def unfilled(self) -> list[Weight]:
        """The weights that the code gave no starting value."""
        return [weight for weight in self.weights if id(weight.array) in self.build.unfilled]

    def draw_weights(self) -> None:
        """Each weight is drawn once, however many instances share it."""
        self.weights = [weight for weight in self.weights if not nn.parameter.is_lazy(weight.array)]
        build = self.build
        undrawn = [weight for weight in self.weights if id(weight.array) not in build.drawn]
        if build.size.flavour != "fresh" or not isinstance(self.owner, nn.Module):
            randomise(undrawn, build.size.width, seed=len(build.drawn))
        else:  # a model that is only ever loaded from a checkpoint leaves its weights empty
            empty = [weight for weight in undrawn if not weight.tensor.is_meta and weight.tensor.isnan().any()]
            build.unfilled |= {id(weight.array) for weight in empty}
            randomise(empty, build.size.width, seed=len(build.drawn))
        build.drawn |= {id(weight.array): weight.array for weight in undrawn}


def switch_of(owner: Any) -> str | None:
    """The constructor argument that makes it causal or not."""
    wanted = parameters(type(owner)) if not callable(owner) or hasattr(type(owner), "forward") else {}
    named = (name for name in wanted if names.setting_role(name) == "causal")
    return next((name for name in named if wanted[name].default is not None), None)


def make_instance(
    subject: Harness, case: Case, size: Size, causal: bool | None, context: Callable[[], Call]
) -> Instance:
    """`causal` is for the subject's own switch; `context` gives the call that the root makes to it."""
    build = subject.recipe.build(size)
    call = context() if subject.root else None
    is_transient = call is not None and call.owner is not None and not subject.path  # as in `Attention()(q, k, v)`
    owner, rebuilt = (call.owner, False) if call and is_transient else _owner(subject, build, causal)
    if call is None or rebuilt:
        leave_training_mode(owner)
    function = entry(owner, subject.signature.method)
    function = with_logits(function) if subject.signature.hides_logits else function
    instance = Instance(build, owner, function, _widths(subject, case, size, owner, call))
    if call is None:
        instance.given = _free_arguments(subject, build)
    else:
        instance.given = {name: call.arguments[name] for name in subject.signature.having("parent")}
    held = [*weights_of(owner, build.root), *weights_of(instance.given)]
    if call is None:
        instance.weights = [*build.weights, *weights_of(instance.given)]
    else:  # by now it may also hold tensors from earlier calls, and be passed tables
        instance.weights = [
            weight
            for weight in held
            if id(weight.array) in build.drawn or (rebuilt and weight.holder is not instance.given)
        ]
    return instance


def _owner(subject: Harness, build: Build, causal: bool | None) -> tuple[Any, bool]:
    if subject.root is None:
        return build.root, False
    if not subject.definition.is_class:
        return build.namespace.get(subject.definition.key), False
    try:
        owner = follow(build.root, subject.path)
    except KeyError:
        raise NotApplicable(f"{subject.root.name} does not hold it at this size") from None
    switch = switch_of(owner)
    if causal is None or switch is None or type(owner) not in build.arguments:
        return owner, False
    arguments = build.arguments[type(owner)]
    if arguments.get(switch, parameters(type(owner))[switch].default) == causal:
        return owner, False
    with subject.recipe.running(build.dtype):
        known = {name: value for name, value in arguments.items() if name in parameters(type(owner))}
        owner = type(owner)(**{**known, switch: causal})
    widen(owner, build.dtype)
    make_traceable(owner)
    return owner, True


def _widths(subject: Harness, case: Case, size: Size, owner: Any, call: Call | None) -> dict[str, int]:
    signature = subject.signature
    heads = case.heads if signature.layout in WITH_HEADS else 1
    if call is not None:
        seen = {
            signature.roles[n]: call.values[n].data.shape[-1] for n in signature.having(*STREAMS) if n in call.values
        }
        width = seen.get("x", case.width)
        keys = seen.get("key", seen.get("memory", width))
        return {"x": heads * width, "memory": heads * keys, "values": heads * seen.get("value", keys)}
    is_bare = subject.kind in ("attention", "rope") and subject.weightless
    width = (case.heads if signature.has_heads else 1) * case.head_size if is_bare else size.width
    if subject.definition.is_class and not subject.varies("width"):
        width = _own_width(owner) or width
    return dict.fromkeys(("x", "memory", "values"), width)


def _own_width(owner: Any) -> int | None:
    for weight in weights_of(owner):
        if not nn.parameter.is_lazy(weight.array) and weight.tensor.numel() > 1:
            reads_last = isinstance(weight.holder, (nn.Linear, nn.Embedding, nn.MultiheadAttention))
            shape = weight.array.shape
            return int(shape[-1] if reads_last or shape[0] == 1 else shape[len(shape) == 3])  # or a stack of matrices
    return None


def _as_setting(name: str) -> str:
    """Where `positions` is a size, it is how many there are."""
    return "n_positions" if names.role_in(names.ARGUMENTS, name) == "positions" else name


def _free_arguments(subject: Harness, build: Build) -> dict[str, Any]:
    signature, supplier = subject.signature, build.supplier
    given = {name: supplier.value(_as_setting(name), short=True) for name in signature.having("setting")}
    if wanted := signature.having("weight"):
        one_head = len(wanted) == 3 and "heads" not in supplier.used
        style = str(subject.recipe.hints.get("*weights", "in, out"))
        maker = FreeWeights(subject.recipe.outline, build.size, signature.numpy, style, one_head)
        with subject.recipe.running(build.dtype):
            given |= {name: maker.make(subject.definition, name) for name in wanted}
        make_traceable(given)
    return given
