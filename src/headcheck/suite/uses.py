"""The further ways in which a property may use or look at a unit."""

from ..forms.decoding import greedy, is_cross_entropy
from ..forms.embed import judge_table, tables_in
from ..forms.norm import Statistics, statistics_of
from ..guard import random_state
from ..harness.building.supply import parameters
from ..harness.text import names
from ..harness.using.closed_forms import added_table, additive_output, positions_of, returns_its_table, turn_verdicts
from ..harness.using.decoding import (
    generated,
    generates_from_cache,
    generator_of,
    is_full_at,
    logits_of,
    may_stop_early,
    own_loss,
    own_top_k,
    prompt_for,
)
from ..harness.using.usage import (
    adds_positions,
    embedding_and_head,
    is_listed_twice,
    loose_tables,
    source_lacks_positions,
    unregistered,
    weights_meant_for_use,
)
from ..harness.weights import modules_in
from ..stages.parts import weights_in

__all__ = [
    "Statistics", "added_table", "additive_output", "adds_positions", "embedding_and_head", "generated",
    "generates_from_cache", "generator_of", "greedy", "is_cross_entropy", "is_full_at", "is_listed_twice",
    "judge_table", "logits_of", "loose_tables", "may_stop_early", "modules_in", "names", "own_loss", "own_top_k",
    "parameters", "positions_of", "prompt_for", "random_state", "returns_its_table", "source_lacks_positions",
    "statistics_of", "tables_in", "turn_verdicts", "unregistered", "weights_in", "weights_meant_for_use",
]  # fmt: skip
