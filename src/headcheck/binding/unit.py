"""A unit is a subject built for one case. It makes inputs, runs the code on them, and gives the oracle's answer."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from ..anatomy import Anatomy, Wiring, dissect, wire
from ..anatomy.body import end_of_body
from ..oracle import AttentionLayer, Network
from ..tracing import Array, Call, Trace, arrays_in, record, tensor
from .calling import arguments, output_array, to_ours
from .case import Case, Size
from .drawing import draw_input, draw_masks
from .errors import Blocked, Hollow, Unbound, learner_code
from .expecting import expected
from .inputs import Inputs
from .instance import Instance, make_instance
from .masks import MaskForm
from .reading import Choices, read_attention, read_network
from .signature import WITH_HEADS
from .weights import modules_in, walk

if TYPE_CHECKING:
    from .subject import Subject

FEWEST_ATTENTIONS = {"head": 1, "multi_head": 1, "decoder_block": 2, "table_block": 2}


class Unit:
    def __init__(self, subject: Subject, case: Case, flavour: str = "random", extra_width: int = 0) -> None:
        self.subject, self.case, self.flavour = subject, case, flavour
        self._usual: Inputs | None = None  # most checks start from the same input
        self._outputs: WeakKeyDictionary[Inputs, Tensor] = WeakKeyDictionary()
        self.heads = case.heads if subject.signature.layout in WITH_HEADS and subject.kind != "softmax" else 1
        root = subject.root or subject
        switched = case.causal if subject.causal == "switch" and not subject.causal_by_mask else None
        outer = None
        if root.causal == "switch" and not root.causal_by_mask:
            outer = case.causal
        size = Size(case.heads, case.head_size, case.layers, case.context, outer, flavour, extra_width)
        if (size, switched) not in subject.instances:
            self.size = size
            self.instance = make_instance(subject, case, size, switched, lambda: self._call_from_root(1, 1))
            self._draw_weights()
            subject.instances[size, switched] = self.instance
        self.size, self.instance = size, subject.instances[size, switched]

    # Inputs

    def input(self, cross: bool = False) -> Inputs:
        """With `cross`, an attention layer reads another sequence, of another length."""
        if cross:
            return draw_input(self, cross)
        self._usual = self._usual or draw_input(self, cross)
        return self._usual

    def masked(self, inputs: Inputs, forms: list[MaskForm]) -> Inputs:
        """The inputs with a random mask in each of these forms, and an open one wherever the code needs one."""
        return draw_masks(self, inputs, forms)

    # Running

    def __call__(self, inputs: Inputs, gradients: bool = False) -> Tensor:
        if gradients:
            return self.afresh(inputs, gradients)
        if inputs not in self._outputs:
            self._outputs[inputs] = self.afresh(inputs)
        return self._outputs[inputs]

    def afresh(self, inputs: Inputs, gradients: bool = False) -> Tensor:
        if self.subject.tapped:
            return self.output_of(self.dissect(inputs, gradients), inputs)
        return inputs.without_padding(to_ours(self, self.output_in(self.run(inputs, gradients)[0]), inputs))

    def run(self, inputs: Inputs, gradients: bool = False) -> tuple[Any, dict[str, Array]]:
        """Whatever the code returns, and the streams as it left them."""
        given, streams = self._ready_for(inputs)
        with self.running(gradients):
            return self.instance.function(**given), streams

    def without_dropout(self, inputs: Inputs) -> Tensor:
        if self.subject.tapped:
            return self.afresh(inputs)
        trace = self.trace(inputs)
        return (
            self.afresh(inputs)
            if trace.error
            else inputs.without_padding(to_ours(self, self.output_in(trace.result), inputs))
        )

    def output_in(self, result: Any) -> Array:
        return output_array(result, self.subject.signature.result)

    def output_dtype(self, inputs: Inputs) -> Any:
        return self.output_in(self.run(inputs)[0]).dtype

    def streams_after_and_before(self, inputs: Inputs) -> list[tuple[Tensor, Tensor]]:
        pairs = zip(self.run(inputs)[1].values(), arguments(self, inputs)[1].values(), strict=True)
        return [(tensor(after).double(), tensor(before).double()) for after, before in pairs]

    def trace(self, inputs: Inputs, gradients: bool = False) -> Trace:
        """A run with dropout left out. It ends early, and holds the error, if the code raises."""
        given, streams = self._ready_for(inputs)
        weights = [weight.array for weight in self.instance.weights]
        with self.running(gradients):
            return record(lambda: self.instance.function(**given), streams, weights, self._owns)

    def dissect(self, inputs: Inputs, gradients: bool = False) -> Anatomy:
        trace = self.trace(inputs, gradients)
        with learner_code(self._owns):
            if trace.error is not None:
                raise trace.error
        output = trace.value_of(self.output_in(trace.result))
        if output is None or not output.live:
            raise Hollow("Its output does not depend on its input.")
        anatomy = dissect(trace, output)
        return dissect(trace, end_of_body(anatomy)) if self.subject.tapped else anatomy

    def output_of(self, anatomy: Anatomy, inputs: Inputs) -> Tensor:
        output = anatomy.output.data
        return inputs.without_padding(
            to_ours(self, output.swapaxes(0, 1) if self.subject.turns_inside else output, inputs)
        )

    @contextmanager
    def running(self, gradients: bool = False) -> Iterator[None]:
        with self.subject.recipe.running(self.instance.build.dtype), torch.set_grad_enabled(gradients):
            yield

    @contextmanager
    def training(self) -> Iterator[None]:
        modules = modules_in(self.instance.owner)
        try:
            for module in modules:
                module.training = True
            yield
        finally:
            for module in modules:
                module.training = False

    @contextmanager
    def changed_weights(self) -> Iterator[None]:
        """Whatever is done to the weights inside this is undone after it."""
        saved = [(weight.tensor.detach(), weight.tensor.detach().clone()) for weight in self.instance.weights]
        try:
            yield
        finally:
            for weight, numbers in saved:
                weight.copy_(numbers)

    def passed_down(self, inputs: Inputs) -> dict[str, Any]:
        """The arguments that the file itself supplies. Tables, such as rotary angles, depend on the length."""
        given = self.instance.given
        learned = {id(weight.array) for weight in self.instance.weights}
        sized = self.subject.kind == "positions" or any(
            id(array) not in learned for array in arrays_in(list(given.values()))
        )
        if self.subject.root is None or not given or not sized:
            return given
        call = self._call_from_root(len(inputs.x), inputs.x.shape[1])
        return {name: call.arguments[name] for name in given}

    # The oracle

    @property
    def choices(self) -> Choices:
        """The subject's, at this size."""
        choices = self.subject.choices
        return replace(choices, sinusoid=choices.sinusoid.for_context(self.size.context))

    @property
    def anatomy(self) -> Anatomy:
        """Of one token, on which every reshape is harmless."""
        if self.instance.anatomy is None:
            one = self.at(batch=1, length=1, keys=1, masked=False, magnitude=1.0, seed=1)
            anatomy = one.dissect(one.input())
            if any(part.source.size != part.source.data.shape[-1] for part in anatomy.sublayers):
                raise Hollow("One token in does not stay one token on the way through.")
            if len(anatomy.attentions) < FEWEST_ATTENTIONS.get(self.subject.kind, 0):
                raise Unbound("It takes another path for a single token, so its weights cannot be read.")
            self.instance.anatomy = anatomy
        return self.instance.anatomy

    @property
    def wiring(self) -> Wiring:
        self.instance.wiring = self.instance.wiring or wire(self.anatomy)
        return self.instance.wiring

    @property
    def attentions(self) -> list[AttentionLayer]:
        """In the order in which they run, before any style is given to them."""
        if self.instance.attentions is None:
            parts = [] if self.subject.weightless else self.anatomy.attentions
            self.instance.attentions = [read_attention(part) for part in parts] or [AttentionLayer(self.heads)]
        return self.instance.attentions

    @property
    def network(self) -> Network:
        if self.instance.network is None:
            attentions = self.attentions if self.anatomy.attentions else []
            self.instance.network = read_network(self.anatomy, self.wiring, attentions, self.choices)
        return self.instance.network

    def expected(self, inputs: Inputs) -> Tensor:
        """What PyTorch's own operations give, with the code's weights and in its design."""
        return expected(self, inputs)

    def at(self, **changes: Any) -> Unit:
        """The same instance, for inputs of another shape."""
        other = object.__new__(Unit)
        other.__dict__.update(vars(self), case=self.case.but(**changes), _usual=None, _outputs=WeakKeyDictionary())
        return other

    def _owns(self, file: str) -> bool:
        return self.subject.recipe.outline.program.owns(file)

    def _draw_weights(self) -> None:
        instance: Instance = self.instance
        if any(nn.parameter.is_lazy(weight.array) for weight in instance.weights):
            self.run(self.input())
        instance.draw_weights()

    def _ready_for(self, inputs: Inputs) -> tuple[dict[str, Any], dict[str, Array]]:
        """The arguments. A cache that is kept in the module must fit them, and not be tied to the last call's graph."""
        found = arguments(self, inputs)
        if not inputs.options.get("offset"):
            self.subject.recipe.set_up_caches(self.instance.build, len(inputs.x))
        if self.subject.signature.having("offset", "positions", "use_cache", "parent"):
            for _, member, _ in walk(self.instance.owner):
                if isinstance(member, Tensor) and member.grad_fn is not None and member._base is None:
                    member.detach_()
        return found

    def _call_from_root(self, batch: int, length: int) -> Call:
        root = self.subject.root
        assert root is not None
        causal = root.causal == "always" or bool(self.size.causal)
        shapes = [(batch, length, length), (root.probe.batch, root.probe.length, root.probe.keys)]
        case, extra = self.case.but(causal=causal, masked=False, seed=1), self.size.extra_width
        outer = Unit(root, case, self.flavour, extra)
        if not self.subject.signature.having("parent"):  # only the shapes are wanted, and one trace gives those
            outer = Unit(root, case, "random", extra)
        for shape in shapes if (batch, length) == (1, 1) else shapes[:1]:
            if shape not in outer.instance.traces:
                sized = outer.at(batch=shape[0] if root.is_batched else 1, length=shape[1], keys=shape[2])
                outer.instance.traces[shape] = sized.trace(sized.input())
            trace = outer.instance.traces[shape]
            for call in trace.calls:
                if call.code is self.subject.code and (
                    call.owner is None or type(call.owner).__name__ == self.subject.definition.name
                ):
                    return call
        raise Blocked(f"{root.name} fails before it calls this") from trace.error
