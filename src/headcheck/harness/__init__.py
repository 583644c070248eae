"""Turns definitions into harnesses, which build the code at any size and call it in one way. Learners' styles end here.

A harness holds how to build, how to call and what is meant. The design is not among these: it is the judge's to find.

text, building, calling   the three things that there are to know, each importing only those before it
harness, instance, unit   the answers; one build; and a build with its inputs, which the properties use
using                     a unit's cache, loss and generation
intent, probing           how the answers are found
discovery                 all of the above, from the outermost model inwards
"""

from .calling.inputs import Inputs
from .case import PROBE, Case
from .discovery import Discovery, discover, discover_live
from .errors import Blocked, Crash, Hollow, NotApplicable, Unbound
from .harness import Harness
from .unit import Unit

__all__ = [
    "PROBE", "Blocked", "Case", "Crash", "Discovery", "Harness", "Hollow", "Inputs", "NotApplicable", "Unbound", "Unit",
    "discover", "discover_live",
]  # fmt: skip
