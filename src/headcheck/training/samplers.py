"""Samplers: from logits to a token, a filter of logits, or a whole generation loop round a stand-in model."""

from __future__ import annotations

import ast
import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from ..harness import PROBE, Case, Crash, Unbound
from ..harness.text import names
from ..harness.text.outline import Outline
from ..harness.text.syntax import Function, methods
from ..loading import Definition
from .calling import Config, normal, to_array, to_tensor
from .part import OtherThing, Part, Slip, count, first_that_works, works
from .text import Line

_NAMES = "(?!.*(batch|beam|specul|loss|accura|rout|gate|expert|attention|gumbelsoftmax|negative)).*"
_NAMES += "(sampl|generat|decod|top[kp]|nucleus|nexttoken|temperature|filterlogits|logitstoprobs|pick|choose).*"
_RANDOM = "multinomial|categorical|choices?|rand(like|om)?|uniform|exponential|gumbel.*"
_OTHER_OPERATIONS = ".*(penal|repetition|typical|minp|ngram|mirostat).*|tanh"
_THRESHOLDS = ".*(kth|min|thresh|cutoff|floor).*|v|values"
_NOT_A_NUMBER = "(?s)(attribute|type|name)error.*"
_KNOBS = ("temperature", "k", "p")
SPECIAL = 4  # the lowest ids are never likely: they serve as the prompt, and as any end-of-text token
_SPARE = SPECIAL - 1
_DRAWS = {True: 20_000, False: 800}  # as rows of one call, or as calls
# For one token in one sample. A run compares under 100,000, so it raises a false alarm less than once in 10 million.
FALSE_ALARMS = 1e-12


@dataclass(frozen=True)
class Sample:
    """How often each token came up. `draws` is infinite where the code gave its distribution itself."""

    shares: Tensor
    draws: float

    @property
    def tokens(self) -> list[int]:
        return (self.shares > 1e-6).nonzero().flatten().tolist()

    def surprising(self, expected: Tensor) -> int | None:
        """The token whose share is furthest from its probability, if chance cannot explain that.

        By Chernoff's bound, a share is this far off with a probability below 2 exp(-draws * divergence).
        """
        shares, expected = self.shares, expected.clamp(1e-15, 1 - 1e-15)
        divergence = torch.xlogy(shares, shares / expected) + torch.xlogy(1 - shares, (1 - shares) / (1 - expected))
        allowed = max(math.log(2 / FALSE_ALARMS) / self.draws, 1e-4)  # which leaves room for rounding
        return int(divergence.argmax()) if not divergence.max() <= allowed else None


@dataclass(frozen=True)
class _Way:
    axes: int  # of the logits or, for a generation loop, one more than the prompt's
    together: bool  # many rows can be drawn in one call
    numpy: bool
    with_loss: bool = False  # the model returns (logits, loss)


class Sampler(Part):
    kind = "sampler"
    roles = {  # noqa: RUF012
        "logits": "(next|last)?(token)?(logits?|scores|logprobs)",
        "probabilities": "(next)?(token)?(probs?|probabilities|distribution)",
        "temperature": "temp(erature)?|tau",
        "k": "(top)?k",
        "p": "(top|nucleus)?p(threshold)?|nucleus|threshold",
        "model": "self|model|lm|net|gpt|transformer",
        "prompt": "idx|x|ids|tokens|context|prefix|(prompt|input|start|token)(ids|tokens|text)?|text",
        "new": "(max|n|num)?(new|gen|generated)(tokens?)?|(max|n|num)tokens|steps",
        "context": "blocksize|(max)?(context|ctx|seq)(len|length|size|window)",
        "end": "(eos|eot|end|stop|endoftext)(token)?(id|idx)?",
        "tokenizer": "tokenizer|tok|enc",
        "random": "(do)?sample",
        "seed": "seed",
        "fill": "filtervalue",
        "vocabulary": "vocabsize",
    }

    @classmethod
    def candidates(cls, outline: Outline, definition: Definition) -> list[Part]:
        functions = methods(definition.node).values() if definition.is_class else [definition.node]
        found: list[Part] = []
        for function in functions:
            assert isinstance(function, Function)
            taken = {names.role_in(cls.roles, a.arg) for a in (*function.args.args, *function.args.kwonlyargs)}
            loops = {"model", "prompt"} <= taken and bool(taken & set(_KNOBS)) and names.matches(_NAMES, function.name)
            direct = bool(taken & {"logits", "probabilities"}) and names.matches(_NAMES, definition.name)
            built = direct and definition.is_class
            if loops or (direct and (not built or names.matches("call|forward|sample.*", function.name))):
                name = f"{definition.name}.{function.name}" if definition.is_class and not built else definition.name
                part = cls(outline, definition, [function.name, *["__init__"] * built], name)
                part._entry, part._built = function.name, built
                has_knobs = any(names.role_in(cls.roles, name) in _KNOBS for name in part.text.words)
                cuts = direct and has_knobs and not part.text.calls("argmax")
                if part.text.says(_RANDOM) or cuts or (part.text.is_stub and not built):
                    found.append(part)
        return found

    _entry: str
    _built: bool  # it is a class of its own, which may take its settings when it is made
    _model: _Model | None = None
    _all_of_p = 1.0
    _in_a_cut: Crash | None = None

    def bind(self) -> None:
        target = self.caller.target
        self._function = getattr(target, self._entry) if self.definition.is_class else target
        self._takers = [target, self._function] if self._built else [self._function]
        if not self.text.says("cumsum|accumulate"):  # then a bare `p` or `k` means something else
            self.caller.roles["p"] = "(top|nucleus)p"
        if not self.text.says("topk|(arg)?(sort|partition)|sorted|kthvalue|nlargest"):
            self.caller.roles["k"] = "topk"
        self.settings = self.caller.settings(*self._takers)
        self._loops = not (self.takes("logits") or self.takes("probabilities"))
        self._draws = self.text.says(_RANDOM)
        shapes = [(2, True), (2, False), (1, False), (3, True), (3, False)] if self._draws else [(2, False), (1, False)]
        if self._loops:
            shapes = [(3, True), (3, False), (2, False), (1, False), (0, False)]
        arrays = (self.caller.numpy, not self.caller.numpy)
        ways = [_Way(*shape, *rest) for shape, *rest in product(shapes, arrays, (False, True)[: 1 + self._loops])]
        if not any(works(self._try_its_cuts, way) for way in ways):
            first_that_works(ways, self._try)
        if self.takes("p") and not works(self._try_keeping_all, 1.001):  # which no running sum can round up to
            self._all_of_p = 1.0
        logits = self.logits(PROBE)
        new = self.extras or self.text.says(_OTHER_OPERATIONS) or self.text.numbers - {2}
        cuts = self.text.says("topk|sort|argsort") and not (self.takes("k") or self.takes("p"))
        if (new or cuts or self._loops or not self._draws) and self.sample(logits).surprising(
            logits.softmax(-1)
        ) is not None:
            raise Unbound("with its temperature at 1 and no cut, it does not follow the softmax of the logits")
        self.most_cases = (12 if self.way.together else 2) if self._draws else None
        knobs = {"temperature": "temperature", "k": "top-k", "p": "top-p"}
        self.summary = ", ".join(said for role, said in knobs.items() if self.takes(role))

    def _try(self, way: _Way) -> None:
        self.way = way
        self.caller.reseed(0)
        if len(self.sample(self.logits(PROBE), 40).tokens) < 2:
            raise Unbound("it gives the same token every time")

    def _try_keeping_all(self, p: float) -> None:
        self._all_of_p, logits = p, self.logits(PROBE)
        if len(self.sample(logits, 200).tokens) != len(logits) - SPECIAL:
            raise Unbound("it cuts all the same")

    def _try_its_cuts(self, way: _Way) -> None:
        """Code for one row may run on several, and go wrong only where it cuts."""
        self._try(way)
        logits = self.logits(PROBE)
        for knob, value in (("k", 2), ("p", 0.4)):
            if self.takes(knob) and self.sample(logits, 40, **{knob: value}).tokens != sorted(
                logits.topk(2)[1].tolist()
            ):
                raise Unbound("it cuts elsewhere")

    def logits(self, case: Case) -> Tensor:
        """A few tokens in a drawn order, each likely enough to be seen in any sample, after the special ones."""
        order = normal(case.seed, 4 + case.keys % 3).argsort()
        return torch.cat([torch.full((SPECIAL,), -40.0), 1.5 - 0.3 * order]).double()

    def run(self, case: Case) -> Sample:
        return self.sample(self.logits(case), 2)

    def sample(self, logits: Tensor, draws: int = 0, **knobs: float) -> Sample:
        """With the temperature at 1, and no cut, unless `knobs` says otherwise."""
        off = {"temperature": 1.0, "k": self._off("k", len(logits)), "p": self._off("p", self._all_of_p)}
        values = off | knobs | {"random": True, "new": 1, "context": 16, "end": 0, "vocabulary": len(logits)}
        if values["p"] == 1:  # a running sum can round to above 1, and that must cut a spare token, not a likely one
            logits, heat = logits.clone(), values["temperature"]
            logits[_SPARE] = heat * ((logits / heat).logsumexp(0) - 11)
        found = self._draw(logits, draws, values)
        return Sample(found.shares.index_fill(0, torch.tensor(_SPARE), 0.0), found.draws)

    def _draw(self, logits: Tensor, draws: int, values: dict[str, Any]) -> Sample:
        if not self._draws:
            return Sample(self._distribution(self._call(logits, 1, values), logits), math.inf)
        draws = draws or _DRAWS[self.way.together]
        calls, rows = (1, draws) if self.way.together else (draws, 1)
        seeds = torch.randint(2**31, (calls,)).tolist()
        tokens = torch.cat([self._tokens(self._call(logits, rows, values | {"seed": seed}), rows) for seed in seeds])
        if tokens.min() < 0 or tokens.max() >= len(logits):
            raise Unbound("it does not return token ids")
        return Sample(torch.bincount(tokens, minlength=len(logits)).double() / draws, draws)

    def cut(self, logits: Tensor, **knobs: Any) -> Sample:
        """A sample with top-k or top-p. It is empty if the code finds nothing left to draw from."""
        try:
            return self.sample(logits, **knobs)
        except Crash as crash:
            if names.matches("(?s).*(nan|probabilit|multinomial|empty).*", str(crash)):
                return Sample(torch.zeros_like(logits), 1)
            wants_a_tensor = names.matches(_NOT_A_NUMBER, str(crash))
            self._in_a_cut = None if crash.refusal or wants_a_tensor or self._loops else crash
            raise

    def owns(self, crash: Crash) -> bool:
        """It draws from these very logits when it makes no cut, so they are no wrong guess."""
        return crash is self._in_a_cut or super().owns(crash)

    def _off(self, role: str, everything: float) -> Any:
        """The value that makes no cut: its own default, if that is one."""
        defaults = (
            p.default for f in self._takers for p in self.caller.parameters(f) if self.caller.role(p.name) == role
        )
        return next((default for default in defaults if default in (None, 0, -1)), everything)

    def _call(self, logits: Tensor, rows: int, values: dict[str, Any]) -> Any:
        axes, numpy = self.way.axes, self.way.numpy
        if self._loops:
            prompt = to_array(torch.ones([rows, 2][3 - axes :], dtype=torch.long), numpy) if axes > 1 else None
            if self._model is None or self._model.logits is not logits or self._model.way is not self.way:
                self._model = _Model(logits, self.way, self)
            given = {"model": self._model, "tokenizer": _Tokenizer(), "prompt": ["1 1", [1, 1], prompt][min(axes, 2)]}
        else:
            laid_out = logits.float().expand(*[rows, 1][: axes - 1], -1)
            given = {"logits": to_array(laid_out, numpy)} if self.takes("logits") else {}
            given = given or {"probabilities": to_array(laid_out.double().softmax(-1), numpy)}
        function = getattr(self.caller.call(self.caller.target, values), self._entry) if self._built else self._function
        return self.caller.call(function, values | given)

    def _tokens(self, result: Any, rows: int) -> Tensor:
        if hasattr(result, "__next__"):
            with self.caller.running():
                result = list(result)[-1:]
        result = result[0] if isinstance(result, tuple) and result else result
        result = [int(piece) for piece in result.split() if piece.isdigit()] if isinstance(result, str) else result
        tokens = to_tensor(result)
        if tokens.is_floating_point() or tokens.numel() < rows or (tokens.numel() != rows and not self._loops):
            raise Unbound("it does not return token ids")
        return tokens.reshape(rows, -1)[:, -1].long()

    def _distribution(self, result: Any, logits: Tensor) -> Tensor:
        """A filter returns logits, or probabilities that may not sum to 1 yet."""
        if isinstance(result, tuple) or (found := to_tensor(result).flatten()).shape != logits.shape:
            raise OtherThing
        if not found.is_floating_point():
            raise OtherThing
        is_probabilities = self.takes("probabilities") or not (found[:SPECIAL] < 0).any()
        return (found / found.sum() if is_probabilities else found.softmax(-1)).nan_to_num(0.0)

    def in_words(self, case: Case) -> str:
        likely = count(len(self.logits(case)) - SPECIAL, "likely token")
        return f"{likely}, {count(_DRAWS[self.way.together], 'draw')}" if self._draws else likely

    def blame(self, check: str, case: Case, fault: str | None) -> Slip:
        where, roles = self.text.where, self.roles
        own = {function.name for function in self.text.functions}

        def uses(role: str) -> Any:
            return lambda line: (
                line.says(roles[role]) and not line.says("|".join(map(names.plain, own))) and not line.is_head
            )

        def compares(line: Line) -> bool:
            return line.has(ast.Compare) and not line.is_head

        spots = {
            "temperature-wrong": where(
                lambda line: line.says(roles["temperature"]) and line.has(ast.BinOp, ast.AugAssign), uses("temperature")
            ),
            "top-k-wrong": where(
                lambda line: compares(line) and line.says(_THRESHOLDS) and not uses("p")(line), uses("k")
            ),
            "top-p-wrong": where(
                lambda line: uses("p")(line) and (compares(line) or line.calls("searchsorted")), uses("p")
            ),
        }
        return Slip(fault, spots.get(fault or "") or where(lambda line: line.says(_RANDOM)))


class _Model(nn.Module):
    """Gives the same logits whatever it is shown. Its other attributes are settings, or the learner's own methods."""

    def __init__(self, logits: Tensor, way: _Way, part: Sampler) -> None:
        super().__init__()
        sizes = {"context": 16, "vocabulary": len(logits), "device": "cpu", "end": 0}
        others = {"layers": 1, "heads": 1, "kv_heads": 1, "width": 2, "head_size": 2}
        self.config = self.cfg = self.args = self.params = Config(
            None, lambda name: part.caller.role(name) or names.setting_role(name), sizes | others
        )
        self._class = part.caller.target if part.definition.is_class else None
        self.logits, self.way, self.weight = logits, way, nn.Parameter(torch.zeros(1))

    def __getattr__(self, name: str) -> Any:
        if name in self._parameters or name.startswith("__"):
            return super().__getattr__(name)
        if self._class is not None and name in vars(self._class):
            return vars(self._class)[name].__get__(self)
        if (value := self.config.get(name)) is None and not names.matches(names.ARGUMENTS["cache"], name):
            raise AttributeError(f"headcheck's stand-in for the model has no `{name}`")
        return value

    def forward(self, *given: Any, **named: Any) -> Any:
        tokens = (*given, *named.values())[0]
        logits = to_array(self.logits.float().expand(*tokens.shape, -1), self.way.numpy)
        return (logits, None) if self.way.with_loss else logits


class _Tokenizer:
    """Its text is the ids, written out."""

    eos_token_id = eot_token = 0

    def encode(self, text: str, *more: Any, **named: Any) -> list[int]:
        return [int(piece) for piece in str(text).split() if piece.isdigit()] or [0]

    def decode(self, ids: Any, *more: Any, **named: Any) -> str:
        return "".join(f" {int(token)} " for token in ids)
