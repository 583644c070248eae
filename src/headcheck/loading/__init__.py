"""Turns a file, notebook or folder into definitions, without doing the script's work.

files, sources   which text belongs to the implementation, and its syntax tree
steps, slicing   what each top-level statement binds and reads, and which of them the definitions need
rewriting        the few changes made to a statement before it is compiled
coverage         notes which statements have run
execution        runs the slice: `gate` stops real work and `lazy` puts off other packages
program          what the rest of headcheck sees
"""

from .execution import Namespace
from .files import implementations_in
from .gate import UNKNOWN, only_computes
from .lazy import MissingImport, missing_behind
from .live import LiveProgram
from .problems import Problem, Unavailable
from .program import Definition, Program, load, load_cells, setter_place
from .scope import unknown_behind
from .sources import is_notebook

__all__ = [
    "UNKNOWN",
    "Definition",
    "LiveProgram",
    "MissingImport",
    "Namespace",
    "Problem",
    "Program",
    "Unavailable",
    "implementations_in",
    "is_notebook",
    "load",
    "load_cells",
    "missing_behind",
    "only_computes",
    "setter_place",
    "unknown_behind",
]
