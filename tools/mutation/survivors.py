"""The mutants that differ from the original and are not failed: valid designs, and misses, each with its reason."""

from __future__ import annotations

import sys
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

LIST = Path(__file__).with_suffix(".toml")


def listed(table: str) -> dict[str, str]:
    """The name of each mutant that is listed as "valid" or as "missed", and what differs in it."""
    groups = tomllib.loads(LIST.read_text(encoding="utf-8")).get(table, [])
    return {name: group["differs"] for group in groups for name in group["mutants"]}
