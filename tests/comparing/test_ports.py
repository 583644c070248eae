"""Five ports in five styles match the `transformers` models, and each planted difference is told first, at its line."""

import json
import os
import sys
from functools import cache
from pathlib import Path

import pytest

from headcheck.comparing import compare_paths
from headcheck.comparing.library import Library

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

pytest.importorskip("transformers")

HERE = Path(__file__).parent
PORTS = tomllib.loads((HERE / "ports.toml").read_text(encoding="utf-8"))
PLANTED = [
    pytest.param(name, *edit, id=f"{name}-{number}")
    for name in PORTS
    for number, edit in enumerate(PORTS[name]["planted"])
][:: 1 if os.environ.get("HEADCHECK_ALL_PLANTED") else 4]  # each takes a second


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    @cache
    def original(name):
        folder = tmp_path_factory.mktemp(name)
        (folder / "config.json").write_text(json.dumps(PORTS[name]["config"], indent=1))
        return Library(str(folder))

    return original


@pytest.mark.parametrize("name", PORTS)
def test_a_port_matches(name, port, original):
    report = compare_paths(port(name), original(name))
    assert report.status == "passed", report.checks
    assert {finding.severity for finding in report.findings} <= {"note"}
    assert len(report.parity.stages) >= 11 and max(stage.so_far for stage in report.parity.stages) < 3e-5
    assert ("cache" in report.parity.inputs, "padding" in report.parity.inputs) == (name == "llama", name == "mixtral")


@pytest.mark.parametrize(("name", "old", "new", "words"), PLANTED)
def test_a_difference_is_told_first(name, old, new, words, port, original):
    line = (HERE / "ports" / f"{name}.txt").read_text(encoding="utf-8").partition(old)[0].count("\n") + 1
    report = compare_paths(port(name, old, new), original(name))
    errors = [finding for finding in report.findings if finding.severity == "error"]
    assert report.status == "failed"
    assert words in report.findings[0].message
    assert [error for error in errors if abs(error.place.line - line) > 2] == []


def test_stacked_differences_are_told_in_the_order_of_the_data(port, original):
    path = Path(port("llama", "500000.0", "10000.0"))
    path.write_text(path.read_text().replace("F.silu", "F.relu").replace("self.norm(h)", "h"))
    errors = [
        finding for finding in compare_paths(str(path), original("llama")).findings if finding.severity == "error"
    ]
    assert [error.stage.partition(" (")[0] for error in errors] == [
        "block 1, attention",
        "block 1, feed-forward",
        "final norm",
    ]
    assert errors[0].trusted.startswith("config.json:") and "500000" in errors[0].trusted_code
