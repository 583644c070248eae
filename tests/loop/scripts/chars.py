"""A tiny GPT on a stream of characters, trained as the lectures do it."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
BATCH, CONTEXT, WIDTH, RATE = 6, 12, 16, 1e-2
text = "".join(f"{n} times {n % 7} is {n * (n % 7)}. " for n in range(200))
alphabet = sorted(set(text))
data = torch.tensor([alphabet.index(c) for c in text])


def get_batch():
    starts = torch.randint(len(data) - CONTEXT - 2, (BATCH,))
    x = torch.stack([data[i : i + CONTEXT] for i in starts])
    y = torch.stack([data[i + 1 : i + CONTEXT + 1] for i in starts])
    return x, y


class Attention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.qkv, self.out = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        scores = q @ k.transpose(-2, -1) / k.shape[-1] ** 0.5
        future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).triu(1)
        weights = scores.masked_fill(future, float("-inf")).softmax(-1)
        return self.out((weights @ v).transpose(1, 2).flatten(2))


class GPT(nn.Module):
    def __init__(self, vocab_size, width=WIDTH, heads=2):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocab_size, width), nn.Embedding(CONTEXT, width)
        self.norm1, self.attention = nn.LayerNorm(width), Attention(width, heads)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        self.dropout, self.norm, self.head = nn.Dropout(0.1), nn.LayerNorm(width), nn.Linear(width, vocab_size)

    def forward(self, ids, targets=None):
        x = self.tokens(ids) + self.positions(torch.arange(ids.shape[1], device=ids.device))
        x = x + self.dropout(self.attention(self.norm1(x)))
        x = x + self.dropout(self.mlp(self.norm2(x)))
        logits = self.head(self.norm(x))
        if targets is None:
            return logits, None
        return logits, F.cross_entropy(logits.flatten(0, 1), targets.flatten())


@torch.no_grad()
def evaluate():
    model.eval()
    losses = [model(*get_batch())[1].item() for _ in range(2)]
    model.train()
    return sum(losses) / len(losses)


def rate_at(step):
    return RATE * min(1, (step + 1) / 50)


model = GPT(len(alphabet))
optimizer = torch.optim.AdamW(model.parameters(), lr=RATE)

for step in range(100_000):
    if step % 4 == 0:
        print(step, evaluate())
    lr = rate_at(step)
    for group in optimizer.param_groups:
        group["lr"] = lr
    x, y = get_batch()
    logits, loss = model(x, y)
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
