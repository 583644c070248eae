"""A setting with one entry for each layer must be as long as the model is deep, at our depth too."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Mapping
from itertools import cycle, islice
from typing import Any

from ..text import names


def per_layer(own: Mapping[str, Any], ours: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the code's own lists, refitted. Entries that differ come first, so that each kind of layer is built."""
    depths = {
        own[name]: ours[name] for name in ours if names.setting_role(name) == "layers" and type(own.get(name)) is int
    }
    refitted = {}
    for name, entries in own.items():
        is_list = type(entries) in (list, tuple) and len(entries) > 0 and len(entries) in depths
        if is_list and (len(entries) > 2 or names.matches(".*(layer|block|window|pattern).*", name)):
            kinds = [entry for at, entry in enumerate(entries) if entry not in entries[:at]]
            refitted[name] = type(entries)(islice(cycle(kinds), depths[len(entries)]))
    return refitted


def defaults_of(maker: Any, wanted: Mapping[str, inspect.Parameter]) -> dict[str, Any]:
    """A dataclass keeps its lists behind functions that make them."""
    defaults = {name: parameter.default for name, parameter in wanted.items()}
    for field in dataclasses.fields(maker) if dataclasses.is_dataclass(maker) else ():
        if field.name in defaults and callable(field.default_factory):
            defaults[field.name] = field.default_factory()
    return defaults
