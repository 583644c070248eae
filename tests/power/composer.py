"""Writes the source of a transformer from a choice of style, design and faults. It imports nothing of headcheck's.

A fault replaces one piece of text, so faults in different slots stack.
"""

from string import Template
from textwrap import indent

from . import pieces

LEVELS = ("attention", "block", "model")
KINDS = dict(zip(LEVELS, ("multi_head", "block", "gpt"), strict=True))
# An option that is listed again is drawn more often.
CHOICES = {
    "level": LEVELS, "vocabulary": pieces.VOCABULARIES, "config": pieces.CONFIGS, "projections": pieces.PROJECTIONS,
    "repeat": pieces.REPEATS, "qk_norm": ("none", "none", *pieces.QK_NORMS), "span": pieces.SPANS,
    "frequencies": pieces.FREQUENCIES, "turn": pieces.TURNS, "scores": pieces.SCORES, "cap": ("none", *pieces.CAPS),
    "mask": pieces.MASKS, "window": ("none", *pieces.WINDOWS),
    "fill": ("float('-inf')", "-1e9", "torch.finfo(s.dtype).min"), "softmax": pieces.SOFTMAXES,
    "gate": ("none", "none", *pieces.GATES), "bias": ("True", "False"), "result": ("y", "y, w"), "norm": pieces.NORMS,
    "activation": pieces.ACTIVATIONS, "ratio": ("4", "2"), "feed_forward": pieces.FEED_FORWARDS,
    "experts": (*["none"] * 9, *pieces.EXPERTS), "router": pieces.ROUTERS, "placement": pieces.PLACEMENTS,
    "positions": (*["rotary"] * 4, *pieces.POSITIONS), "tied": (False, True),
    "embedding": ("", " * self.emb.embedding_dim**0.5"), "logits": ("{}", "15 * torch.tanh({} / 15)"),
}  # fmt: skip

RIGHT = {
    "scale": "math.sqrt(D)", "reach": "0", "axis": "-1", "training": "self.training", "values": "v",
    "split": "t.view(B, T, -1, D).transpose(1, 2)", "merge": ".transpose(1, 2)", "first": "x + ", "second": "h",
    "container": "nn.ModuleList", "final": "self.last(x)",
}  # fmt: skip
WRITTEN_OUT = pieces.SCORES.keys() - {"fused"}
IN_SERIES = ("pre", "post", "branch", "sandwich")
# id: the slot, its wrong text, and what the choices must be for that to be this fault.
FAULTS = {
    "scale-missing": ("scale", "1.0", {}),
    "scale-by-model-width": ("scale", "math.sqrt(C)", {}),
    "scale-by-head-count": ("scale", "math.sqrt(H)", {}),
    "scale-no-sqrt": ("scale", "D", {}),
    "scale-inverted": ("scale", "(1 / math.sqrt(D))", {}),
    "causal-leaks-next": ("reach", "1", {}),
    "mask-fill-near-zero": ("fill", "1e-9", {"mask": ("buffer", "upper", "compared")}),
    "softmax-wrong-axis": ("axis", "-2", {"scores": WRITTEN_OUT, "softmax": ("library", "by hand", "logs")}),
    "dropout-in-eval": ("training", "True", {}),
    "gradient-cut": ("values", "v.detach()", {}),
    "split-heads-no-transpose": ("split", "t.reshape(B, -1, T, D)", {}),
    "merge-heads-no-transpose": ("merge", "", {}),
    "ffn-activation-missing": ("activation", "", {"level": LEVELS[1:], "feed_forward": ("plain",)}),
    "residual-missing": ("first", "", {"level": LEVELS[1:], "placement": IN_SERIES}),
    "residual-stale-input": ("second", "x", {"level": LEVELS[1:], "placement": IN_SERIES}),
    "modules-in-plain-list": ("container", "list", {"level": LEVELS[2:]}),
    "final-norm-missing": ("final", "x", {"level": LEVELS[2:], "placement": ("pre", "parallel", "sandwich")}),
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
    if choices["scores"] == "fused":  # which has no place for these
        choices = choices | {"cap": "none", "softmax": "library", "result": "y"}
    *called, attention, block, model = pieces.VOCABULARIES[choices["vocabulary"]].split()
    unused = {"groups": not choices["projections"].startswith("grouped"), "window": choices["window"] != "setting"}
    sizes = {size: name for size, name in zip(pieces.SIZES, called, strict=True) if not unused.get(size)}
    takes, reads = pieces.CONFIGS[choices["config"]]
    names = list(sizes.values())
    few, every = takes.format(", ".join(names[:-2])), takes.format(", ".join(names))
    attention = "Causal" + attention
    parts = [TOP, _settings(choices["config"], sizes), _class(attention, few, "x", *_attention(choices))]
    if choices["level"] != "attention":
        maps = _token_maps(choices, few)
        parts += [pieces.NORMS[choices["norm"]][1], *maps.values()]
        parts += [_class(block, few, "x", *_block(choices, f"{attention}({few}), {list(maps)[-1]}({few})"))]
    if choices["level"] == "model":
        parts += [_class(model, every, "ids", *_model(choices, f"{block}({few})"))]
    slots = choices | RIGHT | {size: reads.format(name) for size, name in sizes.items()}
    slots |= {"norm": pieces.NORMS[choices["norm"]][0]} | dict(FAULTS[fault][:2] for fault in faults)
    return Template("\n\n".join(filter(None, parts))).substitute(slots)


def _settings(config, sizes):
    lines = "".join(f"{name}: int = {pieces.SIZES[size]}\n" for size, name in sizes.items())
    return {"dataclass": "@dataclass\nclass Config:\n" + indent(lines, "    "), "globals": lines}.get(config, "")


def _class(name, takes, argument, make, run):
    make, run = (indent("\n".join(filter(None, lines)), " " * 8) for lines in (make, run))
    return CLASS.format(name, takes, make, argument, run)


def _attention(choices):
    (layers, project), (store, hide) = pieces.PROJECTIONS[choices["projections"]], pieces.MASKS[choices["mask"]]
    norms, norm_whole, norm_heads = pieces.QK_NORMS[choices["qk_norm"]]
    (window, narrow), (gate, let_through) = pieces.WINDOWS[choices["window"]], pieces.GATES[choices["gate"]]
    turned, turn = _rotation(choices) if choices["positions"] == "rotary" else ("", "")
    sinks = "self.sinks = nn.Parameter(torch.zeros($heads))" * (choices["softmax"] == "sink")
    mix = pieces.SOFTMAXES[choices["softmax"]] + "\ny = F.dropout(w, 0.1, $training) @ $values"
    fused = "y = F.scaled_dot_product_attention(q, k, $values, s, 0.1 if $training else 0.0, scale=1 / $scale)"
    out = "self.proj = nn.Linear($width, $width, bias=$bias)"
    return ["self.h = $heads", layers, norms, turned, store, window, sinks, gate, out], [
        "B, T, C = x.shape\nH, D = self.h, C // self.h",
        project,
        norm_whole,
        "q, k, v = ($split for t in (q, k, v))",
        norm_heads,
        turn,
        pieces.REPEATS[choices["repeat"]] * (choices["projections"] in pieces.SHARED_KEYS),
        pieces.SCORES[choices["scores"]],
        pieces.CAPS[choices["cap"]],
        pieces.ALIBIS.get(choices["positions"]),
        hide,
        narrow,
        fused if choices["scores"] == "fused" else mix,
        "y = y$merge.reshape(B, T, C)",
        let_through,
        "y = self.proj(y)",
        "return $result",
    ]


def _rotation(choices):
    make, span = pieces.TURNED_APART if choices["projections"] == "latent" else ("", pieces.SPANS[choices["span"]])
    turned = pieces.TURNS[choices["turn"]]
    run = [
        span,
        "f = 1000.0 ** (-torch.arange(0, R, 2) / R)",
        pieces.FREQUENCIES[choices["frequencies"]],
        "a = torch.outer(torch.arange(T).to(f), f).to(x)",
        f"q, k = ({turned} for u in (q, k))"
        if span == "R = D"
        else f"q, k = (torch.cat([{turned}, rest], -1) for u, rest in (t.tensor_split([R], -1) for t in (q, k)))",
    ]
    return make, "\n".join(filter(None, run))


def _token_maps(choices, few):
    """By name. The last is the one that the block holds."""
    make, run = pieces.FEED_FORWARDS[choices["feed_forward"]]
    layers = "self.fc1, self.fc2 = nn.Linear($width, $ratio * $width), nn.Linear($ratio * $width, $width)"
    maps = {"MLP": _class("MLP", few, "x", [layers, make], [f"return {run}"])}
    if choices["experts"] != "none":
        more, mix = pieces.EXPERTS[choices["experts"]]
        experts = f"self.experts = nn.ModuleList(MLP({few}) for _ in range(3))"
        make = ["self.router = nn.Linear($width, 3, bias=False)", experts, more.format(f"MLP({few})")]
        run = ["flat = x.reshape(-1, x.shape[-1])", pieces.ROUTERS[choices["router"]], mix, "return out.view_as(x)"]
        maps["MoE"] = _class("MoE", few, "x", make, run)
    return maps


def _block(choices, parts):
    run = pieces.PLACEMENTS[choices["placement"]]
    for call in ("mix(x)", "mix(h)", "mix(self.n1(x))") if choices["result"] != "y" else ():
        run = run.replace(call, f"{call}[0]")
    norms = [f"self.{name} = $norm($width)" for name in ("n1", "n2", "n3", "n4") if name in run]
    return [f"self.mix, self.ff = {parts}", *norms], [run]


def _model(choices, block):
    store, added = pieces.POSITIONS[choices["positions"]]
    make = [
        "self.emb = nn.Embedding($vocab, $width)\nnn.init.normal_(self.emb.weight, std=0.02)",
        store,
        f"self.stack = $container({block} for _ in range($layers))",
        "self.last, self.to_logits = $norm($width), nn.Linear($width, $vocab, bias=False)",
        "self.to_logits.weight = self.emb.weight" * choices["tied"],
    ]
    loop = "for layer in self.stack:\n    x = layer(x)"
    logits = choices["logits"].format("self.to_logits($final)")
    return make, ["T = ids.size(1)", f"x = self.emb(ids)$embedding{added}", loop, f"return {logits}"]
