"""Gives the model that the script built the whole of `check`, and places what is found as the loop's findings are."""

from __future__ import annotations

import os
from dataclasses import replace

from torch import nn

from headcheck.checking import Options, examine_live
from headcheck.loop.code import Code, Spot, is_theirs
from headcheck.results import Gap, Place, Report


def check_model(model: nn.Module, code: Code, options: Options) -> Report:
    def placed(place: Place) -> Place:
        file = os.path.abspath(place.file)
        return code.place(Spot(file, place.line, 0)) if is_theirs(file) and os.path.isfile(file) else place

    def moved(gap: Gap) -> Gap:
        return replace(gap, place=placed(gap.place), last_line=placed(replace(gap.place, line=gap.last_line)).line)

    report = examine_live(model, options)
    report.components = [replace(each, place=placed(each.place)) for each in report.components]
    report.findings = [replace(each, place=each.place and placed(each.place)) for each in report.findings]
    report.not_checked = report.not_checked and [moved(gap) for gap in report.not_checked]
    report.sources |= code.texts()
    return report
