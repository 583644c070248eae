"""A whole `headcheck compare` without weights, as a multiple of importing the trusted model's class.

    python benchmarks/compare_cost.py [--runs 3]

Each is a fresh process, and the two take turns. Each figure is the median ratio of processor time. The trusted model
is a folder with the config of a Llama of width 8,192 and 80 blocks, and the learner's is the reference Llama.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from headcheck.folders import REFERENCE

CONFIG = {
    "model_type": "llama", "hidden_size": 8192, "intermediate_size": 21845, "num_attention_heads": 64,
    "num_key_value_heads": 8, "num_hidden_layers": 80, "vocab_size": 32000, "rms_norm_eps": 1e-5,
}  # fmt: skip


def seconds(*words: str) -> float:
    """Of the child's processor time or, where the system does not keep that, on the clock."""
    before = os.times()
    subprocess.run([sys.executable, *words], check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4]) or after.elapsed - before.elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(CONFIG), encoding="utf-8")
        comparing = ("-m", "headcheck", "compare", str(REFERENCE / "modern" / "llama.py"), folder)
        importing = ("-c", "from transformers import LlamaForCausalLM")
        pairs = [(seconds(*comparing), seconds(*importing)) for _ in range(parser.parse_args().runs)]
    compared, imported = map(statistics.median, zip(*pairs, strict=True))
    print(f"compare {compared:.1f} s, import {imported:.1f} s, ratio {statistics.median(a / b for a, b in pairs):.2f}")


if __name__ == "__main__":
    main()
