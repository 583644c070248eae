"""Writes GPT-2's weights into a learner's model of the same size, whatever its layout, and reads its stages."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from ...harness import Unit
from ...harness.calling.arguments import to_ours
from ...harness.weights import as_tensor
from ...oracle import LearnedPositions, twin_of
from ...oracle.reading import read_attention, read_feed_forward, read_network, read_norm
from ...stages import Attention, FeedForward, Norm, Projection, Wiring, wire
from ...suite.sized import Lacks, given, output_for
from ..steering import overwrite, query_and_key
from .checkpoint import Checkpoint, Pair, stage_names


@torch.no_grad()
def transplant(checkpoint: Checkpoint, unit: Unit, first_position: int) -> None:
    """One layer at a time: `twin_of(unit).network` would hold a table of positions as large as the whole model."""
    chain, choices = twin_of(unit).wiring.main, twin_of(unit).choices
    _write_embeddings(checkpoint, unit, first_position)
    for (first, second), weights in zip(twin_of(unit).wiring.blocks, checkpoint.blocks(), strict=True):
        assert isinstance(first.part, Attention) and isinstance(second.part, FeedForward)
        attention = replace(read_attention(first.part), style=choices.styles["self"])
        feed_forward = read_feed_forward(second.part, choices)
        yours = [*query_and_key(attention), attention.value, attention.out, feed_forward.up, feed_forward.down]
        for linear, (matrix, bias) in zip(
            yours, [*weights.projections, weights.out, weights.up, weights.down], strict=True
        ):
            if linear is None or linear.index.shape != matrix.shape:
                raise Lacks(f"has a layer that is not {len(matrix)} by {matrix.shape[1]} at GPT-2's size")
            overwrite(linear, matrix, bias)
        for step, pair in zip((first, second), weights.norms, strict=True):
            _write_norm(step.pre, pair)
    _write_norm(chain.final, checkpoint.final_norm)
    head = twin_of(unit).wiring.head
    assert head is not None
    _write_head(head, checkpoint.head)


def _write_embeddings(checkpoint: Checkpoint, unit: Unit, first_position: int) -> None:
    no_blocks = Wiring(replace(twin_of(unit).wiring.main, steps=[]))
    embedding = read_network(
        replace(twin_of(unit).anatomy, attentions=[]), no_blocks, [], twin_of(unit).choices
    ).main.embedding
    assert embedding is not None and isinstance(embedding.positions, LearnedPositions)
    if embedding.table.shape != checkpoint.tokens.shape:
        raise Lacks(f"has a vocabulary of {len(embedding.table):,}, and cannot be given {len(checkpoint.tokens):,}")
    embedding.table.copy_(checkpoint.tokens)
    rows = embedding.positions.table.view(-1, checkpoint.config.n_embd)[first_position:][: len(checkpoint.positions)]
    rows.copy_(checkpoint.positions[: len(rows)])
    for table in embedding.segments:
        table.zero_()


def _write_norm(part: Norm | None, weights: Pair) -> None:
    if part is None:
        return
    norm = read_norm(part)
    for target, numbers in ((norm.gain, weights[0] - norm.gain_offset), (norm.bias, weights[1])):
        if target is not None:
            if target.numel() != len(numbers):
                raise Lacks("has a norm without a gain and a bias for each channel")
            target.copy_(numbers.view(target.shape))


def _write_head(head: Projection, matrix: Tensor) -> None:
    """It is one matrix, either way round, and perhaps a bias, which GPT-2 does not have."""
    for weight in (as_tensor(value.data) for value in head.weights):
        if weight.numel() == len(matrix):
            weight.zero_()
        elif weight.shape in (matrix.shape, matrix.T.shape):
            weight.copy_(matrix if weight.shape == matrix.shape else matrix.T)
        else:
            raise Lacks(f"has a head that does not score {len(matrix):,} tokens")


@torch.no_grad()
def logits(unit: Unit, tokens: Tensor) -> Tensor:
    """Probabilities come back as their logarithms."""
    output = output_for(unit, tokens)
    return output.log() if twin_of(unit).wiring.squashed == "softmax" else output


def stages(unit: Unit, tokens: Tensor) -> dict[str, Tensor]:
    """All but the logits, as far as they can be followed."""
    inputs = given(unit, tokens)
    chain = wire(unit.dissect(inputs)).main
    parts = [*(part for step in chain.steps for part in (step.pre, step.part)), chain.final]
    first = chain.steps[0].pre if chain.steps else None
    values = [first.source if first else None, *(part.output if part else None for part in parts)]
    named = zip(stage_names(unit.case.layers)[:-1], values, strict=False)
    return {name: to_ours(unit, value.data, inputs) for name, value in named if value}
