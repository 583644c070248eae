"""Finds where a model parts from one that is trusted, with no map of their weights and no use of their names.

side, lineup                   a model with addresses for its weights; its stages in the order of the data
tags, linears, heads, slots    which entries of the weights do which job
transfer, writing              the weight map, and the same as plain PyTorch
forcing, driving               each stage on the same input; the whole on inputs that Hypothesis draws
contrasts, attention, lines    a difference in words, and its line
sizes, code, library           a small size for both, and builds from a file or from a `transformers` config
outcome, comparison, real      the report; all of the above in order; the same with the real weights
"""

from .comparison import compare_live, compare_paths, map_between
from .real import Real
from .side import Refused
from .writing import source_of

__all__ = ["Real", "Refused", "compare_live", "compare_paths", "map_between", "source_of"]
