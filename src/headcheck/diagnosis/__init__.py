"""Explains failures: which fault, and on which line. It never turns a failure into a pass.

A fault is named in one of two ways. Some checks confirm a fault by failing, and `direct` only finds its line.
For the rest, an explainer tries each known slip of one stage until one reproduces what the code computed.
"""

from .cause import Cause, Scene
from .diagnose import diagnose
from .direct import locate

__all__ = ["Cause", "Scene", "diagnose", "locate"]
