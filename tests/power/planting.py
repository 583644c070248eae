"""Applies the text edits of the tables beside this file, and examines what results."""

import ast
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from headcheck.checking import Examination, Options
from headcheck.folders import REFERENCE
from headcheck.suite.driving import Trial
from headcheck.suite.invariant import invariants_of
from headcheck.suite.strategies import EXAMPLES

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

HERE = Path(__file__).parent
SECONDS = 300  # the watchdog must not decide a verdict on a busy machine


@dataclass
class Plant:
    file: str  # in reference/ or sources/
    edits: list  # [old, new]; the old text occurs once
    keep: list = field(default_factory=list)  # the definitions that stay in the file, if not all
    via: str = ""  # the file to examine, if not the edited one
    line: str = ""  # text on the line to blame, if that is not a line that was edited
    breaks: list = field(default_factory=list)  # ids of checks that must each see it by themselves
    fault: str | None = None  # in lines.toml, the id that it must be given

    def text(self):
        text = (HERE / "sources" / self.file if self._is_own else REFERENCE / self.file).read_text(encoding="utf-8")
        if self.keep:
            lines = text.splitlines(keepends=True)
            for node in reversed(ast.parse(text).body):
                if getattr(node, "name", self.keep[0]) not in self.keep:
                    del lines[node.lineno - 1 : node.end_lineno]
            text = "".join(lines)
        for old, new in self.edits:
            assert text.count(old) == 1, f"{self.file} has {old!r} {text.count(old)} times"
            text = text.replace(old, new)
        return text

    def examine(self, folder, **options):
        """Nothing is run yet but the binding."""
        copy = shutil.copytree(HERE / "sources" if self._is_own else REFERENCE, folder / "work")
        (copy / self.file).write_text(self.text(), encoding="utf-8")
        return Examination(copy / (self.via or self.file), Options(cases=EXAMPLES, seconds=SECONDS, **options))

    def lines(self):
        """Where a finding may point."""
        text = self.text()
        for part in [self.line] if self.line else [new for _, new in self.edits if new]:
            assert text.count(part) == 1, f"{part!r} does not tell the line"
            first = text.count("\n", 0, text.index(part)) + 1
            yield from range(first, first + part.count("\n") + 1)

    @property
    def _is_own(self):
        return (HERE / "sources" / self.file).exists()


def table(name):
    return {key: Plant(**row) for key, row in tomllib.loads((HERE / name).read_text(encoding="utf-8")).items()}


def finish(examination):
    for check in examination.checks:
        examination.run(check)
    return examination.report()


def invariant_of(check):
    kind, short = check.split(".")
    (item,) = (item for item in invariants_of(kind, training=True) if item.short == short)
    return item


def alone(examination, check):
    """One invariant on the outermost component of its kind, whatever the checks before it say."""
    subject = [subject for subject in examination.subjects if subject.kind == check.split(".")[0]][-1]
    item = invariant_of(check)
    return Trial(item, subject, SECONDS).replay([subject.probe] if item.marks else [subject.probe, *EXAMPLES[1:]])
