"""`headcheck gpt2`: the real weights in the learner's model. The status is 0 only when the logits match."""

from __future__ import annotations

import argparse
import sys

from headcheck.cli import UsageError, positive
from headcheck.cli.lab import add_shared_arguments, show
from headcheck.labs.showing import Progress

MODEL = "openai-community/gpt2"
PROMPT = "The best way to learn how something works is to"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared_arguments(parser)
    add = parser.add_argument
    add("--model", default=MODEL, metavar="NAME_OR_FOLDER", help=f"a GPT-2 on the hub or on disk (default: {MODEL})")
    add("--prompt", default=PROMPT, metavar="TEXT", help="the text for your model to continue")
    add("--tokens", type=positive, default=20, metavar="N", help="how many tokens to add (default: 20)")


def run(args: argparse.Namespace) -> int:
    if not args.prompt:
        raise UsageError("The prompt is empty. Give --prompt a few words, in quotes.")
    options = {"progress": Progress(sys.stderr), "model": args.model, "prompt": args.prompt, "new_tokens": args.tokens}
    return show(args, "gpt2", "gpt2", options, lambda result: 0 if result.matches else 1)
