import random

import numpy as np
import torch

batch_size, block_size = 4, 8
train_data = val_data = torch.load("tokens.pt")


def gumbel_sample(logits, temperature=1.0):
    return (logits / temperature - torch.empty_like(logits).exponential_().log()).argmax(-1)


def sample_by_race(probs):
    return (probs / torch.empty_like(probs).exponential_()).argmax(-1, keepdim=True)


def sample_token(logits, rng, temp=0.8, k=3):
    best = np.argsort(logits)[-k:]
    weights = np.exp((logits[best] - logits.max()) / temp)
    return int(best[np.searchsorted(np.cumsum(weights / weights.sum()), rng.random())])


def nucleus_filter(logits, top_p=0.9):
    """For one row. On several it runs too, and hides rows."""
    ranked, order = logits.sort(descending=True)
    hide = ranked.softmax(-1).cumsum(-1) > top_p
    hide[..., 1:], hide[..., 0] = hide[..., :-1].clone(), False
    logits[order[hide]] = -float("inf")
    return logits


@torch.no_grad()
def generate(model, prompt, max_new_tokens, temperature=1.0, top_k=None, eos_id=None):
    for _ in range(max_new_tokens):
        logits, _ = model(prompt[:, -model.config.block_size :])
        logits = logits[:, -1] / temperature
        if top_k is not None:
            v, _ = torch.topk(logits, top_k)
            logits[logits < v[:, [-1]]] = -float("inf")
        prompt = torch.cat([prompt, torch.multinomial(logits.softmax(-1), 1)], 1)
    return prompt


def get_batch(split):
    data = train_data if split == "train" else val_data
    ix = torch.randint(len(data) - block_size, (batch_size,))
    x = torch.stack([data[i : i + block_size] for i in ix])
    y = torch.stack([data[i + 1 : i + block_size + 1] for i in ix])
    return x, y


def batches(tokens, seq_len):
    for start in range(0, len(tokens) - 1, seq_len):
        chunk = tokens[start : start + seq_len + 1]
        yield chunk[:-1], chunk[1:]


def next_token_batch(ids, context, batch):
    starts = [random.randrange(len(ids) - context) for _ in range(batch)]
    return np.array([ids[s : s + context] for s in starts]), np.array([ids[s + context] for s in starts])


class Windows(torch.utils.data.Dataset):
    def __init__(self, data, seq_len):
        self.data, self.seq_len = data, seq_len

    def __len__(self):
        return len(self.data) - self.seq_len

    def __getitem__(self, i):
        return self.data[i : i + self.seq_len], self.data[i + 1 : i + 1 + self.seq_len]


def load_batch(batch_size, context):
    data = np.memmap("train.bin", dtype=np.uint16, mode="w+", shape=(99,))
    return data[:context], data[1 : context + 1]


class NucleusSampler:
    def __init__(self, p=0.9):
        self.p = p

    def __call__(self, logits):
        ranked, order = logits.softmax(-1).sort(descending=True)
        ranked[ranked.cumsum(-1) - ranked >= self.p] = 0
        return order.gather(-1, torch.multinomial(ranked, 1))


def top_k_mask(logits, k):
    """To be added to the logits."""
    return torch.zeros_like(logits).masked_fill(logits < logits.topk(k).values[..., -1:], -float("inf"))


def sample_top_p(probs, top_p):
    assert 0 < top_p <= 1
    ranked, order = probs.float().sort(descending=True)
    ranked[ranked.cumsum(-1) - ranked > top_p] = 0
    return order.gather(-1, torch.multinomial(ranked, 1))


def pick_token(logits, params):
    return torch.distributions.Categorical(logits=logits / params.temperature).sample()
