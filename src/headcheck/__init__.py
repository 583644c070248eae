"""headcheck: a property-based test suite for hand-written transformers.

The names in `__all__` are all that is public. They are imported on first use, since they bring torch with them.
"""

from importlib import import_module
from typing import Any

_HOMES = {"check": "live", "compare": "live", "replay": "checking.replaying", "Case": "harness", "law": "suite.laws"}
__all__ = ["Case", "check", "compare", "law", "replay"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'headcheck' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
