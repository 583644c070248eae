"""Sees every PyTorch operation of a running script, and keeps a `Record` of those that bear on training.

watcher, operations   hands each operation to one of the next two
passes, forward       the forward and backward passes, and the one under way
updates, ledger       what is done to each weight and its gradient
batches, trails       what the loss asks for, and the lines that made its ids
padding               whether padded positions count
rates, builders       the learning rates, and the lines that build optimisers and schedulers
models                which modules the weights belong to
pace, shortcut        when to stop, and how to get through a long evaluation
devices               a GPU that is not there
"""

from .pace import Pace
from .watcher import Watcher

__all__ = ["Pace", "Watcher"]
