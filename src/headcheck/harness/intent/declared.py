"""What a mask's annotation, and its own entry in a docstring, say. Unlike a comment, those state the interface."""

from __future__ import annotations

import ast
import re

from ..harness import Harness
from ..text import names
from ..text.syntax import nodes, word

BINARY = r"bool|\b1s? (for|=|at|where|means|marks)\b.*\b0s?\b|\b0s? (for|=|at|where|means|marks)\b.*\b1s?\b"
FLAT = r"[(\[]\s*(b|n|bs|bsz|batch\w*)\s*,\s*\w+\s*[)\]]"  # such as (batch, keys)


def _said_of(subject: Harness, name: str) -> str:
    entries = []
    for node in nodes(subject.definition.node):
        if isinstance(node, ast.arg) and node.arg == name and node.annotation:
            entries.append(ast.unparse(node.annotation))
        elif isinstance(node, ast.FunctionDef):
            entries += re.findall(rf"^\W*(?:param )?{name}\b\s*[:(-].*", ast.get_docstring(node) or "", re.MULTILINE)
    return " ".join(entries).lower()


def may_be_additive(subject: Harness, name: str, shape: str) -> bool:
    """Not if it is declared binary. Nor is the `attention_mask` that a tokenizer hands over beside its ids."""
    said = _said_of(subject, name)
    is_tokenizers = subject.signature.tokens and shape == "bk" and names.plain(name) == "attentionmask"
    return bool(re.search(r"float|\badd|inf|bias", said)) or not (is_tokenizers or re.search(BINARY, said))


def is_declared_flat(subject: Harness, name: str) -> bool:
    """As (batch, keys) and nothing else, by code that adds the other axes itself with `None`."""
    said = _said_of(subject, name)
    indices = (
        n.slice for n in nodes(subject.definition.node) if isinstance(n, ast.Subscript) and word(n.value) == name
    )
    spreads = any("None" in ast.unparse(index) for index in indices)
    return spreads and bool(re.search(FLAT, said)) and len(re.findall(r"[(\[][^)\]]*,", said)) == 1
