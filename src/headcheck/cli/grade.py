"""`headcheck grade`: from a download of submissions to a gradebook."""

from __future__ import annotations

import argparse
import os
import shutil
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from tqdm import tqdm

from headcheck.cli import UsageError, console, instructor, positive
from headcheck.grading import adjustments, overrides, store
from headcheck.grading.containment import sandbox
from headcheck.grading.export.gradebook import Gradebook, Row
from headcheck.grading.export.roster import Roster
from headcheck.grading.files import write_atomically
from headcheck.grading.homework import Homework
from headcheck.grading.intake import unpacking
from headcheck.grading.intake.unpacking import Submission
from headcheck.grading.session import Session
from headcheck.grading.store import Result
from headcheck.reports import terminal, words

tqdm.monitor_interval = 0  # no thread of its own in a process that forks
LISTED = 15  # lines of each kind in the terminal; the files hold them all
_DOUBTED = "Many fail the same call. If it asks for more than you set, delete its line in cases.json and grade again"
_BY_POINTS = {"passed": "with full marks", "failed": "with points lost", "review": "to review"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="FOLDER_OR_ZIP", help="the submissions, as they were downloaded")
    add("--out", type=Path, required=True, metavar="DIR", help="where results go; give the same one to resume")
    instructor.add_assignment(parser, private_cases=True)
    add("--jobs", type=positive, default=min(os.cpu_count() or 1, 8), metavar="N", help="how many to grade at once")
    add("--timeout", type=instructor.amount, default=120, metavar="SECONDS", help="for one submission (default: 120)")
    add("--memory", type=positive, default=2048, metavar="MB", help="for one submission (default: 2048)")
    add("--attempt", choices=("latest", "first"), default="latest", help="which of several to grade (default: latest)")
    add("--student", metavar="NAME", help="grade this student alone, afresh, and show their whole report")
    add("--roster", type=Path, metavar="CSV", help="a Canvas or Moodle export, from which to make DIR/import.csv")
    add("--column", metavar="HEADING", help="the roster's column to fill")
    add("--out-of", type=instructor.amount, metavar="POINTS", help="that column's points, if the roster omits them")


@instructor.explained
def run(args: argparse.Namespace) -> int:
    source, out = args.source.resolve(), args.out.resolve()
    if source.is_relative_to(out):
        raise UsageError(f"{args.out} holds the submissions. Give --out a folder of its own.")
    if (args.column or args.out_of) and not args.roster:
        raise UsageError("--column and --out-of describe a roster. Give it with --roster.")
    assignment = instructor.assignment(args)
    roster = Roster(args.roster, args.column, args.out_of) if args.roster else None
    session = Session(assignment, args.timeout, args.memory, args.jobs, (source, out, Path.cwd()))
    _say(f"Protection: {sandbox.protection()}")
    with _workspace(out) as work:
        submissions, notes = unpacking.unpack(source, work, args.attempt)
        if roster:
            roster.expect(submission.owner for submission in submissions)
        students = {submission.student for submission in submissions}
        overrides.create(out / "overrides.csv")
        by_hand = overrides.read(out / "overrides.csv", students, assignment.points)
        adjusted = _adjustments(assignment, students, out) if isinstance(assignment, Homework) else {}
        asked = words.count(len(assignment.check_ids), "question" if isinstance(assignment, Homework) else "check")
        _say(f"{assignment.title}: {words.count(len(students), 'submission')}, {asked} each.")
        if args.student:
            _replay(session, submissions, args.student, out)
        else:
            _grade(session, [each for each in submissions if _is_due(session, each, by_hand, out)], len(students), out)
        book = Gradebook(out, assignment)
        for submission in tqdm(submissions, "Writing", disable=None, leave=False):
            name = submission.student
            book.add(submission, _standing(session, submission, out), by_hand.get(name), adjusted.get(name))
        book.write(notes)
        _list(_DOUBTED, book.tally.doubts())
        _summarise(book.tally.rows, notes, args.out, _BY_POINTS if isinstance(assignment, Homework) else {})
        if roster:
            _fill(roster, book, args.out / "import.csv")
    return 0


@contextmanager
def _workspace(out: Path) -> Iterator[Path]:
    """A folder for the unpacked submissions, and sole use of `out`."""
    out.mkdir(parents=True, exist_ok=True)
    work = out / ".unpacked"
    try:
        lock = FileLock(out / ".lock").acquire(timeout=2)
    except Timeout:
        raise UsageError(f"Another run is writing to {out}. Wait for it, or give another --out.") from None
    with lock:
        shutil.rmtree(work, ignore_errors=True)
        try:
            yield work
        except KeyboardInterrupt:
            _say("\nFinished results are kept. The same command resumes.")
            raise
        finally:
            shutil.rmtree(work, ignore_errors=True)


def _adjustments(homework: Homework, students: Collection[str], out: Path) -> dict[str, adjustments.Adjustments]:
    adjustments.create(out / "adjustments.csv")
    return adjustments.read(out / "adjustments.csv", students, homework)


def _result_file(out: Path, student: str) -> Path:
    return out / "results" / f"{store.file_stem(student)}.json"


def _standing(session: Session, submission: Submission, out: Path) -> Result | None:
    result = store.read(_result_file(out, submission.student))
    return result if result and result.stands_on(session.basis(submission)) else None


def _is_due(session: Session, submission: Submission, overridden: Collection[str], out: Path) -> bool:
    """What awaits review is tried again, since a package that it needs may have been installed."""
    result = _standing(session, submission, out)
    return result is None or (bool(result.review) and submission.student not in overridden)


def _grade(session: Session, due: list[Submission], everyone: int, out: Path) -> None:
    if len(due) < everyone:
        _say(f"{everyone - len(due)} unchanged since the last run, {len(due)} to grade.")
    with closing(session.grade(due)) as results:
        for result in tqdm(results, "Grading", len(due), disable=None, leave=False, unit="student", smoothing=0):
            before = store.read(_result_file(out, result.student))
            store.write(_result_file(out, result.student), result)
            if before and (moved := store.movement(before, result)):
                _say(f"Moved: {result.student}: {moved}")


def _replay(session: Session, submissions: list[Submission], typed: str, out: Path) -> None:
    by_name = {submission.student: submission for submission in submissions}
    student = overrides.find_student(typed, by_name)
    if student is None:
        raise UsageError(overrides.no_such_student(typed, by_name) + ".")
    _grade(session, [by_name[student]], 1, out)
    if result := store.read(_result_file(out, student)):
        print(terminal.render(result.report, verbose=True, style=console.style()))
        _say(" ".join(result.review) or session.assignment.score_line(result.report))


def _summarise(rows: list[Row], notes: list[str], out: Path, wording: dict[str, str]) -> None:
    def about(some: list[Row]) -> list[str]:
        return [f"{row.submission.student}: {'; '.join(row.notes)}" for row in some]

    _list("About the download", notes, out / "class.html")
    _list("Worth a look", about([row for row in rows if row.notes and row.status != "review"]), out / "grades.csv")
    waiting = about([row for row in rows if row.status == "review"])
    sheets = " or ".join(str(out / name) for name in ("adjustments.csv", "overrides.csv") if (out / name).exists())
    _list(f"To review (left blank; set these in {sheets})", waiting, out / "grades.csv")
    statuses = sorted(Counter(row.status for row in rows).items())
    counts = ", ".join(f"{count} {wording.get(status, status)}" for status, count in statuses)
    _say(f"Done: {counts}. The grades are in {out / 'grades.csv'}; open {out / 'class.html'} for the overview.")


def _fill(roster: Roster, book: Gradebook, target: Path) -> None:
    points = book.assignment.points
    filled = roster.fill(
        (row.submission.student, row.submission.owner, None if row.score is None else row.score / points)
        for row in book.tally.rows
    )
    write_atomically(target, filled.content)
    _list("Did not submit (their marks stay as they are)", filled.absent)
    _list("Excused (they stay so)", filled.excused)
    _list("NOT entered in the roster", filled.unmatched)
    _say(f"Import {target} into your gradebook. It holds only the new marks.")


def _list(title: str, lines: list[str], rest_in: Path | None = None) -> None:
    if rest_in and len(lines) > LISTED:
        lines = [*lines[:LISTED], f"and {len(lines) - LISTED} more, in {rest_in}"]
    if lines:
        _say("\n  ".join([f"{title}:", *(" ".join(line.split()) for line in lines)]))


def _say(text: str) -> None:
    with tqdm.external_write_mode():
        print(words.clean(text), flush=True)
