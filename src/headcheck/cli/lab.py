"""`headcheck lab`: an experiment on the learner's code or the reference. `inspect` runs the same way."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from headcheck.cli import UsageError, positive
from headcheck.labs.showing import Progress, page, paragraph, save
from headcheck.reports import files
from headcheck.reports.words import clean
from headcheck.running.request import path_objection

if TYPE_CHECKING:
    from headcheck.labs.workshop import Workshop

EXPERIMENTS = {
    "sentence": "two heads, set by hand, read a short sentence",
    "scale": "why scores are divided by the root of the head size",
    "depth": "deep stacks, with and without shortcuts",
    "lookup": "one head learns where to look",
    "order": "which came first? Trained with the mask, positions and shortcuts off in turn",
}
PICTURES = (".png", ".svg", ".pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """An experiment's own options are named after the arguments of its `measure`, which holds their defaults."""
    experiments = parser.add_subparsers(title="experiments", dest="experiment", metavar="EXPERIMENT", required=True)
    for name, summary in EXPERIMENTS.items():
        experiment = experiments.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
        add_shared_arguments(experiment)
        add = partial(experiment.add_argument, default=argparse.SUPPRESS)
        if name == "sentence":
            add("--text", help="your own sentence, in quotes")
            add("--word", dest="roles", type=_pair, action="append", metavar="WORD=ROLE", help="give a word a role")
            add("--causal", action=argparse.BooleanOptionalAction, help="hide later words (default: if it always does)")
            add("--no-scale", dest="scaled", action="store_false", help="do not divide the scores by the root")
        else:
            add("--seed", type=_seed, metavar="N", help="draw other random inputs")
        if name == "lookup":
            add("--target", type=int, metavar="POSITION", help="where the answer stands, from 0 to 7 (default: 2)")
        if name in ("lookup", "order"):
            add("--steps", type=positive, metavar="N", help="the most steps to train for")


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "path", nargs="?", type=Path, metavar="PATH", help="a .py file, a notebook or a folder (default: the reference)"
    )
    add("--component", metavar="NAME", help="the class or function to use, where several could serve")
    add("--plot", type=Path, metavar="FILE", help="save a plot: .png, .svg or .pdf")


def run(args: argparse.Namespace) -> int:
    shared = ("run", "experiment", "path", "component", "plot", "handed_on")
    options = {name: value for name, value in vars(args).items() if name not in shared}
    if "roles" in options:
        options["roles"] = dict(options["roles"])
    if args.experiment in ("scale", "lookup", "order"):
        options["progress"] = Progress(sys.stderr)
    return show(args, "lab", args.experiment, options)


def show(args: argparse.Namespace, command: str, module: str, options: dict[str, Any]) -> int:
    """Measure, describe and draw with one module of `headcheck.labs`."""
    validate(args)
    from headcheck.labs.workshop import Stopped, Workshop

    experiment = importlib.import_module(f"headcheck.labs.{module}")
    try:
        workshop = Workshop(args.path, args.component)
        result = experiment.measure(workshop, **options)
    except Stopped as stop:
        print(clean(f"headcheck {command}: {stop}"), file=sys.stderr)
        return stop.status
    _present(experiment, result, workshop, args.plot)
    return 0


def validate(args: argparse.Namespace) -> None:
    if args.path is not None and (objection := path_objection(args.path)):
        raise UsageError(objection)
    if args.component and args.path is None:
        raise UsageError("--component names a part of your own code. Give its file too.")
    if args.plot is not None and args.plot.suffix.lower() not in PICTURES:
        raise UsageError(f"The plot's name must end in {', '.join(PICTURES)}, as in --plot plot.png.")
    if args.plot is not None and (lost := files.loss(args.plot, PICTURES)):
        raise UsageError(lost)


def _present(experiment: ModuleType, result: Any, workshop: Workshop, plot: Path | None) -> None:
    print(clean(page(experiment.describe(result), *map(paragraph, workshop.notes))))
    if plot is not None:
        save_plot(partial(experiment.draw, result), plot)


def save_plot(draw: Callable[[Any], None], plot: Path) -> None:
    try:
        save(draw, plot)
    except OSError as error:
        raise UsageError(f"Cannot write {plot} ({error.strerror}). Choose another place for the plot.") from None
    print(clean(f"\nSaved {plot}"))


def _pair(text: str) -> tuple[str, str]:
    word, equals, role = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected a word and its role, as in cat=thing, not {text!r}")
    return word, role


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 to {2**32 - 1}, not {text!r}")
    return int(text)
