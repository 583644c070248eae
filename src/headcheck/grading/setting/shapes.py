"""The small sizes at which calls are made, and the shapes that a docstring, a comment or an annotation states."""

from __future__ import annotations

import re

from headcheck.harness.text import names

Sizes = dict[str, int]

_ROLES = ("batch", "length", "keys", "heads", "head_size", "hidden", "layers", "vocabulary", "context", "classes")
# In the first two no two axes are alike, so that a mix-up shows. The last has one sample.
_ROWS = ((3, 5, 7, 2, 6, 20, 2, 11, 9, 4), (2, 7, 3, 4, 8, 24, 3, 17, 10, 5), (1, 3, 5, 2, 4, 12, 1, 13, 6, 6))
_OTHERS = {"experts": 4, "active_experts": 2, "patch": 2, "image": 8, "window": 3, "segments": 2}
SIZES: list[Sizes] = [
    {**row, "width": row["heads"] * row["head_size"], "kv_heads": row["heads"] // 2, **_OTHERS}
    for row in (dict(zip(_ROLES, numbers, strict=True)) for numbers in _ROWS)
]
_SYMBOLS = {
    "batch": "b|bs|bsz|(n|num)?(batch|samples|examples)(size)?",
    "length": "[tlsnm]|(t|l|s|n|len|seq|seqlen)(q|k|v|kv|src|tgt)|(q|k|v|kv|query|key|src|tgt)(len|length)|seq|time"
    "|(seq|sequence)(len|length)|length|size|sz|(n|num)?(queries|keys|tokens|positions)",
    "width": "[dce]|channels|features",
    "heads": "h|nh",
    "head_size": "d[hkv]|hd|hs",
    "vocabulary": "v",
    "hidden": "f|dout|out",
}


def role_of(symbol: str) -> str | None:
    return names.role_in(_SYMBOLS, symbol) or names.setting_role(symbol)


def stated(text: str, arguments: list[str], sizes: Sizes) -> dict[str, tuple[int, ...]]:
    """The shape that follows each argument's name, as in "q, k: (batch, heads, T, d_k)"."""
    found: dict[str, list[str]] = {}
    for line in text.split("\n"):
        start = 0
        for shape in re.finditer(
            r"""(?<![\w\])])[(\[]([\w.*+/ ]+,[\w.,*+/ ]*)[)\]]|Tensor, *["']([\w. *]+)["']""", line
        ):
            axes = [axis for axis in re.split(r"\s*,\s*" if shape[1] else " ", (shape[1] or shape[2]).strip()) if axis]
            before = line[start : shape.start()]
            heads = re.split(r":|\s--?\s", before.rpartition("#")[2] if ":" in before.rpartition("#")[2] else before)
            is_prose = not re.search(r"(?<![=!<>])=(?!=)|\breturn\b", before.partition("#")[0]) or shape[2]
            mentioned = [[name for name in arguments if name in re.findall(r"\w+", head)] for head in heads]
            for name in next(filter(None, mentioned), []) if is_prose and not set(axes) & set(arguments[:1]) else []:
                found.setdefault(name, axes)
            start = shape.end()
    values = _values(
        [word for axes in found.values() for axis in axes for word in re.findall(r"[^\W\d]\w*", axis)], sizes
    )
    shapes = {name: [_length(axis, values, sizes) for axis in axes] for name, axes in found.items()}
    return {name: tuple(shape) for name, shape in shapes.items() if all(0 < size < 200 for size in shape)}


def _values(symbols: list[str], sizes: Sizes) -> dict[str, int]:
    """Two symbols for lengths are two lengths, and N is the batch where nothing else is."""
    roles = {symbol: role_of(symbol) for symbol in symbols}
    lengths = [symbol for symbol, role in roles.items() if role == "length"]
    if "batch" not in roles.values() and len(lengths) > 1 and names.plain(lengths[0]) == "n":
        roles[lengths.pop(0)] = "batch"
    roles |= dict.fromkeys(lengths[1:], "keys")
    return {symbol: sizes.get(role or "", 4 + at % 3 * 2) for at, (symbol, role) in enumerate(roles.items())}


def _length(axis: str, values: dict[str, int], sizes: Sizes) -> int:
    if axis in ("...", "*"):
        return sizes["batch"]
    try:
        return int(eval(re.sub(r"(?<=\d)(?=[A-Za-z])", "*", axis.lstrip("*")), {"__builtins__": {}}, values))
    except Exception:  # it was prose
        return 0
