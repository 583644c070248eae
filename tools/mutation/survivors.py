"""The mutants that pass every property, each with the reason why it should."""

from __future__ import annotations

import sys
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

LIST = Path(__file__).with_suffix(".toml")


def explained() -> dict[str, str]:
    """The name of each listed mutant, and the verdict on it."""
    groups = tomllib.loads(LIST.read_text(encoding="utf-8"))["survivors"]
    return {name: group["verdict"] for group in groups for name in group["mutants"]}
