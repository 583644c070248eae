"""The plugin's command-line options, and what they come to."""

from __future__ import annotations

import os
import re
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from headcheck import folders
from headcheck.reports import files
from headcheck.running import SetupError
from headcheck.running.request import Request, laws_objection, path_objection

if TYPE_CHECKING:
    from headcheck.checking import Options
    from headcheck.grading import Assignment


def add_options(parser: pytest.Parser) -> None:
    add = parser.getgroup("headcheck").addoption
    add("--impl", action="append", default=[], metavar="PATH", help="check this in place of implementations/")
    add("--strict-checks", action="store_true", help="fail on headcheck's warnings too")
    add("--assignment", metavar="NAME_OR_FILE", help="check against an assignment, and show its score")
    add("--thorough", action="store_true", help="hundreds of examples and larger sizes, for a last check")
    add("--training", action="store_true", help="add the slower checks that train the model")
    add("--laws", action="append", default=[], metavar="FILE", help="also check the properties that you wrote in FILE")
    add("--device", default="cpu", help="where to run the code, such as cuda (default: cpu)")
    add("--report-html", metavar="FILE", help="write a page with your source and pictures of the attention")
    add("--report-json", metavar="FILE", help="write the results as JSON")


class Settings:
    """Everything is worked out on first use, so that a run of other tests pays nothing."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.folder = config.invocation_params.dir
        given = config.getoption("report_json"), config.getoption("report_html")
        self.json_file, self.html_file = (self.folder / name if name else None for name in given)
        self.laws = [(self.folder / name).resolve() for name in config.getoption("laws")]

    @cached_property
    def only_properties(self) -> bool:
        """Whether nothing but properties/ is being run."""
        return all(self.in_properties(self.folder / argument.split("::")[0]) for argument in self.config.args)

    def in_properties(self, path: Path) -> bool:
        """The project's own folder counts as well as the installed one, which after `pip install .` is a copy."""
        homes = folders.PROPERTIES, self.config.rootpath.resolve() / "properties", *self.laws
        return any(path.resolve().is_relative_to(home) for home in homes)

    @cached_property
    def theirs(self) -> list[str]:
        """The learner's implementations. May be empty."""
        from headcheck.loading import implementations_in

        if self.config.getoption("impl"):
            return list(dict.fromkeys(os.path.expanduser(path) for path in self.config.getoption("impl")))
        folder = self.config.rootpath / "implementations"
        return [self._short(path) for path in implementations_in(folder)] if folder.is_dir() else []

    @cached_property
    def paths(self) -> list[str]:
        return self.theirs or [self._short(folders.REFERENCE)]

    @cached_property
    def assignment(self) -> Assignment | None:
        if not self.config.getoption("assignment"):
            return None
        from headcheck.grading import Assignment, AssignmentError, load_assignment

        try:
            loaded = load_assignment(name := self.config.getoption("assignment"))
        except AssignmentError as error:
            raise pytest.UsageError(str(error)) from None
        if not isinstance(loaded, Assignment):
            raise pytest.UsageError(f"{name} is marked by question. Run: headcheck check FILE --assignment {name}")
        return loaded

    @cached_property
    def request(self) -> Request:
        option = self.config.getoption
        seed = option("hypothesis_seed", None)
        if seed is not None and not re.fullmatch(r"-?\d+", str(seed)):
            raise pytest.UsageError(f"--hypothesis-seed takes a whole number, not {seed!r}.")
        return Request(
            strict=option("strict_checks"),
            thorough=option("thorough"),
            training=option("training") or bool(re.search(r"(?<!not )\btraining\b", option("markexpr"))),
            seed=None if seed is None else int(seed),
            device=option("device"),
            laws=tuple(map(str, self.laws)),
        )

    def options(self, path: str) -> Options:
        try:
            options = self.request.options(path, self.config.rootpath / ".hypothesis" / "headcheck")
        except SetupError as error:
            raise pytest.UsageError(str(error)) from None
        return self.assignment.options(options) if self.assignment else options

    def validate(self) -> None:
        """Refuse wrong usage before anything is collected."""
        objections = [path_objection(Path(path)) for path in self.theirs]
        objections += map(laws_objection, self.laws)
        objections += [files.objection(target) for target in (self.json_file, self.html_file) if target]
        if any(objections):
            raise pytest.UsageError("\n".join(filter(None, objections)))
        self.options(self.paths[0])

    def rerun(self, path: str, node_id: str | None) -> list[str]:
        """The command that runs one test again, or one implementation."""
        option, request = self.config.getoption, self.request
        words = {
            f"--impl={path}": option("impl") or not node_id,
            "--strict-checks": request.strict,
            "--thorough": request.thorough,
            "--training": request.training,
            f"--assignment={option('assignment')}": self.assignment,
            f"--device={request.device}": request.device != "cpu",
            f"--hypothesis-seed={request.seed}": request.seed is not None,
            **{f"--laws={file}": True for file in option("laws")},
        }
        file, _, name = (node_id or "").partition("::")
        test = [f"{self._short(self.config.rootpath / file)}::{name}"] if node_id else []
        return ["pytest", *test, *(word for word, wanted in words.items() if wanted)]

    def label(self, path: str) -> str:
        """An implementation's name in test ids: its last part, unless another shares that."""
        names = [Path(other).resolve().name for other in self.paths]
        name = Path(path).resolve().name
        return name if names.count(name) == 1 else Path(path).as_posix()

    def _short(self, path: Path) -> str:
        return str(path.relative_to(self.folder) if path.is_relative_to(self.folder) else path)
