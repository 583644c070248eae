"""How quick the suite itself is, as multiples of `python -c "import torch"` measured in the same run.

    python benchmarks/suite_speed.py [PATH] [--runs 5]

PATH is a .py file or a notebook, and by default reference/'s tiny GPT joined into one file. It is copied, and never
changed. Every figure is the median over real runs of the command, each with an empty cache of failures. The jobs take
turns, so that a busy spell slows them all. CPU time covers the command and its children. Linux and macOS only.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import psutil

from headcheck import folders

CHECK = [sys.executable, "-m", "headcheck", "check"]
PATIENCE = 600  # seconds for one command
# Three slips in the reference: its text, and what takes its place.
FAULTS = {
    " / math.sqrt(q.shape[-1])": "",
    ".triu(diagonal=1)": ".triu(diagonal=2)",
    "return x + self.dropout(self.feed_forward(": "return self.dropout(self.feed_forward(",
}
FLOOR, COLD, CLEAN, FAULTY = (
    "`import torch`, the floor",
    "`check`, cold",
    "`check`, the tiny GPT",
    "`check`, three faults",
)
FIRST, WHOLE = "`--watch`, save to first verdict", "`--watch`, save to whole report"
TARGETS = {COLD: "3 times, 500 MB", FIRST: "1 time"}
VERDICT = re.compile(r"Passes now|Fails now|Still (passes|fails)|PASSED|FAILED|UNCHECKED|error|warning")


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    megabytes: float = 0.0


def tiny_gpt() -> str:
    texts = [(folders.REFERENCE / f"{name}.py").read_text("utf-8") for name in ("attention", "block", "gpt")]
    return re.sub(r"(?m)^from \..*\n", "", "\n\n".join(texts))


def with_faults(text: str) -> str:
    for right, wrong in FAULTS.items():
        if text.count(right) != 1:
            sys.exit(f"The reference no longer holds {right!r} exactly once. Update FAULTS in this script.")
        text = text.replace(right, wrong)
    return text


def start(command: list[str], scratch: Path) -> subprocess.Popen[str]:
    home = tempfile.mkdtemp(dir=scratch)  # the cache is under XDG_CACHE_HOME on Linux, and under HOME on macOS
    environment = os.environ | {"XDG_CACHE_HOME": home} | ({"HOME": home} if sys.platform == "darwin" else {})
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=scratch, env=environment)
    watchdog = threading.Timer(PATIENCE, process.kill)
    watchdog.daemon = True
    watchdog.start()
    return process


def family(process: subprocess.Popen[str]) -> list[psutil.Process]:
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def run(command: list[str], scratch: Path) -> tuple[Cost, int]:
    """Memory is that of its largest process. A forked child shares torch's pages with its parent, and counts them."""
    began = time.perf_counter()
    with start(command, scratch) as process:
        process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    resident = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, resident / 1e6), process.returncode


def check(path: Path, scratch: Path, statuses: tuple[int, ...]) -> Cost:
    cost, status = run([*CHECK, str(path), "--json", str(path.with_suffix(".json"))], scratch)
    if status not in statuses:
        sys.exit(f"`headcheck check {path.name}` ended with status {status}, so its time would mean nothing.")
    return cost


def cpu_so_far(process: subprocess.Popen[str]) -> float:
    total = 0.0
    for member in family(process):
        with suppress(psutil.NoSuchProcess):
            total += sum(member.cpu_times()[:4])  # its own, and that of the children that have ended
    return total


def read_until(process: subprocess.Popen[str], pattern: str | re.Pattern[str]) -> None:
    if not any(re.search(pattern, line) for line in process.stdout):
        sys.exit(f"`headcheck check --watch` ended before it printed {pattern}.")


def watch(path: Path, saved: bytes, scratch: Path) -> tuple[Cost, Cost]:
    """From writing `saved` over the file to the first verdict, and to the end of the report."""
    with start([*CHECK, str(path), "--watch"], scratch) as process:
        try:
            read_until(process, "Watching for changes")
            time.sleep(1)  # nobody saves sooner, and the next child gets ready meanwhile
            cpu, began, costs = cpu_so_far(process), time.perf_counter(), []
            path.write_bytes(saved)
            for pattern in (VERDICT, "Watching for changes"):
                read_until(process, pattern)
                costs.append(Cost(time.perf_counter() - began, cpu_so_far(process) - cpu))
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate()
    return costs[0], costs[1]


def one_round(given: Path | None, scratch: Path) -> dict[str, Cost]:
    clean, faulty, watched = (Path(tempfile.mkdtemp(dir=scratch), "gpt.py") for _ in range(3))
    clean.write_text(tiny_gpt(), "utf-8")
    faulty.write_text(with_faults(tiny_gpt()), "utf-8")
    costs = {FLOOR: run([sys.executable, "-c", "import torch"], scratch)[0]}
    if given:
        watched = Path(shutil.copy(given, watched.parent))
        costs[COLD] = check(watched, scratch, (0, 1))
    costs[CLEAN if given else COLD] = check(clean, scratch, (0,))
    costs[FAULTY] = check(faulty, scratch, (1,))
    findings = json.loads(faulty.with_suffix(".json").read_text("utf-8"))["implementations"][0]["findings"]
    named = {finding["fault"] for finding in findings if finding["severity"] == "error"} - {None}
    if len(named) < len(FAULTS):
        print(f"Only {len(named)} of the {len(FAULTS)} faults were named: {sorted(named)}", file=sys.stderr)

    # The save that --watch is for mends a fault. A file that was given is saved with one more line.
    if not given:
        shutil.copy(faulty, watched)
    saved = watched.read_bytes() + b"\n" if given else clean.read_bytes()
    costs[FIRST], costs[WHOLE] = watch(watched, saved, scratch)
    return costs


def report(rounds: list[dict[str, Cost]]) -> None:
    def median(job: str, measure: str, over: str = "") -> float:
        return statistics.median(getattr(r[job], measure) / (getattr(r[over], measure) if over else 1) for r in rounds)

    print("| job | wall | times the floor | CPU | times the floor | peak memory | target |\n" + "|---" * 7 + "|")
    for job in rounds[0]:
        times = [f"{median(job, m):.2f} s | {median(job, m, FLOOR):.2f}" for m in ("wall", "cpu")]
        memory = f"{median(job, 'megabytes'):.0f} MB" if rounds[0][job].megabytes else ""
        print(f"| {job} | {' | '.join(times)} | {memory} | {TARGETS.get(job, '')} |")
    wall, cpu = (median(FAULTY, measure, CLEAN if CLEAN in rounds[0] else COLD) for measure in ("wall", "cpu"))
    print(f"\nThree faults take {wall:.2f} times the wall time of a clean run, and {cpu:.2f} times the CPU time.")
    print(
        f"Medians of {len(rounds)}, on {platform.system()} {platform.machine()} with {os.cpu_count()} cores "
        f"(load {os.getloadavg()[0]:.1f}), Python {platform.python_version()}, PyTorch {version('torch')}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", nargs="?", type=Path, metavar="PATH")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    if args.path and not args.path.is_file():
        parser.error(f"{args.path} is not a file. Name a .py file or a notebook that holds a whole model.")
    if args.runs < 1:
        parser.error("--runs must be 1 or more.")
    rounds = []
    with tempfile.TemporaryDirectory() as scratch:
        run([sys.executable, "-c", "import torch, headcheck.checking"], Path(scratch))  # fills the disk cache
        for number in range(1, args.runs + 1):
            print(f"Run {number} of {args.runs} ...", file=sys.stderr, flush=True)
            rounds.append(one_round(args.path, Path(scratch)))
    report(rounds)


if __name__ == "__main__":
    main()
