"""Writes a weight map as a plain PyTorch function."""

from __future__ import annotations

import re

import torch
from torch import Tensor

from .transfer import Block, Piece, WeightMap

OPENING = '''"""Copies the weights of {trusted} into {mine}.

Written by headcheck, which it does not need.
"""

import torch


@torch.no_grad()
def load_weights(model, theirs):
    """`model` is yours, at full size. `theirs` is the trusted model's `state_dict()`."""
    mine = dict(model.named_parameters(remove_duplicate=False))
'''
STEPS = '''

def steps(start, *loops):
    """The indices that nested loops count through. Each loop is (how many, how far apart)."""
    index = torch.tensor(start)
    for count, stride in loops:
        index = index[..., None] + stride * torch.arange(count)
    return index.flatten()
'''
_NUMBER = re.compile(r'\["([\w.]*?\.)(\d+)\.')


def source_of(weights: WeightMap, mine: str, trusted: str) -> str:
    written: set[tuple[int, int, int]] = set()
    lines = []
    for piece in weights.pieces:
        target = piece.target
        key = id(target.weight.array), int(target.rows.min()), target.rows.numel() * target.columns.numel()
        lines += [_assignment(piece)] * (key not in written)  # a tied table is written once
        written.add(key)
    body = "".join(f"    {line}\n" for line in _folded(lines))
    names = {"mine": mine, "trusted": re.sub(r"[^\w./ -]", "_", trusted)}
    return OPENING.format(**names) + body + "    return model\n" + STEPS * ("steps(" in body)


def _assignment(piece: Piece) -> str:
    """In the order of the target's own entries, so that it is a plain slice wherever it can be."""
    rows, columns = piece.target.rows.argsort(), piece.target.columns.argsort()
    target, target_turned = _entries("mine", piece.target, rows, columns)
    target += "[...]" * target.endswith('"]')
    if piece.source is None:
        return f"{target} = {piece.plus:g}"
    source, source_turned = _entries("theirs", piece.source, rows, columns)
    plus = f" {'+' if piece.plus > 0 else '-'} {abs(piece.plus):g}" if piece.plus else ""
    return f"{target} = {source}{'.T' * (target_turned != source_turned)}{plus}"


def _entries(owner: str, block: Block, rows: Tensor, columns: Tensor) -> tuple[str, bool]:
    """An expression for the block, and whether it has the columns first."""
    name, shape = f'{owner}["{block.name}"]', tuple(block.weight.array.shape)
    rows, columns = block.rows[rows], block.columns[columns]
    down, across = (
        torch.unravel_index(index, shape) if shape else () for index in (rows + columns[0], rows[0] + columns)
    )
    axes = [[axis for axis, at in enumerate(way) if (at != at[0]).any()] for way in (down, across)]
    picks = [_picked(across[axis] if axis in axes[1] else down[axis], size) for axis, size in enumerate(shape)]
    wanted = [len(index) > 1 for index in (rows, columns)]
    listed = sum(pick.startswith(("steps", "torch")) for pick in picks)
    if [len(found) for found in axes] != wanted or set(axes[0]) & set(axes[1]) or listed > 1:
        flat = f"{name}.view(-1)" if owner == "mine" else f"{name}.flatten()"
        return f"{flat}[{_listed(rows)}{f'[:, None] + {_listed(columns)}' * wanted[1]}]", False
    while picks and picks[-1] == ":":
        picks.pop()
    return name + f"[{', '.join(picks)}]" * bool(picks), all(wanted) and axes[1] < axes[0]


def _picked(index: Tensor, size: int) -> str:
    first, last, gaps = int(index[0]), int(index[-1]), index.diff().unique().tolist()
    if gaps in ([], [0]):
        return str(first)
    if len(gaps) == 1 and gaps[0] > 0:
        stop = "" if last + gaps[0] >= size else last + 1
        return f"{first or ''}:{stop}" + f":{gaps[0]}" * (gaps[0] > 1)
    return _listed(index)


def _listed(index: Tensor) -> str:
    loops, rest = list[str](), index
    while len(rest) > 1:
        gaps = rest.diff()
        count = int((gaps != gaps[0]).nonzero()[0]) + 1 if (gaps != gaps[0]).any() else len(rest)
        if len(rest) % count or (rest.view(-1, count).diff() != gaps[0]).any():
            return f"torch.tensor({index.tolist()})"
        loops.insert(0, f", ({count}, {int(gaps[0])})")
        rest = rest[::count].contiguous()
    return f"steps({int(index[0])}{''.join(loops)})"


def _folded(lines: list[str]) -> list[str]:
    """Lines that differ only in the number of a block become a loop."""
    blocks: dict[str, list[int]] = {}
    for line in lines:
        numbers = {match[2] for match in _NUMBER.finditer(line)}
        pattern = _NUMBER.sub(r'[f"\1{i}.', line) if len(numbers) == 1 else line
        blocks.setdefault(pattern, []).extend([int(*numbers)] if len(numbers) == 1 else [])
    folded, loop = [], None
    for pattern, found in blocks.items():
        if len(found) < 2:
            folded.append(pattern.replace('[f"', '["').replace("{i}", str(found[0])) if found else pattern)
        else:
            counted = f"range({len(found)})" if found == list(range(len(found))) else str(found)
            folded += [f"for i in {counted}:"] * (found != loop) + [f"    {pattern}"]
        loop = found
    return folded
