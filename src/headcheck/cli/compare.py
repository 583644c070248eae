"""`headcheck compare`: the first line where a model parts from the one that it copies."""

from __future__ import annotations

import argparse
import gc
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from headcheck.cli import UsageError, console, positive
from headcheck.cli.check import exit_status, write_files
from headcheck.reports import files, parity, words
from headcheck.results import Report
from headcheck.running.request import path_objection

if TYPE_CHECKING:
    from headcheck.comparing import Real

PROMPT = "The best way to learn how something works is to"
RARELY = 200_000  # objects between collections. Each full one walks all of torch and transformers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("mine", metavar="MINE", help="your model: a .py file, a notebook or a folder")
    add("trusted", metavar="TRUSTED", help="the same of trusted code, or a `transformers` model's name or folder")
    add("--weights", action="store_true", help="also load the real weights into your model, at full size")
    add("--map", type=Path, metavar="FILE", help="write the weight map as a plain PyTorch function, in a new .py file")
    add("--json", type=Path, metavar="FILE", help="write the results as JSON")
    add("--html", type=Path, metavar="FILE", help="write a page with the stages side by side, and the error by depth")
    add("--component", metavar="NAME", help="the class to use, where MINE holds several models")
    add_text_arguments(parser)


def add_text_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--prompt", default=PROMPT, metavar="TEXT", help="the text for both to continue, with the real weights")
    add("--tokens", type=positive, default=0, metavar="N", help="how many tokens to add (default: 20)")


def run(args: argparse.Namespace) -> int:
    trusted = Path(args.trusted)
    objections = [path_objection(Path(args.mine)), _map_objection(args.map) if args.map else None]
    objections += [path_objection(trusted)] * (trusted.suffix in (".py", ".ipynb"))
    objections += [files.objection(target) for target in (args.json, args.html) if target]
    objections += [
        f"{target} is the trusted model's config. Name another file."
        for target in (args.json, args.html)
        if target and target.resolve() in (trusted.resolve(), (trusted / "config.json").resolve())
    ]
    if any(objections):
        raise UsageError("\n".join(filter(None, objections)))
    real = asked(args, args.weights) if args.weights or args.map else None
    report = compared(args.mine, args.trusted, real, args.component)
    print(parity.body(report, console.style()) + "\n", flush=True)
    write_files([report], args)
    if args.map and real:
        print(_write_map(args.map, real.source))
    print(parity.closing(report, console.style()))
    return exit_status([report])


def asked(args: argparse.Namespace, weights: bool) -> Real:
    from headcheck.comparing import Real

    if not args.prompt:
        raise UsageError("The prompt is empty. Give --prompt a few words, in quotes.")
    return Real(weights, args.prompt, args.tokens, lambda text: print(words.one_line(text), file=sys.stderr))


def compared(mine: str, trusted: str, real: Real | None, component: str | None) -> Report:
    console.status("Comparing ...")
    usual = gc.get_threshold()
    gc.set_threshold(RARELY)
    from headcheck.comparing import Refused, compare_paths
    from headcheck.guard import current_diversion

    try:
        return compare_paths(mine, trusted, real, component)
    except Refused as refusal:
        raise UsageError(words.clean(str(refusal))) from None
    finally:
        gc.set_threshold(*usual)
        console.status()
        if diverted := current_diversion().summary():
            print(words.one_line(diverted), file=sys.stderr)


def _map_objection(target: Path) -> str | None:
    if target.suffix != ".py":
        return "The map is Python, so its name must end in .py, as in --map load_weights.py."
    if target.exists() or target.is_symlink():
        return f"{target} is there already, and was left as it is. Delete it, or name another file."
    return None if target.parent.is_dir() else f"There is no folder {target.parent}. Make it, or name another place."


def _write_map(target: Path, source: str) -> str:
    if not source:
        return "No map was written, since the two could not be lined up at full size."
    try:
        with target.open("x", encoding="utf-8") as file:
            file.write(source)
    except OSError as error:
        raise UsageError(f"{target} cannot be written: {error.strerror}. Name another file.") from None
    return words.one_line(f"The weight map is in {target}. Call load_weights(your_model, trusted_model.state_dict()).")
