"""One file for each stage: its valid forms, with their numbers measured, and its slips, a row each.

A form is tried first, so a stage that measures right is exact whatever it is made of. One that does not is a slip if
a row reproduces it, broken if it holds nothing but known ingredients, and otherwise lawful.

embed, operands, turn, scores, mask, weights, mix, token_map (with experts), norm, join, head
"""

from .activations import ACTIVATIONS
from .frame import Bare, Frame, Setting
from .heads import Sight, merge_heads, split_heads
from .layer import Layer
from .tolerance import agree, tolerance_for
from .verdict import Verdict

__all__ = [
    "ACTIVATIONS", "Bare", "Frame", "Layer", "Setting", "Sight", "Verdict", "agree", "merge_heads", "split_heads",
    "tolerance_for",
]  # fmt: skip
