"""Mutate reference/, and fail on a false alarm or on a miss that survivors.toml does not own up to. Linux only.

It goes on from the results in dist/mutation.jsonl. Delete that file to start again.
"""

from __future__ import annotations

import argparse
import random
import re
import sys
from collections import Counter

import torch

from headcheck.folders import REFERENCE

from ..forking import Died, Forks, minutes_used
from .behaviour import difference
from .judge import judge
from .mutants import Mutant, mutants_of
from .record import Record, Result
from .survivors import LIST, listed

FILES = sorted(path.relative_to(REFERENCE).as_posix() for path in REFERENCE.rglob("[!_]*.py"))
FATES = ("raised", "failed", "endless", "equivalent", "valid", "unchecked", "missed", "false alarm")


def main() -> int:
    options, record = arguments(), Record()
    torch.set_num_threads(1)
    mutants = [m for file in options.files for m in mutants_of(REFERENCE, file) if re.search(options.k, m.name)]
    chosen = random.Random(0).sample(mutants, len(mutants))[: options.sample]
    valid = listed("valid")

    def is_due(mutant: Mutant) -> bool:
        result = record.get(mutant)
        return result is None or fate(mutant, result, valid) in options.again

    if due := sorted(filter(is_due, chosen), key=mutants.index):
        run(due, record)
    results = {mutant: result for mutant in chosen if (result := record.get(mutant))}
    fates = {mutant: fate(mutant, result, valid) for mutant, result in results.items()}
    print_scores(fates)
    print(f"\n{len(results)} of {len(mutants)} mutants. This run took {minutes_used():.1f} minutes of CPU.")
    return print_surprises(results, fates)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.mutation", description=__doc__)
    parser.add_argument("files", nargs="*", default=FILES, help="such as modern/llama.py (default: all)")
    parser.add_argument("-k", default="", metavar="PATTERN", help="only the mutants whose names match")
    parser.add_argument("--sample", type=int, metavar="N", help="a seeded random sample of that many")
    parser.add_argument("--again", nargs="+", default=(), choices=FATES, help="judge those with these fates again")
    options = parser.parse_args()
    for file in set(options.files) - set(FILES):
        parser.error(f"reference/ has no {file}. It has: {', '.join(FILES)}")
    return options


def run(mutants: list[Mutant], record: Record) -> None:
    for file in sorted({mutant.file for mutant in mutants}):
        batch = [mutant for mutant in mutants if mutant.file == file]
        text = (REFERENCE / file).read_text(encoding="utf-8")
        for definition in dict.fromkeys(mutant.definition for mutant in batch):  # these also warm the process
            if difference(Mutant(file, definition, "", text)):
                sys.exit(f"{definition} differs from itself, so uses.py is not repeatable. Fix that first.")
        if (verdict := judge(Mutant(file, definition, "", text)))[0] != "passed":
            sys.exit(f"reference/{file} does not pass even unchanged ({verdict[1]}). Fix that first.")
        forks = Forks()
        for mutant in batch:
            record.add(mutant, examined(forks, mutant))
        forks.close()
        print(f"{file}: {len(batch)} judged, {minutes_used():.1f} minutes of CPU so far.", file=sys.stderr)


def examined(forks: Forks, mutant: Mutant) -> Result:
    try:
        differs = forks.run(5, difference, mutant)
    except Died:  # so it would be stopped under headcheck too, and that takes longer
        return Result("endless", "unchecked", "")
    try:
        return Result(differs, *forks.run(60, judge, mutant))
    except Died:
        return Result(differs, "unchecked", "out of time or memory")


def fate(mutant: Mutant, result: Result, valid: dict[str, str]) -> str:
    """To be listed as valid is not enough: the mutant must differ in just the way that its reason covers."""
    if result.differs == "endless":
        return "endless"
    if not result.differs or valid.get(mutant.name) == result.differs:
        return "false alarm" if result.caught else "valid" if result.differs else "equivalent"
    return "missed" if result.outcome == "passed" else result.outcome


def print_scores(fates: dict[Mutant, str]) -> None:
    print("| file | mutants |", " | ".join(FATES), "|\n|" + "---|" * (len(FATES) + 2))
    for file in [*sorted({mutant.file for mutant in fates}), "all"]:
        counts = Counter(end for mutant, end in fates.items() if file in (mutant.file, "all"))
        print(f"| {file} | {counts.total()} |", " | ".join(str(counts[end]) for end in FATES), "|")


def print_surprises(results: dict[Mutant, Result], fates: dict[Mutant, str]) -> int:
    missed = listed("missed")
    owned = {mutant.name for mutant, end in fates.items() if end in ("missed", "unchecked")}
    surprises = [
        f"{fates[mutant]} | {result.differs or 'nothing'} differs | {mutant.name} | {result.check}"
        for mutant, result in results.items()
        if fates[mutant] == "false alarm" or (mutant.name in owned) != (mutant.name in missed)
        if fates[mutant] in ("false alarm", "missed", "unchecked") or mutant.name in missed
    ]
    if surprises:
        print(*sorted(surprises), f"\nFor each of these, mend headcheck or correct {LIST.name}.", sep="\n")
    return 1 if surprises else 0


if __name__ == "__main__":
    sys.exit(main())
