import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headcheck.reports import serial


def test_json_follows_the_contract(report):
    document = json.loads(serial.dumps([report]))
    [entry] = document["implementations"]
    assert (document["schema"], entry["status"], entry["passed"], entry["total"]) == (1, "failed", 1, 4)
    assert {"name": "Block", "kind": "block", "line": 1, "cell": 4}.items() <= entry["components"][1].items()
    assert {"fault": "causal-leaks-next", "file": "gpt.py", "line": 5}.items() <= entry["findings"][0].items()
    assert {"fault": None, "file": None, "line": None}.items() <= entry["findings"][2].items()


def test_round_trip_loses_nothing(report):
    report.path = "caf\xe9 \udce9\n\u2028.py"
    assert serial.loads(serial.dumps([report, report])) == [report, report]


def test_a_claimed_status_is_not_believed(report):
    assert serial.from_data({**serial.to_data(report), "status": "passed", "passed": 99}).status == "failed"


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("checks", "outcome", "great"),
        ("findings", "line", "5"),
        ("findings", "explains", [[1]]),
        ("checks", "id", None),
    ],
)
def test_a_wrong_field_is_refused(report, name, field, value):
    data = serial.to_data(report)
    data[name][0][field] = value
    with pytest.raises(ValueError, match=name):
        serial.from_data(data)


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"schema": 2}', '{"schema": 1}', "[" * 10**5, b"\xff"], ids=range(7))
def test_other_text_is_refused(text):
    with pytest.raises(ValueError):
        serial.loads(text)


KEYS = st.sampled_from(["path", "checks", "findings", "components", "sources", "file", "line", "place"])
VALUES = st.recursive(
    st.none() | st.integers() | st.just("a"), lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=8
)


@settings(deadline=None, database=None)
@given(st.dictionaries(KEYS, VALUES))
def test_any_data_is_either_a_report_or_a_value_error(data):
    try:
        report = serial.from_data(data)
    except ValueError:
        return
    assert serial.from_data(serial.to_data(report)) == report
