"""A tiny GPT, with the design of GPT-2: at every position it predicts the next token."""

import math

import torch
from torch import Tensor, nn

from .block import Block, LayerNorm


class GPT(nn.Module):
    """Token and position embeddings, causal pre-norm blocks, a final norm, and a head tied to the embedding."""

    def __init__(
        self, vocab_size: int, context: int, width: int, heads: int, layers: int, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.context = context
        self.token_embedding = nn.Embedding(vocab_size, width)
        self.position_embedding = nn.Embedding(context, width)
        self.dropout = nn.Dropout(dropout)
        self.blocks = nn.ModuleList(Block(width, heads, dropout) for _ in range(layers))
        self.final_norm = LayerNorm(width)
        self.head = nn.Linear(width, vocab_size, bias=False)
        self.head.weight = self.token_embedding.weight  # one parameter, which reads tokens in and scores them out
        initialise(self, layers)

    def forward(self, tokens: Tensor) -> Tensor:  # (batch, length) -> logits (batch, length, vocab size)
        positions = torch.arange(tokens.shape[1], device=tokens.device)  # (length,)
        x = self.dropout(self.token_embedding(tokens) + self.position_embedding(positions))  # (batch, length, width)
        for block in self.blocks:
            x = block(x)
        return self.head(self.final_norm(x))

    def loss(self, tokens: Tensor, targets: Tensor) -> Tensor:  # both (batch, length) -> a scalar
        """Cross-entropy: the mean of -log(probability of the target). `targets[:, i]` follows `tokens[:, i]`."""
        logits = self(tokens)
        log_probabilities = logits - logits.logsumexp(dim=-1, keepdim=True)
        return -log_probabilities.gather(-1, targets[..., None]).mean()

    @torch.no_grad()
    def generate(self, tokens: Tensor, max_new_tokens: int) -> Tensor:  # (batch, length) -> (batch, length + new)
        """Append the likeliest next token, again and again. Call `eval()` first, to switch dropout off."""
        for _ in range(max_new_tokens):
            logits = self(tokens[:, -self.context :])[:, -1]  # (batch, vocab size)
            tokens = torch.cat([tokens, logits.argmax(dim=-1, keepdim=True)], dim=1)
        return tokens


def initialise(model: nn.Module, layers: int) -> None:
    """GPT-2's start: weights so small that the first guess is nearly even, and a loss near log(vocab size)."""
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            # 2 * layers branches add into the residual stream. Shrinking their last layers keeps the sum's size.
            ends_branch = name.endswith((".out", ".down"))
            nn.init.normal_(module.weight, std=0.02 / math.sqrt(2 * layers) if ends_branch else 0.02)
        if isinstance(module, nn.Linear) and module.bias is not None:
            nn.init.zeros_(module.bias)
