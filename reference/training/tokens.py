"""Tokens in and tokens out: batches to train on, and a draw from the model's logits."""

import torch
from torch import Tensor


def get_batch(data: Tensor, batch_size: int, context: int) -> tuple[Tensor, Tensor]:  # (tokens) -> (batch, context)
    """Random windows of the text. Each target is the token after its input, so a window needs one to spare."""
    starts = torch.randint(len(data) - context, (batch_size, 1))
    positions = starts + torch.arange(context)  # (batch, context)
    return data[positions], data[positions + 1]


def sample(
    logits: Tensor,  # (batch, vocab size)
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
) -> Tensor:  # (batch, 1)
    """Draw one token for each row, from the k likeliest, or from the fewest that together reach p."""
    ranked, tokens = (logits / temperature).sort(dim=-1, descending=True)
    if top_k is not None:
        ranked = ranked[:, :top_k]
    powers = (ranked - ranked[:, :1]).exp()  # a softmax, whose largest score is the first
    probabilities = powers / powers.sum(dim=-1, keepdim=True)
    if top_p is not None:
        before = probabilities.cumsum(dim=-1) - probabilities  # 0 for the likeliest, so it always stays
        probabilities = probabilities * (before < top_p)
    return tokens.gather(-1, torch.multinomial(probabilities, 1))
