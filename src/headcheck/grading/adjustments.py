"""Scores that the instructor sets for one student on one question. Like overrides.csv, the file is theirs."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from headcheck.grading import sheets
from headcheck.grading.fields import did_you_mean
from headcheck.grading.files import FORMAT, require_known_format, write_atomically
from headcheck.grading.homework import Homework
from headcheck.grading.overrides import Override, find_student, no_such_student
from headcheck.grading.vocabulary import spelled

LATE = "(late)"  # in place of a question: the score is this student's late penalty, in per cent
_COLUMNS = ("student", "question", "score", "reason")

Adjustments = dict[str, Override]  # one student's, by question


def create(path: Path) -> None:
    if not path.exists():
        write_atomically(path, sheets.encode([[f"# headcheck adjustments format {FORMAT}"], _COLUMNS]))


def read(path: Path, students: Collection[str], homework: Homework) -> dict[str, Adjustments]:
    sheet = sheets.read(path, set(_COLUMNS).issubset, f"It needs the columns {', '.join(_COLUMNS)}.")
    if stated := re.search(r"adjustments format (\d+)", str(sheet.rows[: sheet.header_at])):
        require_known_format(int(stated[1]), path)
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
