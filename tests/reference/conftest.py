import importlib
import importlib.util
import pkgutil
import sys
from types import SimpleNamespace

import pytest
import torch

from headcheck.folders import REFERENCE

PACKAGE = "reference_under_test"


@pytest.fixture(scope="session")
def ref():
    """Every class and function of reference/, by name, imported in the ordinary way."""
    spec = importlib.util.spec_from_file_location(PACKAGE, REFERENCE / "__init__.py")
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    names = {}
    for found in pkgutil.walk_packages([str(REFERENCE)], PACKAGE + "."):
        module = importlib.import_module(found.name)
        names |= {name: value for name, value in vars(module).items() if getattr(value, "__module__", "") == found.name}
    return SimpleNamespace(**names)


@pytest.fixture(autouse=True)
def seeded_float64():
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield
    torch.set_default_dtype(before)


@pytest.fixture
def randomised():
    """Small initial weights and identity norms would hide mistakes."""

    def randomise(module):
        for parameter in module.parameters():
            torch.nn.init.normal_(parameter, std=0.5)
        return module.eval()

    return randomise


@pytest.fixture
def same():
    def compare(actual, expected, tolerance=1e-9):
        torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)

    return compare


@pytest.fixture
def stock(ref):
    """Makes PyTorch's own layer from one of ours, with the same weights."""

    def attention(ours):
        layer = torch.nn.MultiheadAttention(ours.out.in_features, ours.heads, batch_first=True)
        layer.in_proj_weight.data = torch.cat([ours.query.weight, ours.key.weight, ours.value.weight])
        layer.in_proj_bias.data = torch.cat([ours.query.bias, ours.key.bias, ours.value.bias])
        layer.out_proj.load_state_dict(ours.out.state_dict())
        return layer

    def block(ours, kind, **attentions):
        up, down = ours.feed_forward.up, ours.feed_forward.down
        layer = kind(up.in_features, 1, dropout=0.0, activation=torch.nn.GELU("tanh"), batch_first=True)
        layer.norm_first = getattr(ours, "pre_norm", False)
        layer.linear1, layer.linear2 = up, down
        for name, part in attentions.items():
            setattr(layer, name, attention(part))
        for name, part in ours.named_children():
            if isinstance(part, ref.LayerNorm):
                getattr(layer, name).load_state_dict({"weight": part.gain, "bias": part.bias})
        return layer  # left in training mode, which keeps it off the fast path

    def convert(ours):
        if isinstance(ours, ref.Block):
            return block(ours, torch.nn.TransformerEncoderLayer, self_attn=ours.attention)
        if isinstance(ours, ref.DecoderBlock):
            kind = torch.nn.TransformerDecoderLayer
            return block(ours, kind, self_attn=ours.self_attention, multihead_attn=ours.cross_attention)
        return attention(ours)

    return convert
