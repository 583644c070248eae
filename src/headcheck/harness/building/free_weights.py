"""Makes the weights for functions that take them as arguments, nested dictionaries included."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ...loading import Definition
from ..case import VOCABULARY, Size
from ..text import names
from ..text.outline import Outline
from ..text.syntax import nodes, word
from .supply import NOTHING, parameters

# Each shape in letters: C width, I inner width, V vocabulary, P positions. A hidden layer is as wide as the model.
SHAPES = {
    "VC": "wte|(token|tok|word)?(emb|embed|embedding)s?(table|matrix|weights?)?",
    "PC": "wpe|(pos|position|positional)(emb|embed|embedding)s?(table|matrix|weights?)?",
    "C3": ".*(cattn|qkv)(w|weight)|(w|weight)qkv",
    "3": ".*(cattn|qkv)(b|bias)|(b|bias)qkv",
    "CI": "(w|weights?)(q|k|v|query|key|value)s?|(q|k|v|query|key|value)(w|proj)?(weights?|matrix|w)",
    "I": "(b|bias)(q|k|v|query|key|value)|(q|k|v|query|key|value)(proj)?(b|bias)",
    "1": "(.*(ln|norm).*)?(g|gamma|gain)[0-9]?|.*(ln|norm).*(weight|scale)",
    "C": "(b|bias|beta)(o|out|up|down|in|proj|ff)?[0-9]?|.*(bias|beta)|.*(proj|fc|ln.)b",
    "CC": "(w|weights?)(o|out|output|up|down|in|gate|proj|ff)?[0-9]?|.*weights?|.*(proj|fc)w",
}


def weights_taken(outline: Outline, definition: Definition, function: Callable[..., Any]) -> set[str]:
    """The arguments that are weights. An optional one counts only in a norm, or beside one that is required."""
    wanted = dict(list(parameters(function).items())[1:])
    free = (name for name in wanted if names.role_in(names.ARGUMENTS, name) is None)
    found = {name for name in free if names.role_in(SHAPES, name) or _entries(outline, definition, name)}
    is_norm = not definition.is_class and names.matches(names.KINDS["norm"], definition.name)
    return found if is_norm or any(wanted[name].default is NOTHING for name in found) else set()


class FreeWeights:
    """`style` is how a matrix is stored: "in, out", "out, in" or "per head"."""

    def __init__(self, outline: Outline, size: Size, numpy: bool, style: str, one_head: bool) -> None:
        self.outline, self.size, self.numpy, self.style = outline, size, numpy, style
        inner = size.head_size if one_head else size.width
        self.letters = {"C": size.width, "1": size.width, "I": inner, "3": 3 * size.width}
        self.letters |= {"V": VOCABULARY, "P": size.context}

    def make(self, function: Definition, name: str, prefix: str = "") -> Any:
        entries = _entries(self.outline, function, name)
        if entries is None:
            is_norm = names.matches(names.KINDS["norm"], function.name) and names.matches("w|weight|scale", name)
            return self._array("1" if is_norm else names.role_in(SHAPES, prefix + name) or names.role_in(SHAPES, name))
        reader, keys, is_list = entries
        made = [{key: self.make(reader, key, name) for key in keys} for _ in range(self.size.layers if is_list else 1)]
        return made if is_list else made[0]

    def _array(self, letters: str | None) -> Any:
        shape = [self.letters[letter] for letter in letters or "CC"]
        if letters == "CI" and self.style == "per head":
            shape = [self.size.heads, self.size.width, self.size.head_size]
        if letters in ("CI", "C3") and self.style == "out, in":
            shape.reverse()
        array = torch.full(shape, float(letters == "1"))
        return np.array(array.numpy()) if self.numpy else torch.nn.Parameter(array)


def _entries(outline: Outline, function: Definition, name: str) -> tuple[Definition, list[str], bool] | None:
    """For an argument that is a dictionary, or a list of them: who reads it, its keys, and whether it is a list."""
    every = nodes(function.node)
    items = [word(node.target) for node in every if isinstance(node, ast.For) and word(node.iter) == name]
    held = {name, *items}
    keys = [word(node) for node in every if isinstance(node, ast.Subscript) and word(node.value) in held and word(node)]
    if keys:
        return function, list(dict.fromkeys(keys)), bool(items)
    for call in (node for node in every if isinstance(node, ast.Call)):
        callee = outline.named(word(call), function)
        if (
            callee
            and isinstance(callee.node, ast.FunctionDef)
            and any(not k.arg and word(k.value) in held for k in call.keywords)
        ):
            taken = callee.node.args.args
            wanted = [arg.arg for arg in taken[len(call.args) : len(taken) - len(callee.node.args.defaults)]]
            return callee, [key for key in wanted if key not in {k.arg for k in call.keywords}], bool(items)
    return None
