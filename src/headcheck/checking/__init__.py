"""Checks one implementation, from its path to its report."""

from .examination import Check, Examination, examine
from .options import Options

__all__ = ["Check", "Examination", "Options", "examine"]
