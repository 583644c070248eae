"""Gives the model that the script built the whole of `check`, and places what is found as the loop's findings are."""

from __future__ import annotations

import os
from dataclasses import replace

from torch import nn

from headcheck.checking import Options, examine_live
from headcheck.loop.code import Code, Spot, is_theirs
from headcheck.results import Place, Report


def check_model(model: nn.Module, code: Code, options: Options) -> Report:
    def placed(place: Place) -> Place:
        file = os.path.abspath(place.file)
        return code.place(Spot(file, place.line, 0)) if is_theirs(file) else place

    report = examine_live(model, options)
    report.components = [replace(each, place=placed(each.place)) for each in report.components]
    report.findings = [replace(each, place=each.place and placed(each.place)) for each in report.findings]
    report.sources |= code.texts()
    return report
