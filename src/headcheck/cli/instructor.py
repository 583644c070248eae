"""What the commands that work with an assignment share."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from functools import wraps
from pathlib import Path

from headcheck.cli import UsageError
from headcheck.grading import AnyAssignment, GradingError, load_assignment
from headcheck.grading.assignment import DEFAULT, shipped_names
from headcheck.grading.files import write_atomically
from headcheck.running import SetupError

Command = Callable[[argparse.Namespace], int]


def add_assignment(parser: argparse.ArgumentParser, private_cases: bool = False) -> None:
    about = f"a TOML file or its folder, or one of {', '.join(shipped_names())} (default: {DEFAULT})"
    parser.add_argument("--assignment", default=DEFAULT, metavar="NAME_OR_FILE", help=about)
    if private_cases:
        parser.add_argument("--cases", type=Path, metavar="FILE", help="a private set, from `headcheck cases`")


def assignment(args: argparse.Namespace) -> AnyAssignment:
    loaded = load_assignment(args.assignment)
    return loaded.with_cases(args.cases) if getattr(args, "cases", None) else loaded


def amount(text: str) -> float:
    """An argparse type: a number above 0."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number above 0, not {text!r}")
    return float(text)


def add_out(parser: argparse.ArgumentParser, default: str | None, shown: str = "") -> None:
    about = f"the file to write (default: {shown or default})"
    parser.add_argument("--out", type=Path, default=default, metavar="FILE", help=about)


def write_new(path: Path, content: str | bytes) -> None:
    if path.exists():
        raise UsageError(f"{path} already exists, and was left as it is. Remove it, or name another file with --out.")
    write_atomically(path, content)


def explained(command: Command) -> Command:
    """Show a mistake, or a refusal by the system, as a message."""

    @wraps(command)
    def run(args: argparse.Namespace) -> int:
        try:
            return command(args)
        except (GradingError, SetupError) as error:
            raise UsageError(str(error)) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            cause = ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
            raise UsageError(f"{cause}. Put that right and run the same command again.") from None

    return run
