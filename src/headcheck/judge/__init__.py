"""The rule of evidence: each stage of a run is judged alone, on its own recorded inputs.

Only a broken law, a confirmed slip, or a closed stage that matches no form may fail. A stage with a new ingredient is
lawful: its own lines are unchecked, and it hides nothing around it.
"""

from .judgement import Judgement
from .layers import judge_layer

__all__ = ["Judgement", "judge_layer"]
