"""Finds what to call on an object. A model that comes in two halves gets the `forward` that joins them."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from torch import nn

from ..building.supply import parameters
from ..errors import Hollow, Unbound
from ..text import names
from .signature import results_in

HALVES = "encode and decode"


def method_of(owner: Any) -> str:
    own = [name for kind in type(owner).__mro__ if kind not in (nn.Module, object) for name in vars(kind)]
    if name := next((name for name in ("forward", "__call__") if name in own), None):
        return name
    if _halves(owner):
        return HALVES
    public = [name for name in own if names.matches(".*(attend|attention|compute)", name)]
    if not public or isinstance(owner, nn.Module):
        raise Hollow("Not written yet: it has no `forward`.")
    return public[0]


def entry(owner: Any, method: str) -> Callable[..., Any]:
    if method == HALVES:
        encode, decode = _halves(owner)
        return _joined(encode, decode, getattr(owner, "project", None))
    return getattr(owner, method) if method else owner  # type: ignore[no-any-return]


def _halves(owner: Any) -> list[Callable[..., Any]]:
    for pair in (("encode", "decode"), ("encoder", "decoder")):
        halves = [getattr(owner, name, None) for name in pair]
        if all(half is not None for half in halves):
            return [getattr(half, "forward", half) for half in halves]  # type: ignore[misc]
    return []


def _joined(
    encode: Callable[..., Any], decode: Callable[..., Any], project: Callable[..., Any] | None
) -> Callable[..., Any]:
    """The two halves may use one name for different things, so each argument is renamed for its side."""
    encoding, decoding = parameters(encode), parameters(decode)
    memory = next((name for name in decoding if names.role_in(names.ARGUMENTS, name) in ("memory", "source")), None)
    if memory is None or not encoding or len(decoding) < 2:
        raise Unbound("headcheck cannot tell how its decoder takes the encoder's output. Give it a `forward`.")
    del decoding[memory]
    sources = {name: name if names.matches(names.SOURCE_MASKS, name) else f"src_{name}" for name in encoding}
    sources = {name: new if "mask" in name else name for name, new in sources.items()} | {next(iter(encoding)): "src"}
    stream = next(name for name in decoding if names.role_in(names.ARGUMENTS, name) != "mask")
    targets = {name: name for name in decoding} | {stream: "tgt"}

    def forward(**given: Any) -> Any:
        encoded = results_in(encode(**{name: given[new] for name, new in sources.items() if new in given}))[0]
        states = decode(**{name: given[new] for name, new in targets.items() if new in given}, **{memory: encoded})
        return project(states) if project else states

    sides = [(encoding, sources), (decoding, targets)]
    joined = {
        new[name]: p.replace(name=new[name], kind=p.KEYWORD_ONLY) for old, new in sides for name, p in old.items()
    }
    forward.__signature__ = inspect.Signature(list(joined.values()))  # type: ignore[attr-defined]
    return forward
