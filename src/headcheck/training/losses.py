"""Cross-entropy, in whichever layout, reduction and way of ignoring targets the learner chose."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..harness import PROBE, Case, Crash, NotApplicable, Unbound
from ..harness.text import names
from ..harness.text.outline import Outline
from ..harness.text.syntax import methods, word
from ..loading import Definition
from ..tracing import Spot
from .calling import normal, to_array, to_tensor
from .part import OtherThing, Part, Slip, close, count, first_that_works, works
from .watching import after_each_line

_NAMES = "(?!.*(backward|grad|deriv|prime|binary|bce)).*(crossentropy|xent|nll|loss|labelsmoothing|criterion).*|ce"
_PLAIN = (
    "(my|custom|manual|simple|naive|stable|compute|calc|get|run|masked|softmax|sparse|categorical|causal|lm|sequence"
    "|seq|token|next|mean|average|language|model|modeling|label|smoothed|smoothing|shifted)*"
    "(crossentropy|xent|nll|ce|loss)(loss|fn|func|function|withlogits|fromlogits|np|numpy|torch|manual|stable)*"
)
_OTHER_OPERATIONS = "sigmoid|logsigmoid|softplus|abs|pow|square|kldiv.*|tanh|sqrt|norm|topk|bincount|binary.*"
_GIVEN: dict[str, Callable[[Tensor], Tensor]] = {
    "logits": lambda logits: logits,
    "probabilities": lambda logits: logits.softmax(-1),
    "log-probabilities": lambda logits: logits.log_softmax(-1),
}
_PLAINLY = {"logits": ".*(logit|score).*", "log-probabilities": "l(og)?p(rob.*|s)?", "probabilities": ".*prob.*"}
# From each token's loss, which is 0 where it is ignored, and whether it counts. Both are (batch, length).
_REDUCTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mean": lambda each, counts: each.sum() / counts.sum(),
    "sum": lambda each, counts: each.sum(),
    "mean of each sample's mean": lambda each, counts: (each.sum(1) / counts.sum(1)).mean(),
    "mean of each sample's sum": lambda each, counts: each.sum(1).mean(),
    "mean in bits": lambda each, counts: each.sum() / counts.sum() / torch.tensor(2.0).log(),
    "one for each token": lambda each, counts: each,
    "each sample's mean": lambda each, counts: each.sum(1) / counts.sum(1),
    "each sample's sum": lambda each, counts: each.sum(1),
}
IGNORED = -100


@dataclass(frozen=True)
class Scores:
    logits: Tensor  # (batch, length, vocabulary)
    targets: Tensor  # (batch, length)
    counts: Tensor  # (batch, length); False where a target is to be ignored
    smoothing: float = 0.0

    def but(self, **changes: Any) -> Scores:
        return replace(self, **changes)


@dataclass(frozen=True)
class _Way:
    given: str
    one_hot: bool
    axes: int  # of the logits: 3 for samples of tokens, 2 for rows, 1 for one row
    numpy: bool
    true_counts: bool  # in its mask, if it takes one


class Loss(Part):
    kind = "loss"
    roles = {  # noqa: RUF012
        "ignored": "ignored?(index|idx|id|label|token|tokenid)?|(trg|tgt)?pad(ding)?(token)?(idx|id|index)?",
        "mask": ".*mask|keep|valid",
        "logits": "(?!.*(target|label|true)).*(logits?|scores|probs?|probabilities|pred.*)"
        "|yhat|outputs?|inputs?|logps?",
        "targets": ".*(targets?|labels?)(ids|indices|tokens|onehot|batch)?|y(true|b|onehot)?|t|tgt|trg|gold|truth",
        "smoothing": "(label)?smooth(ing)?(eps|factor)?",
        "auxiliary": "(z|aux)(loss)?(coef|coeff|weight|scale|alpha)?",
        "vocabulary": "vocab(size)?|n(um)?(classes|vocab)|size|classes",
        "reduction": "reduction",
        "eps": "eps|epsilon",
        "axis": "dim|axis",
    }

    _in_ignoring: Crash | None = None

    @classmethod
    def candidates(cls, outline: Outline, definition: Definition) -> list[Part]:
        entries = {"forward", "__call__"} & methods(definition.node).keys()
        if not names.matches(_NAMES, definition.name) or (definition.is_class and not entries):
            return []
        return [] if "Function" in outline.ancestry(definition) else [cls(outline, definition, ["__init__", *entries])]

    def bind(self) -> None:
        target = self.caller.target
        self._method = "forward" if hasattr(target, "forward") else "__call__"
        entry = getattr(target, self._method) if self.definition.is_class else target
        self.settings = self.caller.settings(*dict.fromkeys([target, entry]))
        self._name_its_inputs([p.name for p in self.caller.parameters(entry) if p.default is p.empty])
        said = names.role_in(_PLAINLY, self._inputs["logits"])
        likeliest = list(_GIVEN) if self.text.says(".*(exp|softmax|crossentropy).*") else list(_GIVEN)[::-1]
        arrays, masks = (self.caller.numpy, not self.caller.numpy), (True, False)[: 1 + self.takes("mask")]
        ways = [_Way(*way) for way in product([said] if said else likeliest, (False, True), (3, 2, 1), arrays, masks)]
        of_many = self.takes("ignored") or self.takes("reduction")
        if of_many or any(way.axes > 1 and works(self._run_in, way) for way in ways):  # one row shows no wrong axis
            ways = [way for way in ways if way.axes > 1]
        try:
            first_that_works(ways, self._find_forms)
        except (Crash, Unbound, OtherThing):
            self._settle_on_the_usual_form(ways, bool(said))
        shifted, reduction = self.forms[0]
        self.summary = f"cross-entropy of {self.way.given}, {reduction}" + ", shifts its targets" * shifted

    def _name_its_inputs(self, required: list[str]) -> None:
        """By their names, or else the first two are the logits and the targets."""
        self._inputs = {self.caller.role(name) or "": name for name in required}  # of `(y, t)`, `t` is the targets
        placed = {name for role, name in self._inputs.items() if role} | {"self"}
        unknown = [name for name in required if name not in placed]
        missing = [role for role in ("logits", "targets") if role not in self._inputs]
        if len(unknown) < len(missing) or any(names.matches("model|net|.*loader", name) for name in required):
            raise Unbound("it does not take logits and targets")
        for role, name in zip(missing, unknown, strict=False):
            self._inputs[role] = name
            self.caller.roles[role] += f"|{names.plain(name)}"

    def _run_in(self, way: _Way) -> None:
        self.way = way
        self.run(PROBE)

    def _find_forms(self, way: _Way) -> None:
        self.way, self.forms = way, list(product((False, True), _REDUCTIONS))
        scores = self.scores(PROBE)
        yours = self(scores)
        self.forms = [form for form in self.forms if close(yours, _formula(scores, *form))]
        if not self.forms or not yours.any():
            raise OtherThing

    def _settle_on_the_usual_form(self, ways: list[_Way], named_input: bool) -> None:
        """No way of calling it gives a cross-entropy. That is its fault only if it has no other ingredient."""
        if not self.text.says("log(2|p|softmax|sumexp)?|.*(crossentropy|nll|softmax).*"):
            raise OtherThing
        first_that_works(sorted(ways, key=lambda way: (way.one_hot, way.axes != 2)), self._run_in)
        text = self.text
        picks_one = any(isinstance(node, ast.Subscript) and ":, -1" in ast.unparse(node) for node in text.nodes)
        computes_more = text.calls(_OTHER_OPERATIONS) or text.has(ast.Pow) or text.numbers - {IGNORED}
        new = self.extras or computes_more or picks_one or text.says("weights?")
        if new or not names.matches(_PLAIN, self.definition.name) or (self.way.one_hot and not named_input):
            raise Unbound("it is no form of cross-entropy that headcheck knows")
        self.forms = [(False, "mean" if self(self.scores(PROBE)).numel() == 1 else "one for each token")]

    def owns(self, crash: Crash) -> bool:
        """It runs where every target counts, and it is given the very index that it says it ignores."""
        says_which = self.own("ignored") == IGNORED and not self.takes("mask")
        return (crash is self._in_ignoring and says_which) or super().owns(crash)

    @property
    def ignores(self) -> bool:
        marked = self.takes("ignored") or IGNORED in self.text.numbers
        return self.way.axes > 1 and (self.takes("mask") or (marked and not self.way.one_hot))

    @property
    def smooths(self) -> bool:
        """As cross-entropy does. A divergence from the smoothed targets differs from that by a constant."""
        return self.takes("smoothing") and not self.text.says("kldiv.*")

    def scores(self, case: Case, ignoring: bool = False) -> Scores:
        """The vocabulary is above 100, as real ones are, so that -100 is an index. Low ids are often special."""
        length = case.length + 2
        shape = {3: (case.batch, length), 2: (1, case.batch * length), 1: (1, 1)}[self.way.axes]
        logits = normal(case.seed, *shape, 101 + case.keys).float()
        targets = 4 + normal(case.seed + 1, *shape, 97).argmax(-1)
        counts = torch.arange(shape[1]) < (shape[1] - 1 - torch.arange(shape[0]).view(-1, 1)).clamp(min=2)
        return Scores(logits + 2 * F.one_hot(targets, logits.shape[-1]), targets, counts | (not ignoring))

    def run(self, case: Case) -> Tensor:
        return self(self.scores(case))

    def __call__(self, scores: Scores) -> Tensor:
        try:
            result = self._call(scores, self._laid_out(_GIVEN[self.way.given](scores.logits)))
        except Crash as crash:
            self._in_ignoring = None if scores.counts.all() or crash.refusal else crash
            raise
        return to_tensor(result[0] if isinstance(result, tuple) and result else result).double().flatten()

    def expected(self, scores: Scores, nearest: Tensor) -> Tensor:
        """`F.cross_entropy`, in the form that is nearest, of those that fit where no target is ignored."""
        every = [_formula(scores, *form) for form in self.forms]
        if nearest.numel() == scores.counts.sum() < every[0].numel():  # one for each token that counts
            return every[0][scores.counts.flatten()[-len(every[0]) :]]
        return next((each for each in every if close(nearest, each)), every[0])

    def gradients(self, scores: Scores) -> tuple[Tensor, Tensor]:
        """For the logits: its own, returned or left to autograd, and that of `F.cross_entropy`."""
        logits = scores.logits.clone().requires_grad_(not self.way.numpy)
        result = self._call(scores, self._laid_out(_GIVEN[self.way.given](logits)))
        if self._returns_gradient and self.way.given == "logits":
            yours = to_tensor(result[1])
        elif getattr(result, "requires_grad", False):
            with self.caller.running():
                yours = torch.autograd.grad(result.sum(), logits)[0]
        else:
            raise NotApplicable("it gives no gradient")
        right = torch.autograd.grad(_formula(scores.but(logits=logits.requires_grad_()), *self.forms[0]).sum(), logits)
        size = right[0].abs().max()
        return (yours.flatten() / size).double(), (right[0].flatten() / size).double()

    @property
    def _returns_gradient(self) -> bool:
        return any(names.matches("d.*|grad.*", name) for name in self.text.returned(self._entry)[1:2])

    @property
    def _entry(self) -> str:
        return self._method if self.definition.is_class else self.definition.name

    def _laid_out(self, tensor: Tensor) -> Any:
        tensor = tensor[(0,) * (3 - self.way.axes)]
        return tensor.clone() if tensor.requires_grad else to_array(tensor, self.way.numpy)

    def _call(self, scores: Scores, logits: Any) -> Any:
        own, vocabulary = self.own("ignored"), scores.logits.shape[-1]
        is_padding = any(names.matches(".*pad.*", name) for name in self.settings)
        ignored = own if isinstance(own, int) and own < 4 else 1 if is_padding else IGNORED
        targets = scores.targets if self.takes("mask") else scores.targets.masked_fill(~scores.counts, ignored)
        values = {
            "logits": logits,
            "targets": self._laid_out(F.one_hot(targets, vocabulary).float() if self.way.one_hot else targets),
            "mask": self._laid_out(scores.counts == self.way.true_counts),
            "reduction": self.own("reduction") or "mean",
            "ignored": ignored, "smoothing": scores.smoothing, "auxiliary": 0.0, "vocabulary": vocabulary,
        }  # fmt: skip
        entry = self.caller.target
        if self.definition.is_class:
            entry = getattr(self.caller.call(entry, values), self._method)
        return self.caller.call(entry, values)

    def in_words(self, case: Case) -> str:
        logits = self.scores(case).logits
        return f"{count(logits[..., 0].numel(), 'token')}, a vocabulary of {logits.shape[-1]}"

    def blame(self, check: str, case: Case, fault: str | None) -> Slip:
        where, scores = self.text.where, self.scores(case)
        reduced = where(lambda line: line.says("mean|sum|crossentropy|nllloss") and line.computes, last=True)
        if "settings" in check:
            return Slip(None, None)
        if fault == "loss-overflow":
            return Slip(fault, self._first_overflow(scores) or reduced)
        if check.startswith("gradient") and self._returns_gradient:
            name = names.plain(self.text.returned(self._entry)[1])
            return Slip("backward-wrong", where(lambda line: line.sets(name), last=True))
        if check.startswith("gradient"):
            return Slip(
                "gradient-cut" if (cut := where(lambda line: line.says("detach|data|item"), last=True)) else None, cut
            )
        if "smoothing" in check:
            return Slip(None, where(lambda line: line.says(self.roles["smoothing"]) and line.computes, last=True))
        twice = scores.but(logits=scores.logits.softmax(-1))
        if fault is None and any(close(self(scores), _formula(twice, False, each)) for each in _REDUCTIONS):
            return Slip("softmax-before-loss", where(lambda line: line.says("softmax")))
        return Slip(fault, reduced)

    def _first_overflow(self, scores: Scores) -> Spot | None:
        """The first line that gives something not finite, or the shift before it that should have stopped that."""
        found: list[Spot] = []

        def look(spot: Spot, values: dict[str, Any]) -> None:
            numbers = (
                to_tensor(value) for value in values.values() if str(getattr(value, "dtype", "O"))[-2:].isdigit()
            )
            if not all(value.isfinite().all() for value in numbers):
                found.append(spot)

        with after_each_line(self.caller.program.owns, look):
            for logits in extreme(scores.logits):
                self(scores.but(logits=logits))
        before = [line for line in self.text.lines if found and line.spot[0] == found[0][0] and line.spot <= found[0]]
        here = max(before, key=lambda line: line.spot, default=None)
        shifts = [line.spot for line in before if here and line.function == here.function and _is_whole_max(line.node)]
        return next(iter(shifts or found), None)


def extreme(logits: Tensor) -> list[Tensor]:
    """The same rows far above and far below zero, and then spread far apart."""
    offsets = 300.0 * (-1) ** torch.arange(logits.shape[1]).view(1, -1, 1)
    return [logits + offsets, logits * 200]


def _is_whole_max(statement: ast.AST) -> bool:
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call) and word(node) in ("max", "amax"))
    return any(not call.keywords for call in calls)


def _formula(scores: Scores, shifted: bool, reduction: str) -> Tensor:
    logits, targets, counts = scores.logits.double(), scores.targets, scores.counts
    if shifted:
        logits, targets, counts = logits[:, :-1], targets[:, 1:], counts[:, 1:]
    targets = targets.masked_fill(~counts, IGNORED)
    each = F.cross_entropy(logits.transpose(1, 2), targets, reduction="none", label_smoothing=scores.smoothing)
    return _REDUCTIONS[reduction](each, counts).flatten()
