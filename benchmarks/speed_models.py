"""The files that suite_speed.py checks, all made from reference/."""

from __future__ import annotations

import re
import sys

from headcheck import folders

# Three slips in the GPT: its text, and what takes its place.
FAULTS = {
    " / math.sqrt(q.shape[-1])": "",
    ".triu(diagonal=1)": ".triu(diagonal=2)",
    "return x + self.dropout(self.feed_forward(": "return self.dropout(self.feed_forward(",
}


def tiny_gpt() -> str:
    return _joined("attention", "block", "gpt")


def llama() -> str:
    """Without the classes that it does not use, which share files with the functions that it does."""
    text = _joined("attention", "modern/positions", "modern/cache", "modern/llama")
    return re.sub(r"(?ms)^class (Head|MultiHeadAttention|SinusoidalPositions)\b.*?(?=^\S)", "", text)


def with_faults(text: str) -> str:
    return _edited(text, FAULTS)


def with_layers(count: int) -> str:
    """The number is written in: where it is an argument, the checks choose a small one."""
    edits = {
        "heads: int, layers: int,": "heads: int,",
        "self.context = context\n": f"self.context, layers = context, {count}\n",
    }
    return _edited(tiny_gpt(), edits)


def repeated(copies: int) -> str:
    """attention.py, again and again. Each copy has names of its own, and calls only itself."""
    text = _joined("attention")
    defined = "|".join(re.findall(r"(?m)^(?:def|class) (\w+)", text))
    return "\n\n".join(re.sub(rf"(?<![.\w])({defined})(?=\()", rf"\g<1>{number}", text) for number in range(copies))


def _joined(*names: str) -> str:
    texts = [(folders.REFERENCE / f"{name}.py").read_text("utf-8") for name in names]
    return re.sub(r"(?m)^from \..*\n", "", "\n\n".join(texts))


def _edited(text: str, edits: dict[str, str]) -> str:
    for old, new in edits.items():
        if text.count(old) != 1:
            sys.exit(f"The reference no longer holds {old!r} exactly once. Update {__file__}.")
        text = text.replace(old, new)
    return text
