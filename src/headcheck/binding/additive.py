"""Additive (Bahdanau) attention: a small network, and no product, scores each query against each key."""

from __future__ import annotations

from itertools import product

from ..oracle import agree
from .errors import RUN_FAILURES
from .masks import ENCODINGS, MaskForm
from .unit import Unit

MASK_SHAPES = ("bk", "b1k", "bqk")


def is_right(unit: Unit) -> bool:
    return agree(unit(unit.input()), unit.expected(unit.input()), 2e-4)


def find_additive_mask(unit: Unit) -> None:
    subject = unit.subject
    for name in subject.signature.having("mask")[:1]:
        running = []
        for shape, encoding in [*product(MASK_SHAPES, ENCODINGS), ("bk", "lengths")]:
            subject.masks = [MaskForm(name, shape, encoding)]
            try:
                if is_right(subject.try_out(subject.probe.but(masked=True))):
                    return
                running.append(subject.masks)
            except RUN_FAILURES:
                continue
        subject.masks = running[0] if running else []
        subject.mask_problem = "" if running else f"headcheck found no shape or type in which it accepts `{name}`."
