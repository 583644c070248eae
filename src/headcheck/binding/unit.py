"""A unit is a subject built for one case. It makes inputs, runs the code on them, and gives the oracle's answer."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from ..anatomy import Anatomy, Wiring, dissect, wire
from ..anatomy.body import end_of_body
from ..anatomy.ops import is_product
from ..oracle import AttentionLayer, Network, merge_heads, split_heads
from ..oracle.network import Attend
from ..oracle.table import table_attention
from ..tracing import Array, Call, Trace, arrays_in, record, tensor
from .calling import arguments, output_array, to_ours
from .case import FIRST_TOKEN, Case, Size
from .errors import Blocked, Hollow, NotApplicable, Unbound, learner_code
from .inputs import Inputs
from .instance import Instance, make_instance
from .masks import MaskForm
from .reading import read_additive, read_attention, read_network
from .signature import WITH_HEADS
from .weights import modules_in, walk

if TYPE_CHECKING:
    from .subject import Subject

FEWEST_ATTENTIONS = {"head": 1, "multi_head": 1, "decoder_block": 2, "table_block": 2}
TILES = (2, 0, 3, 1, 4)  # 0 stands for one tile that holds everything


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
            return self._draw_input(cross)
        self._usual = self._usual or self._draw_input(cross)
        return self._usual

    def _draw_input(self, cross: bool) -> Inputs:
        subject, case, widths = self.subject, self.case, self.instance.widths
        generator = torch.Generator().manual_seed(case.seed)

        def numbers(*shape: int) -> Tensor:
            return case.magnitude * torch.randn(case.batch, *shape, generator=generator, dtype=torch.float64)

        def tokens(length: int) -> Tensor:
            return torch.randint(FIRST_TOKEN, subject.limits.vocabulary, (case.batch, length), generator=generator)

        shapes = {"softmax": (case.keys,), "table_block": (case.keys, widths["x"])}
        x = (
            tokens(case.length)
            if subject.signature.tokens
            else numbers(case.length, *shapes.get(subject.kind, (widths["x"],)))
        )
        inputs = Inputs(x, causal=case.causal, vocabulary=subject.limits.vocabulary, options=self._options())
        if subject.kind in ("decoder_block", "encoder_decoder"):
            inputs = inputs.but(
                memory=tokens(case.keys) if subject.signature.tokens else numbers(case.keys, widths["memory"])
            )
        elif cross or subject.kind == "additive" or (subject.kind == "attention" and subject.weightless):
            cross = cross or subject.kind == "additive"
            keys = case.keys if cross else case.length
            width = widths["values"] + self.heads * subject.own_value_size
            memory, values = (
                numbers(keys, widths["memory"]),
                numbers(keys, width) if subject.signature.having("value") else None,
            )
            inputs = inputs.but(memory=memory, values=values, direct=True, aligned=not cross)
        return self.masked(inputs, subject.masks if case.masked else [])

    def masked(self, inputs: Inputs, forms: list[MaskForm]) -> Inputs:
        """The inputs with a random mask in each of these forms, and an open one wherever the code needs one."""
        subject, masks = self.subject, {}
        length, other = inputs.x.shape[1], (inputs.x if inputs.memory is None else inputs.memory).shape[1]
        for form in subject.masks:
            role = form.reach[0]
            queries, keys = other if role == "encoder" else length, other if role != "self" or inputs.direct else length
            carries_causal = inputs.causal and subject.causal_by_mask and role == "self" and not form.is_padding
            if form in forms or carries_causal or (subject.needs_masks and form.argument in subject.signature.required):
                mask = form.draw(len(inputs.x), queries, keys, self.case.seed) | (form not in forms)
                # Code that is causal when given no mask may use the caller's in place of its own.
                replaces = subject.causal == "always" and role == "self" and not form.is_padding
                masks[form] = mask.tril() if carries_causal or replaces else mask
        return inputs.but(masks=masks)

    def _options(self) -> dict[str, Any]:
        options = {"tile": TILES[self.case.seed % len(TILES)] or self.case.length, "n_train": self.case.cut}
        return {role: value for role, value in options.items() if self.subject.signature.having(role)}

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
        return self._real_rows(to_ours(self, self.output_in(self.run(inputs, gradients)[0]), inputs), inputs)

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
            else self._real_rows(to_ours(self, self.output_in(trace.result), inputs), inputs)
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
        return self._real_rows(to_ours(self, anatomy.output.data, inputs), inputs)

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
            self.instance.network = read_network(self.anatomy, self.wiring, attentions, self.subject.choices)
        return self.instance.network

    def expected(self, inputs: Inputs) -> Tensor:
        """What PyTorch's own operations give, with the code's weights and in its design."""
        kind, choices, x = self.subject.kind, self.subject.choices, inputs.x
        if kind == "softmax":
            return x.softmax(-1)
        if kind == "rope":
            start = inputs.options.get("offset", 0)
            return merge_heads(choices.rope(split_heads(x, self.heads), torch.arange(start, start + x.shape[1])))
        if kind == "positions":
            return self._with_positions(inputs)
        if self.subject.weightless:
            assert inputs.memory is not None and inputs.values is not None
            layer = AttentionLayer(self.heads, style=choices.styles["self"])
            return layer(x, inputs.memory, inputs.values, inputs.sights["self"])
        if kind == "additive":
            return self._additive(inputs)
        if self.wiring.lost_at is not None and len(self.anatomy.sublayers) > 1:
            raise NotApplicable("its parts are joined in no valid way")
        attend: Attend = AttentionLayer.__call__
        if kind == "table_block":
            attend = table_attention(self.network.attentions[not choices.rows_first], inputs.options.get("n_train"))
        return self._real_rows(self.network(x, inputs.memory, inputs.values, inputs.sights, attend), inputs)

    def at(self, **changes: Any) -> Unit:
        """The same instance, for inputs of another shape."""
        other = object.__new__(Unit)
        other.__dict__.update(vars(self), case=self.case.but(**changes), _usual=None, _outputs=WeakKeyDictionary())
        return other

    def _additive(self, inputs: Inputs) -> Tensor:
        """Some return only their weights, and leave the averaging to their caller."""
        layer = self.instance.additive = self.instance.additive or read_additive(self.anatomy)
        assert inputs.memory is not None
        weights = layer.weights(inputs.x, inputs.memory, inputs.sights["self"])
        averages = any(is_product(op) or (op.name == "mul" and len(op.live_inputs) == 2) for op in self.anatomy.ops)
        return weights @ (inputs.memory if inputs.values is None else inputs.values) if averages else weights

    def _with_positions(self, inputs: Inputs) -> Tensor:
        choices, x = self.subject.choices, inputs.x
        adds = choices.input_scale >= 0
        width = x.shape[-1] if adds else self(inputs).shape[-1]
        table = choices.sinusoid(torch.arange(x.shape[1]), width).expand(len(x), -1, -1)
        return table + x * width ** (choices.input_scale / 2) if adds else table

    def _real_rows(self, output: Tensor, inputs: Inputs) -> Tensor:
        rows = inputs.rows()
        fits = rows is not None and output.shape[:2] == rows.shape and output.ndim == 3
        return output.masked_fill(~rows[..., None], 0.0) if fits and rows is not None else output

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
