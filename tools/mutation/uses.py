"""Uses each definition of reference/ as its signature says, by plain calls. It imports nothing of headcheck's.

The references name their arguments alike, so one table of values serves them all.
"""

from __future__ import annotations

import inspect
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

VOCABULARY = 17
# These have no use of their own.
THROUGH = {"KVCache": "GroupedAttention", "initialise": "GPT"}
# The number of leading axes with which each is usually called. Its comments allow any number.
LEADING = {
    "softmax": 2, "numpy_softmax": 2, "attention": 2, "numpy_attention": 2, "tiled_attention": 2, "rotary": 2,
    "clock_angles": 2, "LayerNorm": 1, "RMSNorm": 1, "gelu": 1, "FeedForward": 1, "GatedFeedForward": 1,
    "MixtureOfExperts": 1, "cross_entropy": 0,
}  # fmt: skip


class Use:
    """One seeded use. `way` says what sets it apart from the usual one: see `behaviour.WAYS`."""

    def __init__(self, names: dict[str, Any], definition: str, way: str, seed: int) -> None:
        self.names, self.name, self.way = names, THROUGH.get(definition, definition), way
        self.random = random.Random(seed)
        self.seen: dict[str, list[Any]] = {"start": [], "output": [], "gradient": []}
        torch.manual_seed(seed)
        np.random.seed(seed)
        self.values = self._settings(seed)
        self.values |= self._inputs()

    def run(self) -> dict[str, list[Any]]:
        made = self.call(self.names[self.name])
        if isinstance(made, nn.Module):
            self._module(made)
        elif self.name == "AdamW":
            self._optimizer(made)
        elif self.name == "Dense":
            self.seen["start"] += [made.weight, made.bias]
            made.weight, made.bias = (np.random.randn(*held.shape) for held in (made.weight, made.bias))
            x, d_y = np.random.randn(2, self.values["batch_size"], self.values["width"])
            self.seen["output"] += [made.forward(x), made.backward(d_y), made.d_weight, made.d_bias]
        else:
            self._note(made, [])
            self.seen["output"] += [weight.grad for weight in self.values["parameters"]]
        return self.seen

    def call(self, function: Callable[..., Any]) -> Any:
        values, taken = self.values, inspect.signature(function).parameters.values()
        taken = [p for p in taken if p.kind is p.POSITIONAL_OR_KEYWORD]  # a module with no constructor takes *args
        wanted = [p.name for p in taken if p.default is p.empty or (self.way != "default" and p.name in values)]
        given = {name: values[name] for name in wanted}
        if self.name.startswith("numpy"):
            given = {name: held.detach().numpy() if isinstance(held, Tensor) else held for name, held in given.items()}
        return function(**given)

    def _settings(self, seed: int) -> dict[str, Any]:
        pick, between = self.random.choice, self.random.randint
        groups, patch, warmup = between(1, 2), between(1, 3), between(1, 9)
        heads = groups * between(1, 3)
        width = heads * pick([2, 4, 6]) + (pick([0, 1, heads]) if self.way == "sizes" else 0)
        return {
            "width": width, "heads": heads, "kv_heads": groups + (seed % 2 if self.way == "sizes" else 0),
            "head_size": between(2, 5), "layers": between(1, 3), "vocab_size": VOCABULARY, "context": between(7, 9),
            "causal": seed % 2 == 0, "pre_norm": pick([True, False]), "window": pick([None, 2, 3]), "eps": 1e-3,
            "dropout": pick([0.0, 0.2]), "tile": pick([2, 3, 16, 130]), "start": between(0, 5), "rank": between(2, 5),
            "turned": pick([2, 4]), "experts": between(3, 4), "active": between(1, 3), "size": patch,
            "patch_size": patch, "image_size": patch * between(1, 4), "channels": between(1, 3), "classes": 5,
            "batch_size": between(1, 4), "max_new_tokens": between(1, 9), "ignore_index": pick([-100, 0, 300]),
            "label_smoothing": pick([0.0, 0.2]), "max_norm": pick([0.1, 100.0]), "lr": 0.01, "betas": (0.8, 0.95),
            "weight_decay": pick([0.0, 0.3]), "temperature": pick([0.5, 1.0, 2.0]), "top_k": pick([None, 1, 5]),
            "top_p": pick([None, 0.3, 0.8]), "peak_lr": 0.3, "min_lr": 0.02, "warmup_steps": warmup,
            "total_steps": warmup + between(1, 9), "step": pick([between(0, 24), warmup]),
        }  # fmt: skip

    def _inputs(self) -> dict[str, Any]:
        name, values, between = self.name, self.values, self.random.randint
        batch, heads, width, side = (values[key] for key in ("batch_size", "heads", "width", "image_size"))
        length = between(1, 7) if name != "tiled_attention" or values["tile"] < 100 else 400
        keys = length if values["causal"] or name not in (*LEADING, "CrossAttention", "DecoderBlock") else between(1, 7)
        count = LEADING.get(name, 1)
        count = self.random.choice([n for n in range(4) if n != count]) if self.way == "rank" else count
        lead = (batch, heads, 2)[:count] if length < 400 else (1,) * count

        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, requires_grad=True)

        def visible(*shape: int) -> Tensor | None:
            return (torch.rand(shape) < 0.7).index_fill(-1, torch.tensor(0), True) if between(0, 2) else None

        rows = (*lead, length) if name in (*LEADING, "AdditiveAttention") else (batch, 1, length)
        rows = (batch,) if name in ("BertEncoder", "over_keys") else rows  # of a mask
        tokens, source, targets = torch.randint(VOCABULARY, (3, batch, length))
        weights = [normal(3, 2), normal(4), normal(1), normal(2)]
        for weight in (*weights[:2], weights[3]):  # the third is frozen
            weight.grad = torch.randn_like(weight)
        scores = normal(*lead, length, VOCABULARY)
        wanted = torch.randint(VOCABULARY, scores.shape[:-1])
        ignored = -100 if self.way == "default" else values["ignore_index"]
        wanted[..., 1::3], wanted[..., 0] = ignored, 1  # one counts, or the mean is NaN
        is_loss = name == "cross_entropy"
        return {
            "x": normal(batch, heads, length, 3) if name == "merge_heads" else normal(*lead, length, width),
            "q": normal(*lead, length, width), "k": normal(*lead, keys, width), "v": normal(*lead, keys, 3),
            "memory": normal(batch, keys, width), "mask": visible(*rows, keys), "memory_mask": visible(*rows, keys),
            "scores": scores * self.random.choice([1, 1, 1000]), "tokens": tokens, "source": source, "target": tokens,
            "source_mask": visible(batch, length), "targets": wanted if is_loss else targets,
            "logits": scores * self.random.choice([1, 1, 1000]) if is_loss else torch.randn(40, VOCABULARY),
            "table": normal(batch, length + 1, between(1, 4), width), "n_train": between(1, length),
            "images": normal(batch, values["channels"], side, side), "parameters": weights,
            "data": torch.randperm(between(10, 14)),
        }  # fmt: skip

    def _module(self, module: nn.Module) -> None:
        weights = list(module.parameters())
        self.seen["start"] += [weight.detach().clone() for weight in weights]
        for weight in weights:  # small weights and identity norms would hide a difference
            nn.init.normal_(weight, std=0.4)
        self._note(self.call(module.train().forward), weights)
        self._note(self.call(module.eval().forward), weights)
        if hasattr(module, "loss"):
            self._note(self.call(module.loss), weights)
        if hasattr(module, "generate"):
            self._note(self.call(module.generate), [])
        taken = list(inspect.signature(module.forward).parameters)
        if "cache" in taken:
            cache = self.names["KVCache"]()
            for piece in self.values[taken[0]].split(self.random.randint(1, 3), dim=1):
                self._note(module(piece, cache), [])

    def _optimizer(self, optimizer: Any) -> None:
        for _ in range(4):
            optimizer.step()
            for weight in self.values["parameters"]:
                self.seen["output"].append(weight.detach().clone())
                weight.grad = None if weight.grad is None else torch.randn_like(weight)

    def _note(self, result: Any, weights: list[Any]) -> None:
        results = result if isinstance(result, tuple) else (result,)
        self.seen["output"] += results
        sources = [held for held in (*self.values.values(), *weights) if getattr(held, "requires_grad", False)]
        if getattr(results[0], "requires_grad", False):
            total = (results[0].flatten() * torch.arange(results[0].numel()).cos()).sum()
            self.seen["gradient"] += torch.autograd.grad(total, sources, allow_unused=True, retain_graph=True)
