"""Both models at full size: the real weights in the learner's model, its logits, and a text from each."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import psutil
import torch
from torch import Tensor

from ..harness import Crash, Inputs, NotApplicable
from ..harness.case import FIRST_TOKEN
from ..harness.using.decoding import generated
from .contrasts import Difference
from .forcing import Forcing, as_logits
from .library import Library
from .lineup import Run
from .outcome import Ledger
from .side import Refused, Side
from .sizes import Sizes
from .transfer import find_map
from .writing import source_of

if TYPE_CHECKING:
    from .comparison import Pair

TOLERANCE = 2e-3  # on logits, which may be near 100. Rounding in float32 moves them by up to 4e-4
STAGE = 2e-4  # of a stage's largest number. Trained weights make larger sums than random ones
LENGTH = 32
TOKENS = 20
CONTEXT = 512  # where no weight depends on it. A stored mask grows with its square


@dataclass
class Real:
    weights: bool  # if not, the full size is wanted for the map alone
    prompt: str = ""
    tokens: int = 0  # how many to add. With 0, as many of `TOKENS` as fit
    say: Callable[[str], None] = lambda text: None
    source: str = ""  # the map as plain PyTorch, once it is found
    tokenizer: Any = None
    start: Tensor = field(default_factory=lambda: torch.zeros(1, 0))  # the prompt's tokens


def prepare(real: Real, library: Library) -> None:
    """All that can be refused before any work is done, or any weight is fetched."""
    size = {"context": CONTEXT} | library.sizes
    require_memory(size, library.name)
    if real.weights:
        library.require_weights()
        real.tokenizer = library.tokenizer()
        real.start = _encoded(real.tokenizer, real, size)


def at_full_size(ledger: Ledger, pair: Pair, real: Real, running: Callable[[], AbstractContextManager[None]]) -> None:
    if any(check.id == "compare.sizes" and check.outcome == "failed" for check in ledger.report.checks):
        return
    size, name, library = dict(pair.real), ledger.parity.trusted, pair.library
    size.setdefault("context", CONTEXT)
    require_memory(size, name)
    model, prompt = None, real.start
    if library and real.weights:
        real.say(f"Loading {name}")
        model = library.trained(pair.mine.kind, pair.has_head)
    real.say(f"Building {ledger.name} at full size, and writing the weights in")
    with running():
        theirs = pair.build_theirs(size, full=True, model=model)
        if library and library.settings.get("rope_parameters"):
            size["context"] = min(size["context"], max(CONTEXT, prompt.shape[1] + real.tokens))
        mine = pair.build_mine(size, full=True)
        drawn = theirs.unit.input()
        weights = find_map(Run(mine, mine.given(drawn)), Run(theirs, theirs.given(drawn)))
        real.source = source_of(weights, ledger.name, name)
        if model is None:
            return
        weights.copy()
        longest = min(LENGTH, size["context"], pair.mine.limits.longest or LENGTH)
        tokens = torch.cat([prompt, _random_tokens(size, LENGTH)], 1)[:, :longest]  # one token tests no attention
        runs = [Run(side, side.given(_inputs(side, tokens))) for side in (mine, theirs)]
        ends = runs[0].wiring.squashed, runs[1].wiring.squashed
        own, other = as_logits(runs[0].stages[-1].result, *ends), as_logits(runs[1].stages[-1].result, *ends[::-1])
        gap = float((own - other[:, -own.shape[1] :]).abs().nan_to_num(1e30, 1e30).max())
        _note(ledger, gap, longest, Forcing(runs[0], runs[1], weights, STAGE))
        if pair.mine.kind == "gpt" and pair.has_head:
            _continue(ledger, mine, theirs, prompt, real.tokens, real.tokenizer)


def require_memory(size: Sizes, name: str) -> None:
    """Two models in float32, and room to number the entries of the largest weight."""
    width, table = size["width"], size["width"] * size.get("vocabulary", 0)
    attention = 2 * width * size["head_size"] * (size["heads"] + size["kv_heads"])
    hidden = size["experts"] * size["expert_hidden"] if size.get("experts") else size["hidden"]
    needed = 8 * (2 * table + size["layers"] * (attention + 3 * width * hidden)) + 32 * table
    if needed > (total := psutil.virtual_memory().total):
        raise Refused(
            f"At full size, {name} and your model need about {needed / 1e9:,.0f} GB of memory, and this computer has "
            f"{total / 1e9:.0f}. Leave out --weights and --map to compare the designs, or choose a smaller model."
        )


def _encoded(tokenizer: Any, real: Real, size: Sizes) -> Tensor:
    tokens = torch.tensor([tokenizer.encode(real.prompt)]) if tokenizer else _random_tokens(size, 4)
    real.tokens = real.tokens or max(min(TOKENS, size["context"] - tokens.shape[1]), 1)
    if tokens.shape[1] + real.tokens > size["context"]:
        raise Refused(
            f"The prompt's {tokens.shape[1]} tokens and {real.tokens} new ones do not fit a context of "
            f"{size['context']}. Shorten --prompt, or lower --tokens."
        )
    return tokens


def _random_tokens(size: Sizes, count: int) -> Tensor:
    return torch.randint(FIRST_TOKEN, size["vocabulary"], (1, count), generator=torch.Generator().manual_seed(count))


def _inputs(side: Side, tokens: Tensor) -> Inputs:
    return side.given(Inputs(tokens, tokens if side.unit.subject.kind == "encoder_decoder" else None))


def _note(ledger: Ledger, gap: float, length: int, forcing: Forcing) -> None:
    """What did not show at the small size is looked for in every block."""
    is_new = ledger.report.status != "failed"
    rows = forcing.rows() if gap > TOLERANCE else forcing.depth()
    ledger.depth(rows)
    ledger.parity.logit_gap, ledger.parity.logit_limit, ledger.parity.logit_tokens = gap, TOLERANCE, length
    rule = f"With the real weights, the logits are within {TOLERANCE}"
    check = ledger.check("real_weights", "passed" if gap <= TOLERANCE else "failed", rule)
    if gap > TOLERANCE and is_new:
        row = next((row for row in rows if row.differs), None)
        first = next((d for d in row.differences if d.weight in ("shown", "always")), None) if row else None
        unnamed = Difference(
            f"With the real weights, the logits differ by {gap:.2g}, though no stage does.", None, None
        )
        ledger.finding(first or unnamed, check).stage = row.title if row else ""


def _continue(ledger: Ledger, mine: Side, theirs: Side, prompt: Tensor, steps: int, tokenizer: Any) -> None:
    """With the code's own `generate`, where it has one. Every draw takes the likeliest token."""
    other, remarks = _greedy(theirs, prompt, steps), ledger.parity.remarks
    try:
        own = torch.cat([prompt, generated(mine.unit.at(batch=1), prompt, steps)], 1)
        if ledger.report.status == "passed" and not torch.equal(own, other[:, : own.shape[1]]):
            remarks.append("Your `generate` chose other tokens, from the same logits. `headcheck check` looks into it.")
    except (NotApplicable, Crash) as failure:
        remarks += [f"Your `generate` fails ({failure}). A plain loop wrote the text."] * isinstance(failure, Crash)
        own = _greedy(mine, prompt, steps)
    remarks += ["It has no tokenizer, so the prompt is random tokens, shown as numbers."] * (tokenizer is None)
    for writer, tokens in (("yours", own[0].tolist()), ("theirs", other[0].tolist())):
        ledger.parity.texts[writer] = tokenizer.decode(tokens) if tokenizer else " ".join(map(str, tokens))


def _greedy(side: Side, tokens: Tensor, steps: int) -> Tensor:
    for _ in range(steps):
        logits = side.unit.afresh(_inputs(side, tokens))
        tokens = torch.cat([tokens, logits.reshape(-1, logits.shape[-1])[-1].argmax().view(1, 1)], 1)
    return tokens
