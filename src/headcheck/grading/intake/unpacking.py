"""A download becomes one folder of code for each student, with the files under their own names."""

from __future__ import annotations

import errno
import hashlib
import os
import zipfile
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

from pathvalidate import sanitize_filename

from headcheck.grading.errors import GradingError
from headcheck.grading.intake import archives, lms, resubmissions
from headcheck.grading.intake.archives import MB, Entry, Refused
from headcheck.grading.intake.lms import Claim, Owner
from headcheck.grading.intake.resubmissions import File, Files
from headcheck.loading import is_notebook
from headcheck.reports import words

MOST_BYTES = 200 * MB  # for one student: code and inner zips, unpacked
MOST_FILES = 500  # of code, for one student
MOST_BYTES_IN_ALL = 10_000 * MB
DEEPEST_ZIP = 2
DEEPEST_FOLDER = 30


@dataclass
class Submission:
    student: str  # unique in the class
    owner: Owner
    folder: Path
    path: Path  # what is checked: the only file, or the folder that holds them all
    sha256: str = ""
    late: bool = False
    notes: list[str] = field(default_factory=list)  # anything ambiguous
    problem: str = ""  # why there is nothing to run


def unpack(source: Path, into: Path, attempt: str = "latest") -> tuple[list[Submission], list[str]]:
    """The submissions, by student, and notes on what belongs to nobody. The download is closed again afterwards."""
    notes: list[str] = []
    with ExitStack() as stack:
        try:
            by_owner = _group(_entries(source, into.parent.resolve(), stack, notes), notes)
        except Refused as refusal:
            raise GradingError(f"Cannot use {source}: {refusal}.") from None
        if not by_owner:
            raise GradingError(f"{source} holds no submissions: no .py file, notebook, zip or folder.")
        submissions, written = [], 0
        for index, (student, owner) in enumerate(sorted(_unique_names(list(by_owner)).items())):
            submission = Submission(student, owner, into / str(index) / "work", into)
            written += _fill(submission, by_owner.pop(owner), attempt)
            if written > MOST_BYTES_IN_ALL:
                raise GradingError(f"{source} unpacks to over {MOST_BYTES_IN_ALL // MB:,} MB. Grade it in parts.")
            submissions.append(submission)
    return submissions, notes


def unpack_one(folder: Path, into: Path) -> Submission:
    """A folder that is all one student's."""
    owner = Owner(folder.name)
    submission = Submission(owner.name, owner, into / "work", into)
    _fill(submission, [Claim(owner, entry, entry.parts) for entry in archives.in_folder(folder, into)], "latest")
    return submission


def _entries(source: Path, leave_out: Path, stack: ExitStack, notes: list[str]) -> list[Entry]:
    if source.is_dir():
        entries = list(archives.in_folder(source, leave_out))
    else:
        try:
            entries = list(archives.in_zip(stack.enter_context(zipfile.ZipFile(source))))
        except Refused:
            raise
        except Exception as error:  # a damaged zip raises many kinds
            cause = "is not a readable zip" if source.exists() else "does not exist"
            raise GradingError(f"{source} {cause}. Give the folder or the zip that holds the submissions.") from error
    # Zipping a folder puts everything inside it. On disk, a lone folder may as well be a lone student.
    while len({entry.parts[0] for entry in entries}) == 1 and all(len(entry.parts) > 1 for entry in entries):
        top = entries[0].parts[0]
        holds_a_class = not source.is_dir() or any(lms.recognised(entry.parts[1]) for entry in entries)
        if lms.recognised(top) or not holds_a_class:
            break
        notes.append(f"Everything is inside {top}/, so its entries are taken as the students.")
        entries = [replace(entry, parts=entry.parts[1:]) for entry in entries]
    return sorted(entries, key=lambda entry: entry.parts)


def _group(entries: list[Entry], notes: list[str]) -> dict[Owner, list[Claim]]:
    names = lms.Names(entries)
    by_owner = defaultdict(list)
    for entry in entries:
        if entry.parts[0] == "..":
            notes.append(f"Refused {entry.name}: it {entry.refusal}.")
            continue
        claims = list(names.claims(entry))
        if not claims and entry.name != lms.GRADESCOPE_METADATA:
            notes.append(f"Left out {entry.name}: it {entry.refusal or 'is not code, and names no student'}.")
        for claim in claims:
            by_owner[claim.owner].append(claim)
    return by_owner


def _unique_names(owners: list[Owner]) -> dict[str, Owner]:
    """Names that can be printed and typed."""
    shown = {owner: words.one_line(owner.name).strip() or "unnamed" for owner in owners}
    count = Counter(shown.values())
    names: dict[str, Owner] = {}
    for owner in sorted(owners):
        name = shown[owner]
        if count[name] > 1:
            name += f" ({words.one_line(owner.id or owner.email or 'no id')})"
        while name in names:
            name += "+"
        names[name] = owner
    return names


def _fill(submission: Submission, claims: list[Claim], attempt: str) -> int:
    """Write the student's code to their folder, and give its size."""
    claims = _one_attempt(claims, attempt, submission.notes)
    submission.late = any(claim.late for claim in claims)
    if not submission.owner.platform and len(tops := sorted({claim.entry.parts[0] for claim in claims})) > 1:
        submission.notes.append(f"{' and '.join(tops)} are taken as one student's work")
    collector = _Collector(submission.notes)
    try:
        for claim in claims:
            collector.take(replace(claim.entry, parts=claim.parts), claim.upload)
        if not collector.files:
            raise Refused("it holds no .py file and no notebook")
        _write(submission, resubmissions.settle(collector.files, attempt, submission.notes))
    except Refused as refusal:
        submission.problem = f"not run: {refusal}"
    return sum(len(file.content) for file in collector.files.values())


def _one_attempt(claims: list[Claim], which: str, notes: list[str]) -> list[Claim]:
    pick = max if which == "latest" else min
    attempts = {claim.attempt for claim in claims}
    if len(attempts) > 1:
        notes.append(f"{len(attempts)} attempts: graded the {which} ({pick(attempts).lstrip('0')})")
    uploads = defaultdict(list)
    for claim in claims:
        if claim.attempt == pick(attempts):
            uploads[claim.parts].append(claim)
    chosen = [pick(same, key=lambda claim: claim.upload) for same in uploads.values()]
    notes += [
        f"{len(same)} uploads of {'/'.join(claim.parts)}: graded the {which} ({claim.entry.name})"
        for claim, same in zip(chosen, uploads.values(), strict=True)
        if len(same) > 1
    ]
    # The first wins a clash of names: the upload that was asked for, and then a loose file over one in a zip.
    sign = -1 if which == "latest" else 1
    return sorted(chosen, key=lambda claim: (sign * claim.upload, claim.parts[-1].lower().endswith(".zip")))


class _Collector:
    """Gathers one student's code, from inner zips too, within the limits."""

    def __init__(self, notes: list[str]) -> None:
        self.files: Files = {}
        self.notes, self.room, self.count = notes, MOST_BYTES, 0

    def take(self, entry: Entry, upload: int, depth: int = 0) -> None:
        stem, suffix = os.path.splitext(entry.parts[-1])
        if not entry.refusal and suffix.lower() not in (*lms.CODE, ".zip"):
            return
        content = entry.read(self.room)
        self.room -= len(content)
        self.count += 1
        if self.count > MOST_FILES:
            raise Refused(f"it holds more than {MOST_FILES} files of code")
        if suffix.lower() == ".zip":
            if depth == DEEPEST_ZIP:
                raise Refused(f"{entry.name} lies more than {DEEPEST_ZIP} zips deep")
            for inner in archives.in_inner_zip(entry, content):
                self.take(replace(inner, parts=entry.parts[:-1] + inner.parts), upload, depth + 1)
            return
        if len(entry.parts) > DEEPEST_FOLDER:
            raise Refused(f"{entry.parts[-1]} lies more than {DEEPEST_FOLDER} folders deep")
        if suffix.lower() == ".py" and is_notebook(content):
            self.notes.append(f"{entry.name} is a notebook saved as .py: graded as a notebook")
            suffix = ".ipynb"
        parts = tuple(sanitize_filename(part) or "_" for part in (*entry.parts[:-1], stem + suffix.lower()))
        if (kept := self.files.setdefault(parts, File(content, upload))).content != content:
            which = "first" if kept.upload <= upload else "latest"
            self.notes.append(f"two different files are called {entry.name}: graded the {which}")


def _write(submission: Submission, files: Files) -> None:
    digest = hashlib.sha256()
    paths = []
    for parts, (content, _) in sorted(files.items()):
        digest.update(f"{'/'.join(parts)}\0{len(content)}\0".encode() + content)
        paths.append(path := submission.folder.joinpath(*parts))
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        except UnicodeError as error:
            raise Refused(f"{'/'.join(parts)} has a name that this system cannot store") from error
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise GradingError(f"The disk that holds {path} is full. Free some space and run again.") from error
            raise Refused(f"{'/'.join(parts)} cannot be unpacked ({error.strerror})") from error
    submission.sha256 = digest.hexdigest()
    submission.path = Path(os.path.commonpath(paths))
