"""Scores that the instructor sets for one student on one question. Like overrides.csv, the file is theirs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from headcheck.grading.fields import did_you_mean
from headcheck.grading.homework import Homework
from headcheck.grading.overrides import Override, create_sheet, find_student, no_such_student, read_sheet
from headcheck.grading.vocabulary import spelled

LATE = "(late)"  # in place of a question: the score is this student's late penalty, in per cent
_COLUMNS = ("student", "question", "score", "reason")

Adjustments = dict[str, Override]  # one student's, by question


def create(path: Path) -> None:
    create_sheet(path, "adjustments", _COLUMNS)


def read(path: Path, students: Collection[str], homework: Homework) -> dict[str, Adjustments]:
    sheet = read_sheet(path, "adjustments", _COLUMNS)
    most = {question.name: question.points for question in homework.questions} | {LATE: 100.0}
    found: dict[str, Adjustments] = defaultdict(dict)
    for index, row in sheet.body():
        student, typed = find_student(row["student"], students), row["question"]
        question = find_student(typed, most) or (LATE if typed.casefold() == "late" else None)
        if student is None:
            raise sheet.error(index, no_such_student(row["student"], students))
        if question is None:
            choices = spelled(*list(most)[:-1], "late")
            raise sheet.error(
                index, f'there is no question "{typed}".{did_you_mean(typed, most)} Choose from: {choices}'
            )
        if question in found[student]:
            raise sheet.error(index, f"{student} is listed twice for {typed}. Keep one row")
        score = sheet.number(index, row["score"].removesuffix("%" * (question == LATE)))
        if score > most[question]:
            raise sheet.error(index, f"{row['score']} is more than the {most[question]:g} that {typed} can have")
        found[student][question] = Override(score, row["reason"])
    return dict(found)
