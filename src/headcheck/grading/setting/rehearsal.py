"""Marks the solution as if a student had handed it in. Anything short of full marks is a mistake in the assignment."""

from __future__ import annotations

import torch

from headcheck.grading.errors import AssignmentError
from headcheck.grading.homework import Homework
from headcheck.grading.questions.key import key_of, redraw
from headcheck.grading.questions.paper import Paper
from headcheck.grading.questions.staging import Staged
from headcheck.guard import diverted, guarded

_REHEARSED: set[str] = set()


def rehearse(homework: Homework) -> None:
    """It also pays for every import that the questions need, once for all the processes that are forked afterwards."""
    if not homework.solution:
        raise AssignmentError("This is the students' copy of the assignment, with no solution. Give your own folder's.")
    if homework.fingerprint in _REHEARSED:
        return
    torch.set_num_threads(1)  # with more, a forked child would hang
    with diverted():
        _try_calls(homework)
        report = Paper(homework, homework.folder / homework.solution).finish()
    for check in (check for check in report.checks if check.outcome != "passed"):
        raise AssignmentError(f"The solution itself loses points on {check.component}. {check.reason}")
    _REHEARSED.add(homework.fingerprint)


def _try_calls(homework: Homework) -> None:
    key = key_of(homework)
    assert key is not None
    for question in (question for question in homework.questions if not question.tests):
        for call in (call for call in homework.calls(question) if call.demand == "same"):
            with guarded(20):
                crash = Staged(call.code, key.loaded, key.loaded.names, homework.bank.seed).run().crash
            if crash:
                advice = "Mend that call in the rubric." if call.code in question.calls else redraw(homework)
                raise AssignmentError(f"The solution stops with {crash} on this call: {call.code[:200]}\n{advice}")
