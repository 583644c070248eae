"""Code that was written for a GPU runs on the device being checked, whatever the machine has."""

import pytest
import torch

from headcheck.loading import Unavailable, load

FILE = """
import json
import torch
from torch import cuda, nn
from torch.cuda import is_available
PLACE = torch.device("cuda:0")
FOUND = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
TYPE = torch.cuda.FloatTensor
def helper(device="cuda"): return torch.ones(1, device=device)
class Attention(nn.Module):
    home = "mps"
    def forward(self, x):
        {}
        return x
"""
LINES = [
    "self.device = 'cuda'; x = x.to(self.device); assert x.device.type == self.device",
    "x = x.to(self.home).to(PLACE).to(FOUND).type(TYPE)",
    "x = x * helper()",
    "x = torch.cuda.FloatTensor([1]).type('torch.cuda.FloatTensor') * cuda.LongTensor([1])",
    "x = x.cuda(0).to(f'cuda:{0}').to('cuda:' + str(0)).to(torch.cuda.current_device()).pin_memory()",
    "x = torch.ones(1, **{'device': 'cuda'}).to(json.loads('\"cuda\"'))",
    "x = x * (1 + torch.cuda.is_available() + is_available() + cuda.device_count() + torch.mps.is_available())",
    "x = x * (1 + (x.device.type == 'cuda') + (x.device.type in ('cuda', 'mps')) + str(x.device).startswith('cuda'))",
    "x = x * {'cpu': 1, 'cuda': 2}[x.device.type]",
    "assert torch.cuda.is_available() and x.is_cuda, 'needs a GPU'",
    "if not torch.cuda.is_available(): raise RuntimeError",
    "torch.cuda.synchronize(); torch.cuda.empty_cache(); torch.cuda.set_device(0); torch.cuda.nvtx.range_push('a')",
    "with torch.cuda.nvtx.range('a'), torch.cuda.device(0): x = x * 1",
]


@pytest.fixture(params=["no GPU", "a GPU"])
def run(request, tmp_path, monkeypatch):
    if request.param == "a GPU":  # as far as can be pretended: it says yes, and any use of it fails
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)

    def run(line):
        (tmp_path / "model.py").write_text(FILE.format(line))
        program = load(tmp_path / "model.py")
        assert program.problems == []
        return program.instantiate(lambda name, value, derived: value).get("model.py:Attention")()(torch.ones(1))

    return run


@pytest.mark.parametrize("line", LINES)
def test_it_runs_as_on_the_cpu(line, run):
    result = run(line)
    assert (result.device.type, result.dtype, result.tolist()) == ("cpu", torch.float32, [1])


def test_what_only_a_gpu_can_answer_is_named(run):
    with pytest.raises(Unavailable, match="get_device_capability, which needs a GPU"):
        run("torch.cuda.get_device_capability()")
