"""Finds padding by its pattern: a token that stands in runs at one end of the inputs, and hardly elsewhere."""

from __future__ import annotations

from collections.abc import Callable

import torch

from .forward import Lookup

FEWEST = 6  # padded positions that count
AT_THE_END = 0.8  # of all the places where the token stands
MOST_SEGMENTS = 3  # rows, in a table that holds no tokens

# Each lays a batch out so that one of its four sides is the end of its rows.
_TURNS: tuple[Callable[[torch.Tensor], torch.Tensor], ...] = (
    lambda ids: ids,
    lambda ids: ids.flip(1),
    lambda ids: ids.T,
    lambda ids: ids.T.flip(1),
)


def counted_padding(lookup: Lookup, targets: torch.Tensor, lookups: list[Lookup]) -> tuple[int, int, int] | None:
    """The padding target, how many of them count, and how many targets count in all. Those that do not are negative."""
    for turn in _TURNS if lookup.rows > MOST_SEGMENTS else ():
        rows, wanted = turn(lookup.ids), turn(targets)
        repeated = rows[:, -1][rows[:, -1] == rows[:, -2]] if rows.shape[1] > 1 else rows[:0]
        if not len(repeated):
            continue
        token = int(repeated.mode().values)
        asked = wanted[:, 1:][_tails(rows, token)[:, :-1]]  # the first of a run may end the text, and rightly count
        asked = asked[asked >= 0]
        if len(asked) < FEWEST or (asked != asked[0]).any():
            continue
        inputs = [turn(each.ids) for each in lookups if each.rows > MOST_SEGMENTS]
        everywhere = sum(int((ids[:, 1:] == token).sum()) for ids in inputs)  # it may also begin each row
        if sum(int(_tails(ids, token).sum()) for ids in inputs) >= AT_THE_END * everywhere:
            return int(asked[0]), int((wanted == asked[0]).sum()), int((wanted >= 0).sum())
    return None


def _tails(rows: torch.Tensor, token: int) -> torch.Tensor:
    """Where a row holds nothing but this token from there on. A row of nothing else says nothing."""
    tails = (rows == token).flip(1).cumprod(1).flip(1).bool()
    return tails & ~tails[:, :1]
