"""What `headcheck run` adds to a script's steps, as a multiple of the same steps unwatched in the same run.

    python benchmarks/watching_cost.py [--runs 5] [--steps 10]

One training loop is run at three sizes and with two kinds of update, in this process and on one thread. The two ways
take turns, and each figure is the median ratio of processor time. The watched time covers building the model, the
steps, and judging them. It leaves out the model's check, which costs what `headcheck check` does.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
from tabulate import tabulate

from headcheck.guard import diverted
from headcheck.loop import report
from headcheck.loop.code import Code
from headcheck.loop.request import Request
from headcheck.loop.script import Script
from headcheck.loop.watching import Pace, Watcher

SIZES = {  # batch, context, width, layers
    "Tiny: width 32, 2 layers, 8 x 16 tokens": (8, 16, 32, 2),
    "Lecture: width 64, 4 layers, 16 x 32 tokens": (16, 32, 64, 4),
    "Laptop: width 128, 4 layers, 12 x 64 tokens": (12, 64, 128, 4),
}
UPDATES = {
    "AdamW": "optimizer.step()",
    "p -= lr * p.grad": "with torch.no_grad():\n        for p in model.parameters():\n            p -= lr * p.grad",
}
SCRIPT = """\
import torch
from torch import nn

batch, context, width, layers = {size}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        hidden = 4 * width
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        future = torch.ones(context, context, dtype=torch.bool).triu(1)
        weights = (q @ k.mT / k.shape[-1] ** 0.5).masked_fill(future, -torch.inf).softmax(-1)
        x = x + self.out((weights @ v).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


data, lr = torch.randint(65, (10_000,)), 1e-3
model = nn.Sequential(nn.Embedding(65, width), *(Block() for _ in range(layers)), nn.Linear(width, 65))
optimizer = torch.optim.AdamW(model.parameters(), lr)
for step in range({steps}):
    starts = torch.randint(len(data) - context - 1, (batch,))
    x = torch.stack([data[i : i + context] for i in starts])
    y = torch.stack([data[i + 1 : i + context + 1] for i in starts])
    loss = nn.functional.cross_entropy(model(x).flatten(0, 1), y.flatten())
    model.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    {update}
"""


def unwatched(path: Path) -> float:
    began = time.process_time()
    assert Script(Code(path)).run().kind == "finished"
    return time.process_time() - began


def watched(path: Path, steps: int) -> float:
    began, code, watcher = time.process_time(), Code(path), Watcher(Pace(steps))
    with diverted():
        with watcher.watching():
            watcher.record.ending = Script(code).run()
        watcher.close()
        result = report.of_loop(watcher.record, code, Request(str(path)))
    assert result.status == "passed" and len(watcher.record.steps) == steps
    return time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--steps", type=int, default=10)
    args, ours = parser.parse_args(), sys.modules["__main__"]
    torch.set_num_threads(1)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, size in SIZES.items():
            for kind, update in UPDATES.items():
                path = Path(folder, f"train{len(rows)}.py")
                path.write_text(SCRIPT.format(size=size, steps=args.steps, update=update), encoding="utf-8")
                pairs = [(unwatched(path), watched(path, args.steps)) for _ in range(args.runs + 1)][1:]  # warm up
                step = 1000 * statistics.median(plain for plain, _ in pairs) / args.steps
                rows.append([name, kind, f"{step:.0f} ms", statistics.median(seen / plain for plain, seen in pairs)])
    sys.modules["__main__"] = ours
    print(tabulate(rows, ["Model", "Update", "A step, unwatched", "Watched, times that"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
