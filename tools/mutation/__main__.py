"""Mutate reference/, judge each mutant by properties/, and fail if one survives with no explanation. Linux only."""

from __future__ import annotations

import argparse
import gc
import hashlib
import os
import shelve
import sys
from collections import Counter
from pathlib import Path

import torch
from tqdm import tqdm

from headcheck.folders import REFERENCE
from headcheck.suite import draw_cases

from .judge import KILLED, OUTCOMES, Judge, Verdict
from .mutants import Mutant, mutants_of
from .survivors import LIST, explained

RECORD = Path(__file__).parents[2] / "dist" / "mutation" / "verdicts"
FILES = sorted(path.relative_to(REFERENCE).as_posix() for path in REFERENCE.rglob("[!_]*.py"))


def main() -> int:
    options = arguments()
    torch.set_num_threads(1)
    judge = Judge(REFERENCE, draw_cases(options.examples, seed=0))
    for file in judge.broken.keys() & set(options.files):
        sys.exit(f"reference/{file} does not pass even unchanged ({judge.broken[file][1]}). Fix that first.")
    mutants = [mutant for file in options.files for mutant in mutants_of(REFERENCE, file)]
    gc.freeze()  # or else each fork copies the parent's memory as it collects
    verdicts = judge_all(judge, mutants, options.keep)
    print_scores(verdicts)
    return print_surprises(verdicts)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.mutation", description=__doc__)
    parser.add_argument("files", nargs="*", default=FILES, help="such as modern/llama.py (default: all)")
    parser.add_argument("--examples", type=int, default=8, help="cases for each property (default: 8)")
    parser.set_defaults(keep=())
    kept = {"action": "store_const", "dest": "keep"}
    parser.add_argument("--resume", const=OUTCOMES, help="keep the verdicts of the last run", **kept)
    parser.add_argument("--retry", const=KILLED, help="keep only its kills, and judge the rest again", **kept)
    options = parser.parse_args()
    for file in set(options.files) - set(FILES):
        parser.error(f"reference/ has no {file}. It has: {', '.join(FILES)}")
    return options


def judge_all(judge: Judge, mutants: list[Mutant], keep: tuple[str, ...]) -> dict[Mutant, Verdict]:
    RECORD.parent.mkdir(parents=True, exist_ok=True)
    keys = {mutant: hashlib.sha256(mutant.text.encode()).hexdigest() for mutant in mutants}
    with shelve.open(str(RECORD)) as record:
        for key in keys.values():
            if key in record and record[key][0] not in keep:
                del record[key]
        for mutant in tqdm([mutant for mutant in mutants if keys[mutant] not in record], unit="mutant", mininterval=5):
            record[keys[mutant]] = judge.judge(mutant)
            record.sync()
        return {mutant: record[key] for mutant, key in keys.items()}


def print_scores(verdicts: dict[Mutant, Verdict]) -> None:
    print("| file | mutants |", " | ".join(OUTCOMES), "|\n|---|---|---|---|---|---|")
    for file in [*dict.fromkeys(mutant.file for mutant in verdicts), "all"]:
        counts = Counter(outcome for mutant, (outcome, _) in verdicts.items() if file in (mutant.file, "all"))
        print(f"| {file} | {counts.total()} |", " | ".join(str(counts[outcome]) for outcome in OUTCOMES), "|")
    reasons = explained()
    survivors = Counter(reasons.get(m.name, "unexplained") for m, (end, _) in verdicts.items() if end == "survived")
    print(f"\nSurvivors: {dict(survivors)}. CPU time: {sum(os.times()[:4]) / 60:.1f} minutes.")


def print_surprises(verdicts: dict[Mutant, Verdict]) -> int:
    """A listed mutant that no longer passes is a surprise too: it is valid code, so that is a false alarm."""
    listed, surprises = explained(), 0
    for mutant, (outcome, check) in verdicts.items():
        if (outcome == "survived") != (mutant.name in listed):
            surprises += 1
            print(f"listed, but {outcome} ({check})" if check else "unexplained", "|", mutant.name)
        elif outcome == "unchecked":
            print(f"unchecked ({check}) | {mutant.name}")
    if surprises:
        print(f"\nFor each of these {surprises}, mend the properties or correct {LIST.name}.")
    return 1 if surprises else 0


if __name__ == "__main__":
    sys.exit(main())
