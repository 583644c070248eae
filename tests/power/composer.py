"""Writes the source of a transformer from a choice of style, design and faults. It imports nothing of headcheck's.

Each table maps an option to its text. A fault replaces one piece of text, so faults in different slots stack.
"""

from string import Template
from textwrap import indent

# What the width, heads, context, vocabulary and layers are called, and then the three classes.
VOCABULARIES = {
    "nano": "n_embd n_head block_size vocab_size n_layer SelfAttention Block GPT",
    "paper": "d_model num_heads max_len vocab num_layers MultiHeadAttention DecoderLayer LanguageModel",
    "hub": "hidden_size num_attention_heads max_position_embeddings vocab_size num_hidden_layers Attn Layer TinyLM",
    "plain": "dim heads context_length n_vocab depth Mixer Stage NextTokenNet",
}
# What a constructor takes, and how it then reads a size.
CONFIGS = {
    "arguments": ("{}", "{}"),
    "dataclass": ("cfg", "cfg.{}"),
    "dict": ("cfg", "cfg['{}']"),
    "globals": ("", "{}"),
}
PROJECTIONS = {
    "separate": (
        "self.wq, self.wk, self.wv = (nn.Linear($width, $width, bias=$bias) for _ in range(3))",
        "q, k, v = self.wq(x), self.wk(x), self.wv(x)",
    ),
    "fused": ("self.qkv = nn.Linear($width, 3 * $width, bias=$bias)", "q, k, v = self.qkv(x).chunk(3, dim=-1)"),
    "reordered": ("self.vqk = nn.Linear($width, 3 * $width, bias=$bias)", "v, q, k = self.vqk(x).split(C, dim=2)"),
    "interleaved": (
        "self.qkv = nn.Linear($width, 3 * $width, bias=$bias)",
        "q, k, v = (t.reshape(B, T, C) for t in self.qkv(x).view(B, T, H, 3, D).unbind(3))",
    ),
    "matrices": ("self.w = nn.Parameter(torch.randn(3, $width, $width) * 0.02)", "q, k, v = (x @ w for w in self.w)"),
    "per head": (
        "self.each = nn.ModuleList(nn.Linear($width, 3 * ($width // $heads), bias=$bias) for _ in range($heads))",
        "q, k, v = (torch.cat(ts, -1) for ts in zip(*(head(x).chunk(3, -1) for head in self.each)))",
    ),
}
SCORES = {
    "divided": "s = q @ k.transpose(-2, -1) / $scale",
    "on queries": "s = torch.matmul(q / $scale, k.mT)",
    "on both": "s = (q / $scale ** 0.5) @ (k / $scale ** 0.5).permute(0, 1, 3, 2)",
    "einsum": "s = torch.einsum('bhid,bhjd->bhij', q, k) * (1 / $scale)",
}
MASKS = {
    "buffer": ("self.register_buffer('seen', torch.ones($context, $context).tril($reach))",
               "s = s.masked_fill(self.seen[:T, :T] == 0, $fill)"),
    "upper": ("", "s = s.masked_fill(torch.ones(T, T, dtype=torch.bool, device=x.device).triu($reach + 1), $fill)"),
    "compared": ("", "at = torch.arange(T, device=x.device)\ns = torch.where(at[:, None] + $reach >= at, s, $fill)"),
    "added": ("", "s = s + s.new_full((T, T), $fill).triu($reach + 1)"),
}  # fmt: skip
SOFTMAXES = {
    "library": "w = F.softmax(s, dim=$axis)",
    "by hand": "e = (s - s.max($axis, keepdim=True).values).exp()\nw = e / e.sum($axis, keepdim=True)",
    "logs": "w = torch.exp(s - s.logsumexp($axis, keepdim=True))",
}
OWN_NORM = """
class Norm(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.g = nn.Parameter(torch.ones(dim))

    def forward(self, x):
        return self.g * {}
"""
NORMS = {
    "library": ("nn.LayerNorm", ""),
    "library rms": ("nn.RMSNorm", ""),
    "layer": ("Norm", OWN_NORM.format("(x - x.mean(-1, True)) / (x.var(-1, False, True) + 1e-5).sqrt()")),
    "rms": ("Norm", OWN_NORM.format("x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)")),
}
ACTIVATIONS = ("F.relu", "F.gelu", "F.silu", "nn.GELU('tanh')")
FEED_FORWARDS = {
    "plain": ("", "self.fc2($activation(self.fc1(x)))"),
    "gated": ("self.fc3 = nn.Linear($width, $ratio * $width)", "self.fc2($activation(self.fc1(x)) * self.fc3(x))"),
}
PLACEMENTS = {
    "pre": "h = ${first}self.mix(self.n1(x))\nreturn $second + self.ff(self.n2(h))",
    "post": "h = self.n1(${first}self.mix(x))\nreturn self.n2($second + self.ff(h))",
    "branch": "h = ${first}self.n1(self.mix(x))\nreturn $second + self.n2(self.ff(h))",
    "parallel": "return x + self.mix(self.n1(x)) + self.ff(self.n2(x))",
}
ANGLES = "torch.arange({0})[:, None] * 1000.0 ** (-torch.arange(0, {1}, 2) / {1})"
POSITIONS = {
    "learned": ("self.pos = nn.Embedding($context, $width)", " + self.pos(torch.arange(T, device=ids.device))"),
    "table": ("self.pos = nn.Parameter(torch.zeros(1, $context, $width))", " + self.pos[:, :T]"),
    "sinusoidal": (
        f"a = {ANGLES.format('$context', '$width')}\nself.register_buffer('pos', torch.cat([a.sin(), a.cos()], 1))",
        " + self.pos[:T]",
    ),
    "rotary": ("", ""),
    "none": ("", ""),
}
ROTATION = (
    f"a = ({ANGLES.format('T', 'D')}).to(x)\n"
    "q, k = (torch.stack([t[..., ::2] * a.cos() - t[..., 1::2] * a.sin(),"
    " t[..., ::2] * a.sin() + t[..., 1::2] * a.cos()], -1).flatten(-2) for t in (q, k))"
)
LEVELS = ("attention", "block", "model")
CHOICES = {
    "level": LEVELS, "vocabulary": VOCABULARIES, "config": CONFIGS, "projections": PROJECTIONS, "scores": SCORES,
    "mask": MASKS, "fill": ("float('-inf')", "-1e9", "torch.finfo(s.dtype).min"), "softmax": SOFTMAXES,
    "bias": ("True", "False"), "result": ("y", "y, w"), "norm": NORMS, "activation": ACTIVATIONS, "ratio": ("4", "2"),
    "feed_forward": FEED_FORWARDS, "placement": PLACEMENTS, "positions": POSITIONS, "tied": (False, True),
}  # fmt: skip

RIGHT = {
    "scale": "math.sqrt(D)", "reach": "0", "axis": "-1", "training": "self.training", "values": "v",
    "split": "t.view(B, T, H, D).transpose(1, 2)", "merge": ".transpose(1, 2)", "first": "x + ", "second": "h",
    "container": "nn.ModuleList", "final": "self.last(x)",
}  # fmt: skip
# id: the slot, its wrong text, and what the choices must be for that to be this fault.
FAULTS = {
    "scale-missing": ("scale", "1.0", {}),
    "scale-by-model-width": ("scale", "math.sqrt(C)", {}),
    "scale-by-head-count": ("scale", "math.sqrt(H)", {}),
    "scale-no-sqrt": ("scale", "D", {}),
    "scale-inverted": ("scale", "(1 / math.sqrt(D))", {}),
    "causal-leaks-next": ("reach", "1", {}),
    "mask-fill-near-zero": ("fill", "1e-9", {"mask": ("buffer", "upper", "compared")}),
    "softmax-wrong-axis": ("axis", "-2", {}),
    "dropout-in-eval": ("training", "True", {}),
    "gradient-cut": ("values", "v.detach()", {}),
    "split-heads-no-transpose": ("split", "t.reshape(B, H, T, D)", {}),
    "merge-heads-no-transpose": ("merge", "", {}),
    "ffn-activation-missing": ("activation", "", {"level": LEVELS[1:], "feed_forward": ("plain",)}),
    "residual-missing": ("first", "", {"level": LEVELS[1:], "placement": ("pre", "post", "branch")}),
    "residual-stale-input": ("second", "x", {"level": LEVELS[1:], "placement": ("pre", "post", "branch")}),
    "modules-in-plain-list": ("container", "list", {"level": LEVELS[2:]}),
    "final-norm-missing": ("final", "x", {"level": LEVELS[2:], "placement": ("pre", "parallel")}),
}

TOP = """import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn
"""
CLASS = """class {}(nn.Module):
    def __init__(self, {}):
        super().__init__()
{}

    def forward(self, {}):
{}
"""


def possible_faults(choices):
    return [fault for fault, (*_, needs) in FAULTS.items() if all(choices[key] in needs[key] for key in needs)]


def compose(choices, faults=()):
    *sizes, attention, block, model = VOCABULARIES[choices["vocabulary"]].split()
    takes, reads = CONFIGS[choices["config"]]
    few, every = takes.format(", ".join(sizes[:3])), takes.format(", ".join(sizes))
    attention = "Causal" + attention
    parts = [TOP, _settings(choices["config"], sizes), _class(attention, few, "x", *_attention(choices))]
    if choices["level"] != "attention":
        make, run = FEED_FORWARDS[choices["feed_forward"]]
        layers = "self.fc1, self.fc2 = nn.Linear($width, $ratio * $width), nn.Linear($ratio * $width, $width)"
        parts += [NORMS[choices["norm"]][1], _class("MLP", few, "x", [layers, make], [f"return {run}"])]
        parts += [_class(block, few, "x", *_block(choices, f"{attention}({few}), MLP({few})"))]
    if choices["level"] == "model":
        parts += [_class(model, every, "ids", *_model(choices, f"{block}({few})"))]
    read = dict(zip(("width", "heads", "context", "vocab", "layers"), map(reads.format, sizes), strict=True))
    slots = {**choices, **RIGHT, **read, "norm": NORMS[choices["norm"]][0], **dict(FAULTS[f][:2] for f in faults)}
    return Template("\n\n".join(filter(None, parts))).substitute(slots)


def _settings(config, sizes):
    lines = "".join(f"{name}: int = {value}\n" for name, value in zip(sizes, (32, 4, 16, 65, 2), strict=True))
    return {"dataclass": "@dataclass\nclass Config:\n" + indent(lines, "    "), "globals": lines}.get(config, "")


def _class(name, takes, argument, make, run):
    make, run = (indent("\n".join(filter(None, lines)), " " * 8) for lines in (make, run))
    return CLASS.format(name, takes, make, argument, run)


def _attention(choices):
    (make, project), (store, hide) = PROJECTIONS[choices["projections"]], MASKS[choices["mask"]]
    return ["self.h = $heads", make, store, "self.proj = nn.Linear($width, $width, bias=$bias)"], [
        "B, T, C = x.shape\nH, D = self.h, C // self.h",
        project,
        "q, k, v = ($split for t in (q, k, v))",
        ROTATION * (choices["positions"] == "rotary"),
        SCORES[choices["scores"]],
        hide,
        SOFTMAXES[choices["softmax"]],
        "y = F.dropout(w, 0.1, $training) @ $values",
        "y = self.proj(y$merge.reshape(B, T, C))",
        "return $result",
    ]


def _block(choices, parts):
    run = PLACEMENTS[choices["placement"]]
    if choices["result"] != "y":
        run = run.replace("mix(x)", "mix(x)[0]").replace("mix(self.n1(x))", "mix(self.n1(x))[0]")
    return [f"self.mix, self.ff = {parts}", "self.n1, self.n2 = $norm($width), $norm($width)"], [run]


def _model(choices, block):
    store, added = POSITIONS[choices["positions"]]
    make = [
        "self.emb = nn.Embedding($vocab, $width)\nnn.init.normal_(self.emb.weight, std=0.02)",
        store,
        f"self.stack = $container({block} for _ in range($layers))",
        "self.last, self.to_logits = $norm($width), nn.Linear($width, $vocab, bias=False)",
        "self.to_logits.weight = self.emb.weight" * choices["tied"],
    ]
    loop = "for layer in self.stack:\n    x = layer(x)"
    return make, ["T = ids.size(1)", f"x = self.emb(ids){added}", loop, "return self.to_logits($final)"]
