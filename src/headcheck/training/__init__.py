"""Finds and calls the hand-written parts of training: losses, optimisers, schedules, clipping, samplers and batches.

text, calling   the code that a part reaches and its lines; values by role, for arguments, configs and globals
part, finding   what all kinds share, and which definitions are of which kind
losses, optimizers, schedules, clipping, samplers, batchers, backward
                one kind each: how to call it, its valid forms, and the slips that it can name
layers, elementwise   the same for a learner's own Linear, Embedding, activations and dropout
updates         the steps of `torch.optim`, and the ways in which an Adam departs from them
passes, pairing how a backward pass is called, and where its gradients go
chain, watching the line at which it first goes wrong, from the variables after each line
"""

from .finding import KINDS, Found, find, has_a_model
from .part import Part, Slip

__all__ = ["KINDS", "Found", "Part", "Slip", "find", "has_a_model"]
