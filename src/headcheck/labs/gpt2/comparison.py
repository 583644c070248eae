"""Builds the learner's GPT at GPT-2's size, gives it the real weights, and holds it against the real thing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor

from ...checking import Options, examine
from ...harness import Case, Crash, NotApplicable, Unit
from ...harness.case import FIRST_TOKEN
from ...harness.using.decoding import generated
from ...oracle import LearnedPositions, twin_of
from ...results import Finding
from ...suite.sized import Lacks, build, require_sizes
from ...suite.strategies import EXAMPLES
from ..showing import Progress
from ..specimens import Specimen
from ..workshop import Need, Refused, Unusable, Workshop, failure
from . import formula, transplant
from .checkpoint import Checkpoint, read_config
from .differences import Difference, bias_switches, differences, gpt2_design, obstacles

GPT = Need("GPT (a causal model from tokens to logits)", ("gpt",), "gpt.py")
TOLERANCE = 2e-3  # on logits, which are near 100. Rounding in float32 moves them by up to 4e-4
DIVERGES = 2e-5  # of a stage's largest number
LENGTH = 32
BYTES_A_WEIGHT = 24  # theirs in float32, ours in float64, and room to copy the largest


@dataclass
class Comparison:
    name: str
    model: str
    check_command: str
    obstacles: list[tuple[str, str]] = field(default_factory=list)  # if there are any, nothing was loaded
    length: int = 0
    gap: float = torch.inf  # the largest, among the logits
    as_logs: bool = False  # the code returns probabilities or their logarithms, so those logarithms are compared
    stages: dict[str, float] = field(default_factory=dict)  # the gap at each, as a share of its largest number
    costs: list[tuple[Difference, float]] = field(default_factory=list)  # the gap that each would make alone
    unexplained: float = 0.0  # the gap to a GPT-2 that has all those differences
    switches: str = ""
    faults: list[Finding] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)  # by writer: the prompt and what follows it
    remarks: list[str] = field(default_factory=list)

    @property
    def matches(self) -> bool:
        return self.gap <= TOLERANCE

    @property
    def is_explained(self) -> bool:
        return self.unexplained <= TOLERANCE

    @property
    def first_to_diverge(self) -> str | None:
        return next((name for name, gap in self.stages.items() if not gap <= DIVERGES), None)


def measure(workshop: Workshop, progress: Progress, model: str, prompt: str, new_tokens: int) -> Comparison:
    config = read_config(model)

    def work(specimen: Specimen) -> Comparison:
        subject, result = specimen.subject, Comparison(specimen.name, model, workshop.check_command)
        case = Case(length=2, heads=config.n_head, head_size=config.n_embd // config.n_head, layers=config.n_layer)
        small = _small(specimen, case, config)
        result.obstacles = obstacles(small, config)
        if result.obstacles:
            return result
        _require_memory(config, model)
        progress.say(f"Loading {model}" + " (the first time, this downloads it)" * (not Path(model).is_dir()))
        checkpoint = Checkpoint(model)
        start = _encode(checkpoint, prompt, new_tokens, result)
        progress.say(f"Building {specimen.name} at its size, and writing the weights in")
        sizes = {"vocabulary": config.vocab_size, "context": config.n_positions, "hidden": _hidden(config)}
        unit = build(subject, case.but(causal=True), flavour="random", **sizes)
        transplant.transplant(checkpoint, unit, _first_position(small))
        progress.say("Comparing")
        _compare(result, checkpoint, unit, small, start)
        _continue(result, checkpoint, unit, start, new_tokens)
        return result

    result = workshop.run(GPT, work, stand_in=False).value
    if workshop.path is not None and (result.obstacles or not (result.matches or result.is_explained)):
        findings = examine(workshop.path, Options(cases=EXAMPLES)).findings
        result.faults = [finding for finding in findings if finding.severity == "error"]
    return result


def _small(specimen: Specimen, full: Case, config: Any) -> Unit:
    """A build to read the design from. Sizes that the code cannot take are told first."""
    subject = specimen.subject
    try:
        require_sizes(subject, full)
    except Lacks as lack:
        raise Unusable(f"{subject.name} {lack}, and it is not GPT-2's. Make that size an argument.") from None
    case = subject.fit(full.but(head_size=min(full.head_size, 8), layers=min(full.layers, 2), causal=True))
    return build(subject, case, (), flavour="random", hidden=_hidden(config) * case.width // config.n_embd)


def _hidden(config: Any) -> int:
    return config.n_inner or 4 * config.n_embd


def _first_position(small: Unit) -> int:
    embedding = twin_of(small).network.main.embedding
    assert embedding is not None and isinstance(embedding.positions, LearnedPositions)
    return embedding.positions.start


def _require_memory(config: Any, model: str) -> None:
    weights = config.n_embd * (config.vocab_size + config.n_layer * (4 * config.n_embd + 2 * _hidden(config)))
    needed, total = BYTES_A_WEIGHT * weights, psutil.virtual_memory().total
    if needed > total:
        raise Refused(
            f"{model} needs about {needed / 1e9:.0f} GB of memory here, and this computer has {total / 1e9:.0f}. "
            "Choose a smaller one, such as distilbert/distilgpt2."
        )


def _encode(checkpoint: Checkpoint, prompt: str, new_tokens: int, result: Comparison) -> Tensor:
    config = checkpoint.config
    if checkpoint.tokenizer is None:
        result.remarks.append(f"{result.model} has no tokenizer, so the prompt is random tokens, shown as numbers.")
        tokens = _random_tokens(config, 4)
    else:
        tokens = torch.tensor([checkpoint.tokenizer.encode(prompt)])
    if tokens.shape[1] + new_tokens > config.n_positions:
        raise Refused(
            f"The prompt's {tokens.shape[1]} tokens and {new_tokens} new ones do not fit a context of "
            f"{config.n_positions}. Shorten --prompt, or lower --tokens."
        )
    return tokens


def _random_tokens(config: Any, count: int) -> Tensor:
    return torch.randint(FIRST_TOKEN, config.vocab_size, (1, count), generator=torch.Generator().manual_seed(count))


def _compare(result: Comparison, checkpoint: Checkpoint, unit: Unit, small: Unit, prompt: Tensor) -> None:
    """On the prompt, filled up with random tokens: one token alone would test no attention."""
    config = checkpoint.config
    result.length = min(LENGTH, config.n_positions, unit.subject.limits.longest or LENGTH)
    tokens = torch.cat([prompt, _random_tokens(config, LENGTH)], 1)[:, : result.length]
    result.as_logs = bool(twin_of(unit).wiring.squashed)

    def in_their_form(logits: Tensor) -> Tensor:
        return logits.log_softmax(-1) if result.as_logs else logits

    theirs, yours = checkpoint.stages(tokens), transplant.stages(unit, tokens)
    theirs["logits"], yours["logits"] = in_their_form(theirs["logits"]), transplant.logits(unit, tokens)
    result.gap = _gap(yours["logits"], theirs["logits"])
    result.stages = {
        name: _gap(value.reshape(theirs[name].shape), theirs[name]) / float(theirs[name].abs().max())
        for name, value in yours.items()
        if value.numel() == theirs[name].numel()
    }
    if result.matches:
        return
    gpt2, everything = gpt2_design(config), dict[str, Any]()
    for difference in differences(small, config):
        alone = formula.logits(checkpoint, replace(gpt2, **difference.change), tokens)
        result.costs.append((difference, _gap(in_their_form(alone), theirs["logits"])))
        everything |= difference.change
    together = formula.logits(checkpoint, replace(gpt2, **everything), tokens)
    result.unexplained = _gap(yours["logits"], in_their_form(together))
    result.switches = bias_switches(small) if any("bias" in name for name in everything) else ""


def _gap(yours: Tensor, theirs: Tensor) -> float:
    if yours.shape != theirs.shape:
        return torch.inf
    return float((yours - theirs).abs().nan_to_num(torch.inf, torch.inf).max())


def _continue(result: Comparison, checkpoint: Checkpoint, unit: Unit, prompt: Tensor, steps: int) -> None:
    """With the code's own `generate`, where it has one. Every draw takes the likeliest token."""
    theirs, yours = _greedy(checkpoint.logits, prompt, steps), None
    try:
        with torch.no_grad():
            yours = torch.cat([prompt, generated(unit, prompt, steps)], 1)
    except NotApplicable:
        pass
    except Crash as crash:
        result.remarks.append(f"In `generate`, {failure(unit.subject, crash)} A plain loop wrote the text instead.")
    if yours is None:
        longest = unit.subject.limits.longest or checkpoint.config.n_positions
        yours = _greedy(lambda tokens: transplant.logits(unit, tokens[:, -longest:]), prompt, steps)
    elif result.matches and not torch.equal(yours, theirs[:, : yours.shape[1]]):
        result.remarks.append(f"Your `generate` chose other tokens, from the same logits. Run: {result.check_command}")
    for writer, tokens in (("yours", yours[0].tolist()), ("GPT-2", theirs[0].tolist())):
        tokenizer = checkpoint.tokenizer
        result.texts[writer] = " ".join(map(str, tokens)) if tokenizer is None else tokenizer.decode(tokens)


def _greedy(logits_of: Callable[[Tensor], Tensor], tokens: Tensor, steps: int) -> Tensor:
    for _ in range(steps):
        tokens = torch.cat([tokens, logits_of(tokens)[:, -1:].argmax(-1)], 1)
    return tokens
