"""Code that works as its own file uses it is not blamed for a size or a call of ours."""

import pytest

HEADS = "        self.heads = heads\n"
SCORES = "        scores = q @ k.mT"
WAYS = {
    "weights left empty for a checkpoint": [
        (HEADS, HEADS + "        self.shift = nn.Parameter(torch.empty(width))\n"),
        (".flatten(2))", ".flatten(2)) + self.shift"),
    ],
    "a gate that reads the first channels": [
        ("        self.places =", "        self.smear = nn.Linear(12, 1)\n        self.places ="),
        (
            "        return self.head(",
            "        x = torch.cat([x[:, :1], x[:, 1:] + self.smear(x[:, 1:, :12]).sigmoid() * x[:, :-1]], dim=1)\n"
            "        return self.head(",
        ),
    ],
    "a length for normed queries and keys": [
        (SCORES, f"        q, k = (1.2 * F.rms_norm(part, part.shape[-1:]) for part in (q, k))\n{SCORES}"),
    ],
    "a cache in the module, filled one token at a time": [
        (HEADS, HEADS + "        self.register_buffer('cache', torch.zeros(2, 8, heads, 70, width // heads))\n"),
        ("(self, x):\n        q,", "(self, x, start_pos=0):\n        q,"),
        (
            SCORES,
            "        self.cache[:, : len(x), :, start_pos : start_pos + x.shape[1]] = torch.stack([k, v])\n"
            f"        k, v = self.cache[:, : len(x), :, : start_pos + x.shape[1]]\n{SCORES}",
        ),
        ("torch.ones(scores.shape[-2:],", "torch.ones(x.shape[1], x.shape[1],"),
    ],
}


@pytest.mark.parametrize("name", WAYS)
def test_it_is_not_blamed(name, check):
    report = check(edits=WAYS[name], keep=["Attention"] if "cache" in name else None)
    assert [finding for finding in report.findings if finding.severity == "error"] == []
    assert report.passed > 20


def test_weights_that_are_left_empty_still_get_a_warning(check):
    report = check(edits=WAYS["weights left empty for a checkpoint"], keep=["Attention"])
    assert "weights-not-initialised" in [finding.fault for finding in report.findings]


def test_no_builder_is_offered_for_a_missing_package(check):
    report = check(edits=[(SCORES, f"        import no_such_package\n{SCORES}")], keep=["Attention"])
    assert "no_such_package" in report.components[0].problem and not report.components[0].builder


TABLE = """
import numpy as np


def positional_encoding(positions, d):
    angles = np.arange(positions)[:, None] / 10000 ** (np.arange(0, d, 2) / d)
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(-1, d)
"""


@pytest.mark.parametrize(("wave", "is_right"), [("np.cos", True), ("np.sin", False)])
def test_positions_may_be_a_count(wave, is_right, check):
    report = check(keep=[], more=TABLE.replace("np.cos", wave))
    faults = [finding.fault for finding in report.findings if finding.severity == "error"]
    assert (not faults) == is_right and "crash" not in faults and report.passed > 1
