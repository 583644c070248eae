"""Finds which token each number belongs to, in any layout, by changing some tokens and seeing what moves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, count, islice

import torch
from torch import Tensor

from ..tracing import Array, Replay, Value, like, numbers, tensor
from ..tracing.remembering import once

MIXED = -1  # it depends on several tokens
NOBODY = -2  # it depends on none


@dataclass(frozen=True, eq=False)
class Tokens:
    """One way to read the rows of a value as sequences."""

    sample: Tensor  # for each row
    position: Tensor
    samples: int
    length: int

    @property
    def ids(self) -> Tensor:
        return self.sample * self.length + self.position

    def look_up(self, table: Tensor, rows: Tensor) -> Tensor:
        """`MIXED` and `NOBODY` stay as they are."""
        return torch.where(rows >= 0, table[rows.clamp(min=0)], rows)


def rows_of(value: Value) -> Tensor:
    """The number of the row that each entry is in."""
    *leading, width = value.data.shape
    return torch.arange(math.prod(leading)).view(*leading, 1).expand(*leading, width)


def readings(value: Value, batch: int, time_first: bool = False) -> list[Tokens]:
    """Every way in which its rows may be sequences. Those that give `batch` of them come first."""
    leading = tuple(value.data.shape[:-1])
    total = math.prod(leading)
    options = [(leading, axis) for axis in range(len(leading))][:: 1 if time_first else -1]
    if len(leading) < 2:
        length = total // batch if batch and total % batch == 0 else total
        options = [((total // length, length), 1), ((length, total // length), 0)][:: -1 if time_first else 1]
    found = [_reading(*option) for option in options]
    return sorted(found, key=lambda tokens: tokens.samples != batch)


@cache
def _reading(shape: tuple[int, ...], axis: int) -> Tokens:
    samples, length = math.prod(shape) // shape[axis], shape[axis]
    ids = torch.arange(samples * length).view(*shape[:axis], *shape[axis + 1 :], length).movedim(-1, axis).flatten()
    return Tokens(ids // length, ids % length, samples, length)


def owners(sources: Sequence[Value], labels: Sequence[Tensor], targets: Sequence[Value]) -> list[Tensor]:
    """For each entry of each target, the one label whose entries it depends on.

    Each label gets a code of equally many ones, and one replay is made for each bit. An entry that moves in more
    replays than that has several owners.
    """
    replay = Replay(sources, targets)
    return once("owners", replay, lambda: _measured(replay, labels), labels)


def _measured(replay: Replay, labels: Sequence[Tensor]) -> list[Tensor]:
    sources, targets = replay.sources, replay.targets
    codes, decoded = _codes(max(int(label.max()) for label in labels) + 1)
    plain, before = [numbers(source.data) for source in sources], [_real(target.data) for target in targets]
    shifts = [noise(data.shape) * (float(data.abs().mean()) or 1.0) for data in plain]
    seen = [torch.zeros(data.shape, dtype=torch.long) for data in before]
    noises = [_rounding(old, target.data.itemsize) for old, target in zip(before, targets, strict=True)]
    for bit, chosen in enumerate(codes.T):
        changed = zip(sources, plain, shifts, labels, strict=True)
        after = replay(*(like(data + shift * chosen[label], source.data) for source, data, shift, label in changed))
        for total, old, new, rounding in zip(seen, before, after, noises, strict=True):
            total.add_((_real(new) - old).abs_() > rounding, alpha=1 << bit)
    return [decoded[total] for total in seen]


def moved(old: Tensor, new: Tensor, itemsize: int = 8) -> Tensor:
    return ((new - old).abs() > _rounding(old, itemsize)).long()


def _rounding(old: Tensor, itemsize: int) -> Tensor:
    """It may differ between two runs, and is no movement."""
    return (1e-11 if itemsize > 4 else 2e-6) * (old.abs() + old.abs().mean())


def _real(array: Array) -> Tensor:
    data = tensor(array).detach()
    return (data.real + 0.7 * data.imag if data.is_complex() else data).double()


@cache
def noise(shape: tuple[int, ...]) -> Tensor:
    """Fixed numbers with no pattern, none of them near zero."""
    drawn = torch.randn(shape, generator=torch.Generator().manual_seed(len(shape)), dtype=torch.float64, device="cpu")
    return drawn + 0.3 * drawn.sign()


@cache
def _codes(labels: int) -> tuple[Tensor, Tensor]:
    """A row of bits for each label, and the label that each number stands for."""
    bits = next(bits for bits in count(1) if math.comb(bits, (bits + 1) // 2) >= labels)
    ones = (bits + 1) // 2
    codes = torch.zeros(labels, bits, dtype=torch.long)
    decoded = torch.tensor([MIXED if code.bit_count() > ones else NOBODY for code in range(2**bits)])
    for label, chosen in enumerate(islice(combinations(range(bits), ones), labels)):
        codes[label, list(chosen)] = 1
        decoded[sum(1 << bit for bit in chosen)] = label
    return codes, decoded


def treats_rows_alone(source: Value, outputs: Sequence[Value]) -> bool:
    """Whether some rows of the outputs stay as they are when all but as many rows of the source change."""
    data, replay = numbers(source.data), Replay([source], outputs)
    changing = (rows_of(source) % 7 % 3 != 1) if data.numel() > data.shape[-1] else torch.zeros_like(data)
    kept = 1 - float(changing.double().mean())
    after = replay(like(data + changing * noise(data.shape) * (float(data.abs().mean()) or 1.0), source.data))
    still = [1 - moved(_real(old.data), _real(new), new.itemsize) for old, new in zip(outputs, after, strict=True)]
    return all(float(entries.double().mean()) >= kept - 1e-9 for entries in still)
