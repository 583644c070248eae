"""A function is called to get a model only if it does nothing but build one."""

import pytest

from headcheck.harness.building.factories import factory_product
from headcheck.harness.text.outline import Outline
from headcheck.loading import load

FILE = """
import copy, math, os, shutil
from functools import partial
from pathlib import Path
import torch
from torch import nn, save as keep

class GPT(nn.Module):
    def __init__(self, *parts): super().__init__()
    def forward(self, x): return x
    def start(self): nn.init.zeros_(self.weight)
    def update(self): torch.save(self, "last.pt")

class Trainer:
    def __init__(self, net): os.makedirs("runs")

def fit_and_save(net): finish(net)
def finish(net): torch.save(net.state_dict(), "best.pt")
def initialise(module): nn.init.normal_(module.weight, std=1 / math.sqrt(2))

def make(width, norm=nn.LayerNorm):
    net = GPT(width)
    {}
    return net
"""
BUILDS = [
    "pass",
    "net = net.to('cuda').eval()",
    "c = copy.deepcopy; net.more = nn.ModuleList([c(net) for _ in range(2)])",
    "layer = partial(nn.Linear, bias=False); net.head = layer(1, 2)",
    "for p in net.parameters(): nn.init.xavier_uniform_(p) if p.dim() > 1 else p.data.zero_()",
    "net.apply(initialise); net.start(); net.norm = norm(width)",
    "torch.manual_seed(0); print(f'{sum(p.numel() for p in net.parameters())} parameters')",
]
WORKS = [
    "fit_and_save(net)",
    "net.apply(finish)",
    "net.update()",
    "Trainer(net)",
    "keep(net, 'best.pt')",
    "store = torch.save; store(net, 'best.pt')",
    "Path('best.pt').unlink()",
    "shutil.rmtree('runs')",
    "open('log.txt', 'w')",
    "net(torch.ones(1))",
    "torch.optim.SGD(net.parameters())",
    "from elsewhere import fit; fit(net)",
]


@pytest.mark.parametrize("line", BUILDS + WORKS)
def test_only_a_function_that_only_builds_is_a_factory(line, tmp_path):
    (tmp_path / "model.py").write_text(FILE.format(line))
    outline = Outline(load(tmp_path / "model.py"))
    assert factory_product(outline, outline.named("make")) is (outline.named("GPT") if line in BUILDS else None)
