"""The `headcheck` command.

Each command is a module here, with `add_arguments(parser)` and `run(args) -> int`, and a row in COMMANDS. Only the
module of the command in use is imported. For wrong usage, raise UsageError: it is printed, and the status is 2.
"""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from headcheck.folders import keep_caches_away

COMMANDS = {
    "check": "check implementations, and say what to fix first",
    "run": "watch your training script for a few steps, and check its loop and model",
    "compare": "find the first line where your model parts from the one that it copies",
    "explain": "say what a fault is, why it matters and how to fix it",
    "new": "write a starter file of stubs",
    "inspect": "show the shape at each stage, and where the parameters sit",
    "lab": "run an experiment on your own attention or model",
    "gpt2": "load the real GPT-2 weights into your model, and compare",
    "bench": "time your attention beside the fused kernels of PyTorch",
    "assign": "make an assignment from your solution and its skeleton",
    "grade": "grade a class, from a folder or a zip of submissions",
    "kit": "build a zip for students: starter, assignment and checker",
    "gradescope": "build a Gradescope autograder",
    "cases": "draw a set of cases for an assignment, such as a private one",
}


class UsageError(Exception):
    """The command cannot run as asked. The message names the cause and the next step."""


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        end = words.index("--") if words[:1] == ["run"] and "--" in words else len(words)
        given = argparse.Namespace(handed_on=words[end + 1 :])  # the arguments of the script that is run
        parser = _parser(words[0] if words else "")
        args, others = parser.parse_known_args(words[:end] or ["--help"], given)
        if others:
            advice = " The script's own arguments go after `--`." * (words[0] == "run")
            parser.error(f"unrecognized arguments: {' '.join(others)}.{advice}")
        keep_caches_away()
        return args.run(args)
    except UsageError as error:
        print(f"headcheck {words[0]}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nStopped.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as in `headcheck check -v gpt.py | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def positive(text: str) -> int:
    """An argparse type: a whole number, 1 or more."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number, 1 or more, not {text!r}")
    return int(text)


def _parser(chosen: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="headcheck", description="Checks a hand-written transformer.")
    parser.add_argument("--version", action="version", version=_version() if chosen == "--version" else "")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
        if name == chosen:
            module = importlib.import_module(f"headcheck.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def _version() -> str:
    from importlib.metadata import version

    return f"headcheck {version('headcheck')}"
