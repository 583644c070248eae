"""A mixture of experts: many feed-forwards, of which each token uses only a few. More weights, for the same work."""

import torch
from torch import Tensor, nn

from ..attention import softmax
from .llama import GatedFeedForward


class MixtureOfExperts(nn.Module):
    """A router scores every expert for every token. A token gets its `active` best, each weighted by its gate."""

    def __init__(self, width: int, experts: int = 8, active: int = 2) -> None:
        super().__init__()
        self.active = active
        self.router = nn.Linear(width, experts, bias=False)
        self.experts = nn.ModuleList(GatedFeedForward(width) for _ in range(experts))

    def forward(self, x: Tensor) -> Tensor:  # (..., width) -> (..., width)
        tokens = x.reshape(-1, x.shape[-1])  # (tokens, width)
        scores, picks = self.router(tokens).topk(self.active, dim=-1)  # both (tokens, active)
        # Picking has no gradient. The router learns only through these gates.
        gates = softmax(scores)
        output = torch.zeros_like(tokens)
        for number, expert in enumerate(self.experts):
            rows, slots = torch.where(picks == number)  # the tokens that picked it, and as which of their picks
            output[rows] += gates[rows, slots, None] * expert(tokens[rows])
        return output.view_as(x)
