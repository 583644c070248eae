"""Calls a language model's own loss and its own `generate`."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...guard import random_state
from ...tracing import Trace, arrays_in, record, tensor
from ..building.supply import NOTHING, parameters
from ..calling.arguments import arguments, to_theirs
from ..calling.inputs import Inputs
from ..calling.signature import LAYOUTS
from ..errors import Crash, NotApplicable
from ..text import names
from ..text.syntax import methods, nodes, words
from ..unit import Unit

STEPS = "(max|n|num)?(new|gen|generated)(tokens?|len|length)|(n|num|max)?steps|n|(n|num)tokens(togenerate)?|count"
TOTAL_LENGTH = "(max|total)?(len|length|tokens)"
# What makes sampling the plain kind. Any other argument keeps its default, which must not change the choice.
PLAIN_SAMPLING = {"temperature|temp": 1.0, "topk": None, ".*penalty": 1.0}
NOISE = {"rand", "rand_like", "uniform_", "exponential_"}


class _Greedy(TorchFunctionMode):
    """Every draw gives the likeliest token, so that sampling can be compared as well.

    Some code draws by adding noise to every token's score. The same noise for all leaves the likeliest on top.
    """

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.vocabulary = vocabulary

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "multinomial":
            return (args[0] if args else kwargs["input"]).argmax(-1, keepdim=True)
        before = torch.get_rng_state() if name in NOISE else None
        result = func(*args, **(kwargs or {}))
        if before is not None and result.shape[-1:] == (self.vocabulary,):
            torch.set_rng_state(before)
            result.fill_(0.5)
        return result


class _CrossEntropies(TorchFunctionMode):
    """Notes the number of targets and the result of each."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[tuple[int, Tensor]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") == "cross_entropy":
            self.found.append((args[1].numel(), result))
        return result


def _method(unit: Unit, pattern: str) -> Callable[..., Any] | None:
    owner = unit.instance.owner
    found = (name for name in dir(type(owner)) if names.matches(pattern, name) and callable(getattr(type(owner), name)))
    return getattr(owner, next(found, "-"), None)


def _loss_call(unit: Unit, inputs: Inputs, targets: Tensor) -> Callable[[], Any]:
    signature = unit.subject.signature
    if signature.having("targets"):
        given, _ = arguments(unit, inputs.with_options(targets=targets))
        return lambda: (unit.instance.function(**given), getattr(unit.instance.owner, "last_loss", None))
    method = _method(unit, "(get|compute|calc)?loss")
    wanted = [name for name, p in parameters(method).items() if p.default is NOTHING] if method else []
    if method is None or len(wanted) != 2 or names.matches(".*(logit|pred|hat|out|score).*", wanted[0]):
        raise NotApplicable("it computes no loss of its own")
    pair = [to_theirs(unit, LAYOUTS[signature.layout][0](stream, 1)) for stream in (inputs.x, targets)]
    return lambda: method(*pair)


def own_loss(unit: Unit, inputs: Inputs, targets: Tensor) -> Tensor:
    call = _loss_call(unit, inputs, targets)
    with unit.running(), _CrossEntropies() as terms:
        result = call()
    if len(terms.found) > 1 and terms.found[0][0] >= targets[:, 1:].numel() and terms.found[0][1].ndim == 0:
        return terms.found[0][1].double()  # further heads, which look further ahead, add terms of their own
    numbers = [result] if isinstance(result, (int, float)) else []
    losses = [*(array for array in arrays_in(result) if array.ndim == 0), *numbers]
    if not losses:
        raise NotApplicable("it returns no loss")
    return tensor(losses[0]).double()


def trace_loss(unit: Unit, inputs: Inputs, targets: Tensor) -> Trace:
    call = _loss_call(unit, inputs, targets)
    with unit.running():
        return record(call, {}, [], unit.subject.recipe.outline.program.owns)


def generator_of(unit: Unit) -> Callable[..., Any] | None:
    return None if unit.subject.signature.numpy else _method(unit, "generate|sample")


def own_top_k(unit: Unit) -> dict[str, int]:
    """The cut that its `generate` makes by default, by the name of the argument."""
    method = generator_of(unit)
    wanted = parameters(method) if method else {}
    return {name: p.default for name, p in wanted.items() if names.matches("topk", name) and type(p.default) is int}


def generated(unit: Unit, prompt: Tensor, steps: int, **options: Any) -> Tensor:
    """The tokens that the model's own `generate` adds, if every draw gives the likeliest."""
    method = generator_of(unit)
    wanted = parameters(method) if method else {}
    first = next(iter(wanted), "")
    takes_text = any(names.matches(".*(tokenizer|text|string|str|stoi|encoder?)", name) for name in wanted)
    if (
        method is None
        or not first
        or takes_text
        or wanted[first].annotation in (str, "str")
        or names.matches(STEPS, first)
    ):
        raise NotApplicable("it has no `generate` that takes tokens")
    lay_out, back = LAYOUTS[unit.subject.signature.layout]
    given = {first: to_theirs(unit, lay_out(prompt, 1))} | _generation_options(unit, wanted, prompt.shape[1], steps)
    if _takes_list(unit, wanted[first]):
        raise NotApplicable("its `generate` takes lists, not a tensor of tokens")
    alone = _adds_the_batch(unit, first)
    given[first] = given[first][0] if alone else given[first]
    before = random_state()
    try:
        with unit.running(), _Greedy(unit.subject.limits.vocabulary):
            results = [array for array in arrays_in(method(**given | options)) if "int" in str(array.dtype)]
    except Crash as crash:
        name = getattr(crash.error, "name", "") if isinstance(crash.error, AttributeError) else ""
        if name and unit.subject.recipe.outline.is_set_later(name):
            raise NotApplicable(f"its `generate` reads `{name}`, which is set after the model is built") from crash
        raise
    if random_state() != before:
        raise NotApplicable("its `generate` draws in a way that cannot be made greedy")
    if not results or results[0].ndim != given[first].ndim:
        raise NotApplicable("its `generate` does not return a tensor of tokens")
    tokens = tensor(results[0])[None] if alone else back(tensor(results[0]), 1)
    keeps_prompt = tokens.shape[1] >= prompt.shape[1] and torch.equal(tokens[:, : prompt.shape[1]], prompt)
    return tokens[:, prompt.shape[1] :][:, :steps] if keeps_prompt else tokens[:, -steps:]


def _adds_the_batch(unit: Unit, prompt: str) -> bool:
    """It gives its prompt an axis for the samples, without asking whether there is one."""
    every = nodes(_generate_node(unit))
    adds = (node for node in every if isinstance(node, ast.Call | ast.Subscript))
    said = {f"{prompt}.unsqueeze(0)", f"{prompt}.unsqueeze(dim=0)", f"{prompt}[None]", f"{prompt}[None, :]"}
    asks = any(isinstance(node, ast.Compare) and words(node) & {"dim", "ndim", "shape"} for node in every)
    return unit.subject.is_batched and not asks and any(ast.unparse(node) in said for node in adds)


def _takes_list(unit: Unit, prompt: inspect.Parameter) -> bool:
    """It says so in an annotation, or with `assert isinstance(tokens, list)`."""
    said = str(prompt.annotation).lower()
    demands = (ast.unparse(node.test) for node in nodes(unit.subject.definition.node) if isinstance(node, ast.Assert))
    return ("list" in said and "tensor" not in said) or f"isinstance({prompt.name}, list)" in demands


def _generation_options(unit: Unit, wanted: dict[str, Any], length: int, steps: int) -> dict[str, Any]:
    given: dict[str, Any] = {}
    only, *more = [*list(wanted)[1:], ""]
    is_unknown = not names.matches(f"{TOTAL_LENGTH}|.*(len|size|temp|top).*", only) and not names.setting_role(only)
    if len(more) == 1 and is_unknown and wanted[only].default is NOTHING:
        return {only: steps}  # whatever it is called, it can be nothing else
    for name, parameter in list(wanted.items())[1:]:
        plain = [value for pattern, value in PLAIN_SAMPLING.items() if names.matches(pattern, name)]
        if names.matches(STEPS, name):
            given[name] = steps
        elif names.matches(TOTAL_LENGTH, name):
            given[name] = length + steps
        elif plain and (plain[0] is not None or parameter.default is not None):
            given[name] = 1 if plain[0] is None else plain[0]
        elif parameter.default is NOTHING:
            given[name] = unit.instance.build.supplier.value(name)
    if NOTHING in given.values() or not any(names.matches(f"{STEPS}|{TOTAL_LENGTH}", name) for name in given):
        raise NotApplicable("its `generate` needs more than a prompt and a length")
    return given


def prompt_for(unit: Unit) -> Tensor:
    """One sample only, for a `generate` that reads single numbers out of its tensors."""
    first = next(iter(parameters(method)), "") if (method := generator_of(unit)) else ""
    one = _generate_words(unit) & {"item", "tolist", "int"} or may_stop_early(unit) or _adds_the_batch(unit, first)
    return unit.input().x[: 1 if one else None]


def may_stop_early(unit: Unit) -> bool:
    return any(names.matches(".*(eos|eot|stop|end).*", name) and name != "append" for name in _generate_words(unit))


def generates_from_cache(unit: Unit) -> bool:
    return any(names.role_in(names.ARGUMENTS, name) == "cache" for name in _generate_words(unit))


def _generate_node(unit: Unit) -> ast.AST:
    found = methods(unit.subject.definition.node)
    return found.get("generate") or found.get("sample") or unit.subject.definition.node


def _generate_words(unit: Unit) -> frozenset[str]:
    return words(_generate_node(unit))


def logits_of(unit: Unit, tokens: Tensor) -> Tensor:
    return unit(unit.masked(unit.input().but(x=tokens), []))


def is_full_at(unit: Unit, context: int) -> bool:
    """Whether the model really takes no more tokens than this."""
    longer = unit.at(length=context + 1)
    try:
        longer(longer.input())
    except Crash:
        return True
    return False
