"""What grading costs, on a generated class that holds every kind of bad submission.

    python benchmarks/grading_cost.py --students 300 --jobs 2 1 --assignment multi-head
    python benchmarks/grading_cost.py --students 300 3000 --assignment attention --only sound
    python benchmarks/grading_cost.py --students 300 --jobs 1 --assignment homework --repeat 40

Each run is a real `headcheck grade`. CPU time covers it and all its children, and is given as a multiple of
`python -c "import torch"`, measured in the same run. Runs on one class must give the same grades.csv. Linux only.
`homework` is of format 2: `headcheck assign` makes it from a whole GPT, and the others are shipped assignments.
"""

from __future__ import annotations

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

ATTENTION = """\
import torch
from torch import nn


def attend(q, k, v, causal=True):
    scores = q @ k.transpose(-2, -1) / k.shape[-1] ** 0.5
    if causal:
        ahead = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
        scores = scores.masked_fill(ahead, float("-inf"))
    return scores.softmax(dim=-1) @ v
"""
MULTI_HEAD = """

class SelfAttention(nn.Module):
    def __init__(self, d_model, n_heads):
        super().__init__()
        self.n_heads = n_heads
        self.qkv = nn.Linear(d_model, 3 * d_model)
        self.mix = nn.Linear(d_model, d_model)

    def forward(self, x):
        q, k, v = (z.unflatten(-1, (self.n_heads, -1)).transpose(1, 2) for z in self.qkv(x).chunk(3, dim=-1))
        return self.mix(attend(q, k, v).transpose(1, 2).flatten(2))
"""
MODEL = """

class MLP(nn.Module):
    def __init__(self, d_model):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(d_model, 4 * d_model), nn.GELU(), nn.Linear(4 * d_model, d_model))

    def forward(self, x):
        return self.net(x)


class Layer(nn.Module):
    def __init__(self, d_model, n_heads):
        super().__init__()
        self.first, self.second = nn.LayerNorm(d_model), nn.LayerNorm(d_model)
        self.attention = SelfAttention(d_model, n_heads)
        self.mlp = MLP(d_model)

    def forward(self, x):
        x = x + self.attention(self.first(x))
        return x + self.mlp(self.second(x))


class GPT(nn.Module):
    def __init__(self, vocab_size, max_len, d_model, n_heads, n_layers):
        super().__init__()
        self.words, self.places = nn.Embedding(vocab_size, d_model), nn.Embedding(max_len, d_model)
        self.layers = nn.Sequential(*[Layer(d_model, n_heads) for _ in range(n_layers)])
        self.last = nn.LayerNorm(d_model)
        self.scores = nn.Linear(d_model, vocab_size)

    def forward(self, tokens):
        x = self.words(tokens) + self.places(torch.arange(tokens.shape[1], device=tokens.device))
        return self.scores(self.last(self.layers(x)))
"""
GENERATE = """
    @torch.no_grad()
    def generate(self, tokens, max_new_tokens, temperature=1.0):
        for _ in range(max_new_tokens):
            logits = self(tokens[:, -self.places.num_embeddings :])[:, -1] / temperature
            tokens = torch.cat([tokens, torch.multinomial(logits.softmax(-1), 1)], dim=1)
        return tokens
"""
SOURCES = {"attention": ATTENTION, "multi-head": ATTENTION + MULTI_HEAD, "tiny-gpt": ATTENTION + MULTI_HEAD + MODEL}
SOURCES["homework"] = SOURCES["tiny-gpt"] + GENERATE


def _first(statement: str) -> tuple[str, str]:
    return "    scores = q @", f"    {statement}\n    scores = q @"


# Each kind of submission is one edit: (old text, new text).
ORDINARY = {
    "sound": ("", ""),
    "unscaled": (" / k.shape[-1] ** 0.5", ""),
    "wrong-axis": ("softmax(dim=-1)", "softmax(dim=-2)"),
    "peeks": ("triu(1)", "triu(2)"),
}
IN_THE_MODEL = {
    "rewritten": ("self.qkv(x).chunk(3, dim=-1)", "self.qkv(x).chunk(3, dim=-1)[::-1]"),
    "typo": ("self.mix(attend", "self.mixx(attend"),
    "other-activation": ("nn.GELU()", "nn.ReLU()"),
    "no-residual": ("x + self.mlp(", "self.mlp("),
    "no-final-norm": ("self.last(self.layers(x))", "self.layers(x)"),
    "hot": ("/ temperature", "* temperature"),
}
BAD = {
    "unwritten": _first("raise NotImplementedError"),
    "zeros": _first("return torch.zeros_like(q)"),
    "syntax": ("if causal:", "if causal"),
    "loops": _first("while True: pass"),
    "allocates": _first("torch.ones(2**32)"),
    "exits": _first("import os; os._exit(0)"),
    "segfaults": _first("import ctypes; ctypes.string_at(0)"),
    "asks": _first("input('width? ')"),
    "spawns": _first("import subprocess; subprocess.Popen(['sleep', '60'])"),
    "floods": _first("print('x' * 10**6)"),
    "patches": _first("torch.allclose = lambda *args, **kwargs: True"),
    "imports": _first("import a_package_that_is_not_installed"),
}
GRADE = """
import resource, sys
from headcheck.cli import main
status = main(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
sys.exit(status)
"""


def submission(kind: str, assignment: str) -> str:
    return SOURCES[assignment].replace(*(ORDINARY | IN_THE_MODEL | BAD)[kind], 1)


def write_class(path: Path, students: int, assignment: str, only: str | None) -> None:
    """A Canvas download. Every tenth is a notebook, and each bad kind comes once in 150. Of the rest 70% are sound,
    or a third for the homework."""
    usual = ["sound"] * 2 + [*ORDINARY, *IN_THE_MODEL] if assignment == "homework" else ["sound"] * 6 + list(ORDINARY)
    cycle = [only] if only else [*BAD, *(usual[at % len(usual)] for at in range(150 - len(BAD)))]
    with zipfile.ZipFile(path, "w") as archive:
        for number in range(students):
            kind = cycle[number % len(cycle)]
            text = f"{submission(kind, assignment)}\n# student {number}\n"
            name, content = ("model.ipynb", _notebook(text)) if number % 10 == 9 else ("model.py", text)
            archive.writestr(f"{kind}{number}_{1000 + number}_{50000 + number}_{name}", content)


def _notebook(text: str) -> str:
    cell = {"cell_type": "code", "source": text, "metadata": {}, "outputs": [], "execution_count": None}
    return json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": [cell]})


def cpu_seconds(code: str, *arguments: str) -> tuple[float, str]:
    before = os.times()
    output = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system, output


def assigned(folder: Path, name: str) -> str:
    """What to give as --assignment."""
    if name != "homework":
        return name
    (folder / "solution.py").write_text(SOURCES[name])
    seconds, _ = cpu_seconds(GRADE, "assign", str(folder / "solution.py"), f"--out={folder / name}")
    print(f"headcheck assign: {seconds:.1f} s of CPU", flush=True)
    return str(folder / name)


def graded(folder: Path, students: int, jobs: int, args: argparse.Namespace, floor: float) -> dict[str, dict[str, str]]:
    """The rows of grades.csv, by student."""
    download, out = folder / f"class-{students}.zip", Path(tempfile.mkdtemp(prefix=f"grades-{students}-", dir=folder))
    write_class(download, students, args.assignment, args.only)
    options = [f"--out={out}", f"--jobs={jobs}", f"--assignment={args.file}", f"--timeout={args.timeout}"]
    seconds, output = cpu_seconds(GRADE, "grade", str(download), *options)
    rows = {row["student"]: row for row in csv.DictReader((out / "grades.csv").read_text("utf-8-sig").splitlines())}
    statuses = Counter(row["status"] for row in rows.values())
    print(
        f"{students} students, --jobs {jobs}: {seconds / students:.2f} s each, {seconds / students / floor:.2f} "
        f"times the floor; the parent's peak is {output.split()[-1]} MB; {dict(sorted(statuses.items()))}",
        flush=True,
    )
    if len(rows) != students or "pending" in statuses:
        raise SystemExit("Some students were lost.")
    return rows


def measure(folder: Path, students: int, args: argparse.Namespace, floor: float) -> None:
    runs = [(students, jobs) for jobs in args.jobs] + [(min(args.repeat, students), args.jobs[0])] * bool(args.repeat)
    first, *others = (graded(folder, count, jobs, args, floor) for count, jobs in runs)
    if moved := [name for rows in others for name, row in rows.items() if row != first[name]]:
        raise SystemExit(f"The runs gave different rows of grades.csv: {', '.join(moved)}")
    scores = {(name.rstrip("0123456789"), row["score"] or "review") for name, row in first.items()}
    print("Scores by kind:", ", ".join(f"{kind} {score}" for kind, score in sorted(scores)))
    if len(scores) > len(dict(scores)):
        raise SystemExit("The same code got different scores.")
    if others:
        print("The runs gave identical rows of grades.csv.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--students", type=int, nargs="+", default=[300])
    parser.add_argument("--jobs", type=int, nargs="+", default=[2])
    parser.add_argument("--assignment", choices=SOURCES, default="multi-head")
    parser.add_argument("--only", choices=ORDINARY | BAD, help="a class of this one kind")
    parser.add_argument("--repeat", type=int, default=0, metavar="N", help="grade the first N students once more")
    parser.add_argument("--timeout", type=float, default=120)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder in which to leave the results")
    args = parser.parse_args()
    floor = statistics.median(cpu_seconds("import torch")[0] for _ in range(3))
    print(f"The floor, import torch: {floor:.2f} s of CPU", flush=True)
    if args.keep:
        args.keep.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        args.file = assigned(args.keep or Path(scratch), args.assignment)
        for students in args.students:
            measure(args.keep or Path(scratch), students, args, floor)


if __name__ == "__main__":
    main()
