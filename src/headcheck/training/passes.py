"""Three ways to write a backward pass: in a layer, in an `autograd.Function`, and as a second function."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..harness import Case, Unbound
from ..harness.text import names
from .calling import Caller, Config, is_config, normal, to_array, to_tensor
from .chain import is_floats
from .pairing import is_gradient_at, is_gradient_of, walk

_TOKENS = "idx|ids|tokens?|.*(ids|indices)|targets?|labels?|y(true)?"
_VECTORS = "(gamma|beta|gain|g|bias|b|shift|scale)[0-9a-z]?"
_MATRICES = "(weights?|w)([0-9a-z]|qkv|in|out|up|down)?"
_SCALARS = {"eps|epsilon": 1e-5, "training": False, "dim|axis": -1, "alpha|.*scale|temperature": 0.7}
_UPSTREAM = "(d|g|up|err|out).*|.*(grad|error|delta).*"
_VOCABULARY = 11


@dataclass(frozen=True)
class Way:
    axes: int  # of its main input
    numpy: bool
    other: bool  # the second reading of what is unclear: a weight's shape, or which value an argument wants
    fused: bool  # it ends in a softmax, and its backward pass starts from the logits, as after cross-entropy


class NoOutput(Unbound):
    """This way of calling does not fit its output."""


class Pass:
    """One forward pass and its backward pass, on the inputs of one case, in float64."""

    def __init__(self, caller: Caller, way: Way, case: Case, forward: Any) -> None:
        self.caller, self.way, self.case = caller, way, case
        self.heads, self.width = case.heads, case.heads * (2 + 2 * (case.head_size % 2 == 0))
        self.shape = (2, case.batch, case.length + 1, self.width)[4 - way.axes :]
        self.samples, self.rows = self.shape[0], torch.Size(self.shape[:-1]).numel()
        self.values: dict[str, Any] = {}  # the inputs and the weights, by name
        self.weights: list[str] = []
        self.prepare(forward)

    def prepare(self, forward: Any) -> None:
        raise NotImplementedError

    def output(self, values: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def gradients(self) -> dict[str, Tensor]:
        """What the backward pass gives, by the names of `values`."""
        raise NotImplementedError

    def total(self, values: Mapping[str, Any] | None = None) -> float:
        """One uneven sum of the output. A plain sum would hide much: that of a softmax has no gradient at all."""
        self.caller.reseed(self.case.seed)
        output = to_tensor(_first(self.output(values or self.values)))
        return float(((output.log() if self.way.fused else output) * self.upstream(output)).sum())

    def nudged(self, name: str, direction: Tensor, step: float) -> float:
        return self.total(self.values | {name: self.values[name] + step * direction})

    def upstream(self, output: Tensor) -> Tensor:
        drawn = normal(self.case.seed + 1, *output.shape) if output.ndim else torch.tensor(1.0, dtype=torch.float64)
        if self.way.fused and not (output.ndim and output.min() > 0 and (output.sum(-1) - 1).abs().max() < 1e-6):
            raise NoOutput("it does not return probabilities")
        return drawn - drawn.mean(-1, keepdim=True) if self.way.fused else drawn  # so that logs serve as logits

    def is_identity(self) -> bool:
        output = to_tensor(_first(self.output(self.values)))
        return any(isinstance(v, Tensor) and v.shape == output.shape and output.equal(v) for v in self.values.values())

    def draw_inputs(self, function: Any, skip: int = 0) -> None:
        for number, parameter in enumerate(self.caller.parameters(function)[skip:]):
            name, seed = parameter.name, self.case.seed + 100 + number
            scalar = next((value for pattern, value in _SCALARS.items() if names.matches(pattern, name)), None)
            if names.matches("(is)?causal", name):
                self.values[name] = self.case.causal
            elif parameter.default is not parameter.empty:
                self.values[name] = parameter.default
            elif keys := self.caller.text.keys_of(name):
                self._draw_weights(name, keys)
            elif names.matches(_TOKENS, name):
                self.values[name] = normal(seed, *self.shape[:-1], min(self.width, _VOCABULARY)).argmax(-1)
            elif names.matches(_MATRICES, name) or (names.matches(_VECTORS, name) and number):
                is_matrix = names.matches(_MATRICES, name) != self.way.other and names.matches(_MATRICES, name)
                self.values[name] = normal(seed, *[self.width] * (1 + is_matrix)) / 2
            elif scalar is not None or names.setting_role(name):
                self.values[name] = self.size(name) if scalar is None else scalar
            elif names.matches(".*mask.*", name):
                self.values[name] = None
            else:
                self.values[name] = normal(seed, *self.shape)

    def _draw_weights(self, holder: str, keys: list[str]) -> None:
        """For an argument that is a dict of weights."""
        for number, key in enumerate(keys):
            shape = [self.width] * (1 + names.matches(f"{_MATRICES}|.*weight", key))
            self.values[f"{holder}.{key}"] = normal(self.case.seed + 200 + number, *shape) / 2
            self.weights.append(f"{holder}.{key}")

    def size(self, name: str) -> Any:
        role = names.setting_role(name, short=True)
        sizes = {"heads": self.heads, "kv_heads": self.heads, "head_size": self.width // self.heads, "layers": 2}
        sizes |= {"vocabulary": _VOCABULARY, "context": self.case.length + 3, "hidden": self.width + 2}
        return {**sizes, "dropout": 0.0, "eps": 1e-5, "causal": True, "bias": True}.get(role or "", self.width)

    def arrays(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: to_array(v, self.way.numpy) if isinstance(v, Tensor) else v for name, v in values.items()}

    def named(self, result: Any, said: list[str]) -> dict[str, Tensor]:
        """Returned gradients, paired by their names or keys, or else in order."""
        floats = [name for name, value in self.values.items() if is_floats(value)]
        items = list(result) if isinstance(result, tuple | list) else [result]
        pairs = list(zip(said if len(said) == len(items) else [""] * len(items), items, strict=True))
        pairs += [pair for item in items if isinstance(item, Mapping) for pair in item.items()]
        inputs = [name for name in floats if name not in self.weights]
        found = {}
        for number, (label, item) in enumerate(pairs):
            by_name = [name for name in floats if is_gradient_of(str(label), name)]
            by_name = by_name or [name for name in inputs if len(inputs) > 1 and is_gradient_of(str(label), name[0])]
            in_order = inputs[number : number + 1] if len(items) == len(inputs) or not number else []
            for name in (by_name or in_order)[:1] if is_floats(item) else ():
                found[name] = self.shaped(name, item)
        return found

    def shaped(self, name: str, gradient: Any) -> Tensor:
        found, value = to_tensor(gradient), self.values[name]
        if found.squeeze().shape != value.squeeze().shape:
            raise Unbound(f"its gradient for `{name}` has another shape than `{name}`")
        return found.reshape(value.shape)


class FunctionPass(Pass):
    def prepare(self, forward: Any) -> None:
        target = self.caller.target
        has_context = target.setup_context is torch.autograd.Function.setup_context
        self.draw_inputs(target.forward, skip=int(has_context))

    def output(self, values: Mapping[str, Any]) -> Any:
        with self.caller.running():
            return self.caller.target.apply(*(v.clone() if isinstance(v, Tensor) else v for v in values.values()))

    def gradients(self) -> dict[str, Tensor]:
        leaves = {name: value.clone().requires_grad_() for name, value in self.values.items() if is_floats(value)}
        self.caller.reseed(self.case.seed)
        output = _first(self.output(self.values | leaves))
        with self.caller.running():
            found = torch.autograd.grad(output, [*leaves.values()], self.upstream(output).to(output), allow_unused=True)
        return {name: to_tensor(each) for name, each in zip(leaves, found, strict=True) if each is not None}


class PairPass(Pass):
    def prepare(self, forward: Any) -> None:
        self.forward = forward
        self.draw_inputs(forward)

    def output(self, values: Mapping[str, Any]) -> Any:
        return self.caller.call(self.forward, {}, self._arguments(values))

    def _arguments(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """With each dict of weights put together again."""
        found = self.arrays(values)
        for path in self.weights:
            holder, _, key = path.partition(".")
            found.setdefault(holder, {})[key] = found.pop(path)
        return found

    def gradients(self) -> dict[str, Tensor]:
        self.caller.reseed(self.case.seed)
        result, backward = self.output(self.values), self.caller.target
        output = to_tensor(_first(result))
        given = (
            dict(zip(self.caller.text.returned(self.forward.__name__), result, strict=False))
            if isinstance(result, tuple)
            else {}
        )
        given |= self._arguments(self.values)
        unknown = [p.name for p in self.caller.parameters(backward) if p.name not in given and p.default is p.empty]
        upstream = next((name for name in unknown if names.matches("(d|g|up).*|.*grad", name)), None)
        if (upstream is None and output.ndim) or len(set(unknown) - {upstream}) > 1:
            raise Unbound("headcheck cannot tell which of its arguments is which")
        kept = result[-1] if isinstance(result, tuple) else result
        kept = next(iter(self.arrays(self.values).values())) if self.way.other else kept
        given |= dict.fromkeys(unknown, kept) | self.arrays({upstream or "": self.upstream(output)})
        return self.named(self.caller.call(backward, {}, given), self.caller.text.returned(backward.__name__))


class LayerPass(Pass):
    """Weights and their gradients are found among the layer's attributes, and paired by name."""

    def prepare(self, forward: Any) -> None:
        caller = self.caller
        required = [p for p in caller.parameters(caller.target) if p.default is p.empty or _is_size(p.name)]
        config = Config(None, lambda name: name, _Sizes(self))
        self._given = {
            p.name: config if is_config(p.name) else self._argument(p.name) for p in required if not caller.role(p.name)
        }
        self._layer = self._build()
        self._entry = "forward" if hasattr(self._layer, "forward") else "__call__"
        self.draw_inputs(getattr(self._layer, self._entry))
        if self.way.other and self.values:  # its input is token ids, whatever its name
            self.values[next(iter(self.values))] = normal(self.case.seed, *self.shape[:-1], _VOCABULARY).argmax(-1)
        self._inputs = list(self.values)
        held = {path: to_tensor(value) for path, _, _, value in walk(self._layer)}
        self.values |= held
        self.weights = list(held)
        self.weights = [name for name in self.gradients() if name in held]
        drawn = {
            name: held[name] + normal(self.case.seed + n, *held[name].shape) / 3 for n, name in enumerate(self.weights)
        }
        self.values = {name: self.values[name] for name in self._inputs} | drawn
        self._layer = self._build()

    def _argument(self, name: str) -> Any:
        """A size, or a weight that is handed in ready-made."""
        if names.setting_role(name) or not names.matches(f"{_MATRICES}|{_VECTORS}", name):
            return self.size(name)
        return normal(len(name), *[self.width] * (1 + names.matches(_MATRICES, name))) / 2

    def _build(self) -> Any:
        self.caller.reseed(self.case.seed)
        return self.caller.call(self.caller.target, {"off": 0.0}, self.arrays(self._given))

    def output(self, values: Mapping[str, Any]) -> Any:
        arrays, copies = self.arrays(values), {}
        for path, holder, key, value in list(walk(self._layer, every_name=True)):
            if path in self.weights and id(value) not in copies:
                copies[id(value)] = arrays[path]
            if id(value) in copies:
                holder[key] = copies[id(value)]
        return self.caller.call(getattr(self._layer, self._entry), {}, arrays)

    def gradients(self) -> dict[str, Tensor]:
        kept, self._layer = self._layer, self._build()  # a new one, since gradients may add up
        try:
            output = to_tensor(_first(self.output(self.values)))
            backward = self._layer.backward
            unknown = [p.name for p in self.caller.parameters(backward) if not self.caller.role(p.name)]
            upstream = [name for name in unknown if name not in self._inputs and names.matches(_UPSTREAM, name)][:1]
            if not upstream and output.ndim:
                raise Unbound("its backward pass takes no gradient from above")
            given = self.arrays({**self.values, **{name: self.upstream(output) for name in upstream}})
            found = self.named(self.caller.call(backward, {"off": 0.0}, given), self.caller.text.returned("backward"))
            for path, _, _, value in walk(self._layer, every_name=True):
                found |= {name: self.shaped(name, value) for name in self.weights if is_gradient_at(path, name)}
            return found
        finally:
            self._layer = kept


class _Sizes(dict[str, Any]):
    """A size for any field of a config."""

    def __init__(self, run: Pass) -> None:
        self.run = run

    def __contains__(self, name: object) -> bool:
        return names.setting_role(str(name)) is not None

    def __missing__(self, name: str) -> Any:
        return self.run.size(name)


def _is_size(name: str) -> bool:
    sizes = ("width", "heads", "head_size", "layers", "vocabulary", "context", "hidden", "dropout")
    return names.setting_role(name) in sizes or is_config(name)


def _first(result: Any) -> Any:
    return result[0] if isinstance(result, tuple) and result else result
