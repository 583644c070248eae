"""Each style is accepted as it is, and a slip in it is still caught."""

import sys
from pathlib import Path

import pytest

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

STYLES = tomllib.loads(Path(__file__).with_name("styles.toml").read_text(encoding="utf-8"))
LEAK = {"slip": ["triu(1)", "triu(2)"], "fault": "causal-leaks-next"}


def changes_of(name):
    return {key: value for key, value in STYLES[name].items() if key not in ("kind", "slip", "fault", "at")}


@pytest.mark.parametrize("name", STYLES)
def test_a_style_passes(name, check):
    report = check(**changes_of(name))
    assert [result for result in report.checks if result.outcome not in ("passed", "skipped")] == []
    assert report.status == "passed"
    assert report.components[-1].kind == STYLES[name].get("kind", "gpt")


@pytest.mark.parametrize("name", STYLES)
def test_a_slip_in_a_style_is_named(name, check):
    changes, style = changes_of(name), STYLES[name] if "slip" in STYLES[name] else LEAK
    changes["edits"] = [*changes.get("edits", []), style["slip"]]
    report = check(**changes)
    assert report.status == "failed"
    found = report.findings[0]
    assert found.fault == style["fault"], found.code
    assert (style.get("at") or style["slip"][1]) in found.code


def test_a_layer_that_is_told_to_take_the_batch_first_is_believed(check):
    changes = changes_of("a classifier that is sequence first throughout, with a batch norm in its head")
    report = check(**changes, edits=[["heads, 2 * width)", "heads, 2 * width, batch_first=True)"]])
    told = {finding.fault: finding.code for finding in report.findings if finding.severity == "error"}
    assert told.keys() == {"position-on-batch-axis", "samples-mixed"}
    assert "arange(len(x))" in told["position-on-batch-axis"] and "mean(0)" in told["samples-mixed"]
