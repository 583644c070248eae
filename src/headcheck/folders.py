"""Where the shipped folders are: inside the package in a wheel, beside `src/` in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_ROOT = _PACKAGE if (_PACKAGE / "properties").is_dir() else _PACKAGE.parents[1]

PROPERTIES = _ROOT / "properties"
REFERENCE = _ROOT / "reference"
BENCHMARKS = _ROOT / "benchmarks"
