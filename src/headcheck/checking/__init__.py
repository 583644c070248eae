"""Checks one implementation, from its path to its report."""

from .examination import Check, Examination, examine, examine_live
from .options import Options

__all__ = ["Check", "Examination", "Options", "examine", "examine_live"]
