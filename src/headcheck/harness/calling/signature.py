"""Which argument of a call is what, how its tensors are laid out, and where the result is."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import Any

from torch import Tensor

from ...forms import merge_heads, split_heads
from ...tracing import Array, Call, Value, arrays_in
from ..building.supply import NOTHING, parameters
from ..text import names

Convert = Callable[[Tensor, int], Tensor]
# From (batch, length, width) to the code's layout, and back. The second argument is the number of heads.
LAYOUTS: dict[str, tuple[Convert, Convert]] = {
    "batch first": (lambda x, _: x, lambda x, _: x),
    "sequence first": (lambda x, _: x.transpose(0, 1), lambda x, _: x.transpose(0, 1)),
    "heads first": (split_heads, lambda x, _: merge_heads(x)),
    "heads second": (lambda x, heads: x.unflatten(-1, (heads, -1)), lambda x, _: x.flatten(2)),
    "heads side by side": (lambda x, _: x, lambda x, _: x),  # weightless attention that splits them itself
    "unbatched": (lambda x, _: x[0], lambda x, _: x[None]),
    "columns": (lambda x, _: x[0].transpose(0, -1), lambda x, _: x.transpose(0, -1)[None]),
    "one query": (lambda x, _: x, lambda x, _: x),
    "one query, flat": (lambda x, _: x, lambda x, _: x),  # the query has no axis for its length
    "one vector": (lambda x, _: x[0, 0], lambda x, _: x[None, None]),
}
UNBATCHED = ("unbatched", "columns", "one vector")
WITH_HEADS = ("heads first", "heads second")
LOSSES = {"cross_entropy", "nll_loss"}
STREAMS = ("x", "key", "value", "memory")


@dataclass(frozen=True, eq=False)
class Signature:
    """Roles beyond those in `names.ARGUMENTS`: "x"; "weight"; "setting", a size; "parent", as the file passed it."""

    method: str
    roles: dict[str, str]
    required: frozenset[str] = frozenset()
    layout: str = "batch first"
    tokens: bool = False
    image: tuple[int, ...] = ()  # the channels, height and width of the images that it takes, if it takes any
    numpy: bool = False
    drops_last: bool = False  # it cuts off the last token itself, so it is handed a spare one
    hides_logits: bool = False  # it returns only their loss
    guessed: bool = False  # some required argument has a role that its name does not vouch for
    left_out: tuple[str, ...] = ()  # arguments that default to None, and have no role that headcheck knows
    fixed: dict[str, Any] = field(default_factory=dict)
    result: int = 0  # of the arrays that it returns, the output

    def but(self, **changes: Any) -> Signature:
        return replace(self, **changes)

    @property
    def has_heads(self) -> bool:
        """Whether its inputs hold several heads, on an axis of their own or not."""
        return self.layout in (*WITH_HEADS, "heads side by side")

    def having(self, *roles: str) -> list[str]:
        return [name for name, role in self.roles.items() if role in roles]


def readings(function: Callable[..., Any], weights: Container[str], call: Call | None) -> Iterator[Signature]:
    """The ways to read a call's arguments, the likeliest first. `call` is how the file itself called it."""
    wanted = parameters(function)
    required = frozenset(name for name, p in wanted.items() if p.default is NOTHING)
    roles = {name: _role(p, at == 0, weights, call) for at, (name, p) in enumerate(wanted.items())}
    if "cache" in roles.values():  # beside a cache, a count that starts at 0 says how full it is
        counts = [name for name, p in wanted.items() if type(p.default) is int and p.default == 0]
        roles |= {name: "offset" for name in counts if roles[name] in (None, "positions") and "keep" not in name}
    unknown = [name for name, p in wanted.items() if roles[name] is None and p.default is None]
    if len(unknown) == 1 and "targets" not in roles.values() and _computes_loss(function):
        roles[unknown[0]] = "targets"
    streams = [
        name for name, role in roles.items() if role in ("?", "query", "key", "value", "memory", "source", "target")
    ]
    blank = Signature(
        "", {}, required, left_out=tuple(n for n, p in wanted.items() if not roles[n] and p.default is None)
    )
    if len(streams) == 1 and required.intersection(ambiguous := [n for n, role in roles.items() if role == "targets"]):
        yield blank.but(roles=_with_streams(roles, {streams[0]: "memory", ambiguous[0]: "x"}), guessed=True)
    for assigned, guessed in _stream_roles({name: roles[name] for name in streams}):
        yield blank.but(roles=_with_streams(roles, assigned), guessed=guessed)


def _computes_loss(function: Callable[..., Any]) -> bool:
    return not LOSSES.isdisjoint(getattr(getattr(inspect.unwrap(function), "__code__", None), "co_names", ()))


def _with_streams(roles: dict[str, str | None], assigned: dict[str, str]) -> dict[str, str]:
    return {name: role for name, role in (roles | assigned).items() if role is not None}


def _role(parameter: inspect.Parameter, first: bool, weights: Container[str], call: Call | None) -> str | None:
    name, default = parameter.name, parameter.default
    role = names.role_in(names.ARGUMENTS, name)
    is_stream = role in ("query", "key", "value", "memory", "source", "target")
    if isinstance(default, bool) or parameter.annotation in (bool, "bool"):
        if role == "mask" and names.setting_role(name) == "causal":
            return "causal"
        if role in ("causal", "use_cache", "training"):
            return role
        return "parent" if call else None if default is not NOTHING else "off"
    if call is not None:
        value = call.values.get(name)
        if default is None and names.matches(".*bias", name) and (value is None or _only_hides(value)):
            return "mask"
        if value is not None and value.live and role != "mask":
            return role if is_stream or (role == "targets" and not first) else "?"
        if value is not None and (role == "mask" or "bool" in str(value.data.dtype)):
            sizes = {size for given in call.values.values() if given.live for size in given.data.shape}
            return "mask" if sizes.issuperset(value.data.shape[-1:]) or value.data.shape[-1] == 1 else "parent"
        kept = role in ("mask", "causal", "cache", "use_cache", "offset", "tile", "n_train", "targets", "axis")
        return role if kept or (is_stream and call.arguments.get(name) is None) else "parent"
    if (first and not is_stream) or (role == "cache" and default is NOTHING and names.plain(name) == "kv"):
        return "?"
    if name in weights:
        return "weight"
    if role is None and names.setting_role(name, short=True) and (default is NOTHING or type(default) is int):
        return "setting"
    return role or ("?" if default is NOTHING else None)


def _only_hides(value: Value) -> bool:
    """Whether it is an additive mask: zeros, and numbers far below them."""
    return not value.live and not value.learned and bool(((value.data == 0) | (value.data < -1e3)).all())


def _stream_roles(streams: dict[str, str | None]) -> Iterator[tuple[dict[str, str], bool]]:
    said = list(streams.values())
    if len(streams) == 1:
        yield dict.fromkeys(streams, "x"), False
    elif len(streams) == 2 and "key" in said and "query" in said:
        yield {name: "x" if role == "query" else "memory" for name, role in streams.items()}, False
    elif len(streams) == 2:
        first, second = streams
        swapped = said[0] in ("memory", "source", "key") or said[1] in ("target", "query")
        yield {first: "memory" if swapped else "x", second: "x" if swapped else "memory"}, said[1] == "?"
        if said[1] == "?":
            yield {first: "x" if swapped else "memory", second: "memory" if swapped else "x"}, True
    elif len(streams) == 3 and said.count("key") == said.count("value") == 1:
        yield {name: role if role in ("key", "value") else "x" for name, role in streams.items()}, False  # type: ignore[misc]
    elif len(streams) == 3:
        for order in permutations(("x", "key", "value")):
            yield dict(zip(streams, order, strict=True)), True


def results_in(result: Any) -> list[Array]:
    """What could be the output among what was returned: the logits if they are named, or else all but a loss."""
    named = result.get("logits") if isinstance(result, dict) else getattr(result, "logits", None)
    found = arrays_in(result if named is None else named)
    return [array for array in found if array.ndim and "float" in str(array.dtype)]
