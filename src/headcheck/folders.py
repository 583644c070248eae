"""Where the shipped folders are: inside the package in a wheel, beside `src/` in a checkout."""

import os
from pathlib import Path

from platformdirs import user_cache_path

_PACKAGE = Path(__file__).resolve().parent
_ROOT = _PACKAGE if (_PACKAGE / "properties").is_dir() else _PACKAGE.parents[1]

PROPERTIES = _ROOT / "properties"
REFERENCE = _ROOT / "reference"
BENCHMARKS = _ROOT / "benchmarks"


def keep_caches_away() -> None:
    """Left to itself, Hypothesis makes a folder among the learner's files."""
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(user_cache_path("headcheck") / "hypothesis"))
