"""A unit is a component built for one case. It makes inputs, runs the code on them, and has the run judged."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from ..judge import Judgement
from ..stages import Anatomy, Wiring, dissect
from ..stages.body import end_of_body
from ..tracing import Array, Call, Trace, arrays_in, record, tensor
from .calling.arguments import arguments, output_array, to_ours
from .calling.drawing import draw_input, draw_masks
from .calling.inputs import Inputs
from .calling.masks import MaskForm
from .case import Case, Size
from .errors import Blocked, Crash, Hollow, NotApplicable, learner_code
from .framing import judge
from .instance import Instance, make_instance
from .text import names
from .weights import modules_in, statistics_kept, walk

if TYPE_CHECKING:
    from .harness import Harness


class Unit:
    def __init__(self, subject: Harness, case: Case, flavour: str = "random", extra_width: int = 0) -> None:
        self.subject, self.case, self.flavour = subject, case, flavour
        self._usual: Inputs | None = None  # most checks start from the same input
        self._outputs: WeakKeyDictionary[Inputs, Tensor] = WeakKeyDictionary()
        self._judgements: WeakKeyDictionary[Inputs, Judgement] = WeakKeyDictionary()
        self.heads = case.heads if subject.signature.has_heads and subject.kind != "softmax" else 1
        root = subject.root or subject
        switched = case.causal if subject.causal == "switch" and not subject.causal_by_mask else None
        outer = None
        if root.causal == "switch" and not root.causal_by_mask:
            outer = case.causal
        size = Size(case.heads, case.head_size, case.layers, case.context, outer, flavour, extra_width)
        if (size, switched) not in subject.memo.instances:
            self.size = size
            self.instance = make_instance(
                subject, case, size, switched, lambda: self._call_from_root(1, 1, any_shape=True)
            )
            self._draw_weights()
            subject.memo.instances[size, switched] = self.instance
        self.size, self.instance = size, subject.memo.instances[size, switched]

    # Inputs

    def input(self, cross: bool = False) -> Inputs:
        """With `cross`, an attention layer reads another sequence, of another length."""
        if cross:
            return draw_input(self, cross)
        self._usual = self._usual or draw_input(self, cross)
        return self._usual

    def masked(self, inputs: Inputs, forms: Sequence[MaskForm]) -> Inputs:
        """The inputs with a random mask in each of these forms, and an open one wherever the code needs one."""
        return draw_masks(self, inputs, forms)

    # Running

    def __call__(self, inputs: Inputs, gradients: bool = False) -> Tensor:
        self.subject.memo.note(inputs)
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

    def stream_for(self, inputs: Inputs) -> Array:
        """`inputs.x`, as the code is given it."""
        return arguments(self, inputs)[1]["x"]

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
        return self.as_ours(anatomy.output.data, inputs)

    def as_ours(self, output: Array, inputs: Inputs) -> Tensor:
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
            with statistics_kept(modules):
                yield
        finally:
            for module in modules:
                module.training = False

    @contextmanager
    def changed_weights(self, weights: Sequence[Tensor]) -> Iterator[None]:
        """Whatever is done to these weights inside this is undone after it."""
        saved = [(weight.detach(), weight.detach().clone()) for weight in weights]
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
        sized = sized or any(type(value) is int and names.matches(names.LENGTHS, name) for name, value in given.items())
        if self.subject.root is None or not given or not sized:
            return given
        call = self._call_from_root(len(inputs.x), inputs.x.shape[1])
        return {name: call.arguments[name] for name in given}

    # Judging

    def judged(self, inputs: Inputs | None = None) -> Judgement:
        """The verdicts on each stage of a run, by default on the usual input."""
        inputs = inputs or self.input()
        self.subject.memo.note(inputs)
        if inputs not in self._judgements:
            self._judgements[inputs] = judge(self, inputs)
        return self._judgements[inputs]

    @property
    def anatomy(self) -> Anatomy:
        """The parts of a run on the usual input."""
        return self.judged().anatomy or self.dissect(self.input())

    @property
    def wiring(self) -> Wiring:
        return self.judged().wiring

    def at(self, **changes: Any) -> Unit:
        """The same instance, for inputs of another shape."""
        other = object.__new__(Unit)
        other.__dict__.update(vars(self), case=self.case.but(**changes), _usual=None)
        other._outputs, other._judgements = WeakKeyDictionary(), WeakKeyDictionary()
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
        self.subject.memo.note(inputs)
        found = arguments(self, inputs)
        if not inputs.options.get("offset"):
            self.subject.recipe.set_up_caches(self.instance.build, len(inputs.x))
        if self.subject.signature.having("offset", "positions", "use_cache", "parent"):
            for path, member, holder in list(walk(self.instance.owner)):
                if isinstance(member, Tensor) and member.grad_fn is not None and member._base is None:
                    if isinstance(holder, nn.Module):  # a copy, since a backward pass may yet read the old numbers
                        setattr(holder, path[-1], member.detach().clone())
                    else:
                        member.detach_()
        return found

    def _call_from_root(self, batch: int, length: int, any_shape: bool = False) -> Call:
        root = self.subject.root
        assert root is not None
        causal = root.causal == "always" or bool(self.size.causal)
        shapes = [(batch, length, length), (root.probe.batch, root.probe.length, root.probe.keys)]
        case, extra = self.case.but(causal=causal, masked=False, seed=1), self.size.extra_width
        outer = Unit(root, case, self.flavour, extra)
        if not self.subject.signature.having("parent"):  # only the shapes are wanted, and one trace gives those
            outer = Unit(root, case, "random", extra)
        for shape in shapes if any_shape else shapes[:1]:
            if shape not in outer.instance.traces:
                sized = outer.at(batch=shape[0] if root.is_batched else 1, length=shape[1], keys=shape[2])
                outer.instance.traces[shape] = sized.trace(sized.input())
            trace = outer.instance.traces[shape]
            for call in trace.calls:
                if call.code is self.subject.code and (
                    call.owner is None or type(call.owner).__name__ == self.subject.definition.name
                ):
                    return call
        if trace.error is None:  # a stack may have parts that only some of its layers hold
            raise NotApplicable(f"{root.name} does not call it at this size")
        if Crash(trace.error, self._owns).refusal and not any_shape:
            raise NotApplicable(f"{root.name} refuses this size")
        raise Blocked(f"{root.name} fails before it calls this") from trace.error
