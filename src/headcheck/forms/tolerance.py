"""When two results count as the same."""

import math
from collections.abc import Iterable

from torch import Tensor

# By the lowest precision that the code uses, as a share of the largest expected value. Even float64 is given room,
# for tables built in float32 and for guards such as `+ 1e-6`. The smallest real slip is far above all three.
TOLERANCES = {"float16": 5e-2, "float32": 2e-4, "float64": 3e-5}


def tolerance_for(dtypes: Iterable[object]) -> float:
    names = " ".join(map(str, set(dtypes))).replace("complex64", "float32")
    return next((tolerance for name, tolerance in TOLERANCES.items() if name in names), TOLERANCES["float64"])


def agree(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    if actual.shape != expected.shape:
        return False
    if not expected.numel():
        return True
    allowed = tolerance * max(1.0, float(expected.detach().abs().max()))
    return float((actual - expected).detach().abs().max()) <= allowed < math.inf  # an infinity would excuse any gap
