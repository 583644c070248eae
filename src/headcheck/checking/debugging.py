"""Opens the debugger on a finding's line, with the smallest input that shows it."""

from __future__ import annotations

import ast
import builtins
import pdb
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from ..guard import guarded
from ..harness import Case, Crash
from ..harness.errors import RUN_FAILURES
from ..loading import Program
from ..loading.coverage import does_something
from ..results import Finding, Place
from ..suite.driving import Trial
from ..tracing import Spot
from .examination import Examination

HELP = "`p NAME` shows a variable, `n` runs this line, `c` goes on, and `q` quits."


class Debugger(pdb.Pdb):
    """It talks through the real terminal, though the code that it stops in is kept quiet."""

    def __init__(self) -> None:
        super().__init__(nosigint=True, readrc=False)
        self.stopped = self.was_quit = False
        self._terminal = sys.stdin, sys.stdout, sys.stderr, builtins.input
        self._under_way = False

    def run_to(self, spot: Spot, action: Callable[[], object]) -> None:
        self._under_way = False
        self.set_break(*spot)
        try:
            self.runcall(action)
        finally:
            self.clear_all_breaks()

    def user_line(self, frame: FrameType) -> None:
        if self._under_way:
            super().user_line(frame)
        else:  # the first line of `action`, which is ours
            self._under_way = True
            self.set_continue()

    def interaction(self, frame: Any, traceback: Any) -> None:
        quiet = sys.stdin, sys.stdout, sys.stderr, builtins.input
        sys.stdin, sys.stdout, sys.stderr, builtins.input = self._terminal
        self.stopped = True
        try:
            super().interaction(frame, traceback)
        finally:
            sys.stdin, sys.stdout, sys.stderr, builtins.input = quiet

    def set_quit(self) -> None:
        self.was_quit = True
        super().set_quit()


def debug(examination: Examination, finding: Finding) -> bool:
    """False if the user quit. Where there is no line to stop on, it says why."""
    spot = _spot_of(examination.program, finding.place) if finding.place else None
    check = next((c for c in examination.checks if (c.component, c.id) == (finding.component, finding.check)), None)
    if spot is None or check is None or check.invariant is None or finding.case is None:
        print("The debugger has nowhere to stop: this finding comes with no line and input to run.")
        return True
    debugger, case, seconds = Debugger(), Case(**finding.case), examination.options.seconds  # type: ignore[arg-type]
    print(f"Running to {finding.place}" + f", with {finding.smallest}" * bool(finding.smallest) + f".\n{HELP}")
    if check.subject is None:
        with suppress(AssertionError):
            debugger.run_to(spot, lambda: examination.training.replay(check.component, check.id, case))
    elif isinstance(check.subject.problem, Crash):
        _after(debugger, check.subject.problem, examination.program)
    else:
        # Built anew, so that a line of the constructor runs too, and no output comes from a cache.
        recipe, root = check.subject.recipe.anew(), check.subject.root
        subject = check.subject.but(recipe=recipe, root=root and root.but(recipe=recipe))

        def once() -> None:
            with suppress(*RUN_FAILURES), guarded(seconds):
                unit = subject.build(case)
                unit.run(unit.input())

        trial = Trial(check.invariant, subject, seconds)
        debugger.run_to(spot, lambda: trial.replay([case]))
        if not debugger.stopped:  # the check only traced the code, and a traced run has no room for a debugger
            debugger.run_to(spot, once)
    if not debugger.stopped:
        print("The run ended without reaching that line.")
    return not debugger.was_quit


def _after(debugger: Debugger, crash: Crash, program: Program) -> None:
    """Code that never ran to its end is shown as it was when it raised."""
    last, at = None, crash.error.__traceback__
    while at is not None:
        last, at = at if program.owns(at.tb_frame.f_code.co_filename) else last, at.tb_next
    if last is not None:
        last.tb_next = None
        debugger.reset()
        with guarded(float("inf")):
            debugger.interaction(None, last)


def _spot_of(program: Program, place: Place) -> Spot | None:
    """Its line or, if that opens a class or a function, the first line that a call runs."""
    for file, tree in program.trees.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.stmt | ast.expr) and program.place(file, node.lineno) == place:
                if isinstance(node, ast.ClassDef):
                    calls = (n for n in node.body if getattr(n, "name", "") in ("forward", "__call__", "step"))
                    node = next(calls, node)
                body = node.body if isinstance(node, ast.FunctionDef) else []
                return file, next(filter(does_something, body), node).lineno
    return None
