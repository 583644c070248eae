"""Loads the real GPT-2 into a learner's model, and compares the two.

checkpoint      the `transformers` model, and its weights in one plain layout
differences     how the learner's design differs from GPT-2's
formula         GPT-2 written out, with a switch for each difference, to tell what each one costs
transplant      writes the weights into the learner's model, and reads its stages
comparison      all of the above in order
showing         the report and the plot
"""

from .comparison import Comparison, measure
from .showing import describe, draw

__all__ = ["Comparison", "describe", "draw", "measure"]
