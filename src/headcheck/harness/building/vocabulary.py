"""Stands in for a tokenizer or a vocabulary, of which a model asks only its size and its special tokens."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from ..case import VOCABULARY
from ..errors import Unbound
from ..text import names
from ..text.syntax import fields_read, nodes, word

NAMES = ".*(vocab|vocabulary|tokeni[sz]er|alphabet|charset)(src|tgt|trg)?|tok|chars|[a-z]+(to|2)(i|id|idx|index)|itos"
_SPECIAL = {"pad": 0, "unk": 3, "eos": 2, "end": 2, "sep": 2, "/s": 2}  # any other is 1


def is_vocabulary(definition: ast.AST, name: str) -> bool:
    """It is named as one, and is used as an object, not as a number."""
    calls = (node for node in nodes(definition) if isinstance(node, ast.Call) and word(node) == "len")
    is_measured = any(name in map(word, call.args) for call in calls)
    return names.matches(NAMES, name) and (is_measured or bool(fields_read(definition, name)))


class _Number(int):
    """It may be read as `vocab.size` or asked for as `vocab.size()`."""

    def __call__(self, *_: object, **__: object) -> int:
        return int(self)


class Vocabulary:
    """Each table inside it, such as `vocab.stoi`, is itself again."""

    def __len__(self) -> int:
        return VOCABULARY

    def __iter__(self) -> Iterator[str]:
        return map(str, range(VOCABULARY))

    def __contains__(self, token: object) -> bool:
        return True

    def __getitem__(self, token: object) -> int:
        return next((index for name, index in _SPECIAL.items() if name in str(token).lower()), 1)

    def __call__(self, *asked: object) -> Any:
        return self[asked[0]] if asked else self

    def get(self, token: object, default: object = None) -> int:
        return self[token]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if names.matches(".*(size|len|length|count)|(n|num)(vocab|tokens|words|chars|symbols)", name):
            return _Number(VOCABULARY)
        if names.matches("(pad|unk|bos|sos|eos|cls|sep|mask|start|end)token", name):
            return name
        if names.setting_role(name) in ("pad", "special"):
            return _Number(self[name])
        if names.matches("(batch)?(en|de)code.*|tokeni[sz]e", name):
            raise Unbound(f"It uses its tokenizer's `{name}`, and headcheck has only a stand-in for the tokenizer.")
        return self
