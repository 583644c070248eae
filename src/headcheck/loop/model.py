"""Gives the model that the script built the whole of `check`."""

from __future__ import annotations

import inspect

from torch import nn

from headcheck.checking import Examination, Options
from headcheck.loop.code import Code, is_theirs
from headcheck.results import Report


def check_model(model: nn.Module, code: Code, options: Options) -> Report:
    file = inspect.getsourcefile(type(model)) or ""
    examination = Examination(file if is_theirs(file) else code.script, options, only=[type(model).__name__])
    for check in examination.checks:
        examination.run(check)
    return examination.report()
