"""Turns definitions into subjects that can be built at any size and called in one way. Learners' styles end here.

names, syntax, outline  what names mean, and what the text alone tells
supply, recipe          building: values for arguments, configs and globals (`inference` works out unknown names)
signature, masks        calling: which argument is what, and in which layout
matrices, reading       where the weights sit, as layers for the oracle
probing, design         trying a definition out, to learn its kind and its design (`blaming` judges a crash)
unknown, outside        designs with no formula, and what can still be asked of them
drawing, expecting      each kind's inputs, and what it should return
subject, unit           what the properties see
discovery               all of the above, from the outermost model inwards
"""

from .case import PROBE, Case
from .discovery import Discovery, discover
from .errors import Blocked, Crash, Hollow, NotApplicable, Unbound
from .inputs import Inputs
from .subject import Subject
from .unit import Unit

__all__ = [
    "PROBE", "Blocked", "Case", "Crash", "Discovery", "Hollow", "Inputs", "NotApplicable", "Subject", "Unbound", "Unit",
    "discover",
]  # fmt: skip
