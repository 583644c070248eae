from dataclasses import replace

import pytest

from headcheck.reports import html, serial, terminal
from headcheck.results import Component, Finding, Gap, Place

NARROW = terminal.Style(width=79)


@pytest.fixture
def gappy(report):
    gaps = [
        Gap("definition", "Attend.forward", Place("gpt.py", 4), 5, "no check ran it"),
        Gap("branch", "Attend.other", Place("gpt.py", 6), 6, "`a < b` was never true"),
    ]
    return replace(report, not_checked=gaps)


def test_one_line_ends_the_report_and_verbose_lists_all(gappy):
    assert terminal.body(gappy).endswith("\n\nNot checked: Attend.forward and 1 branch (see -v).")
    assert terminal.body(gappy, verbose=True).endswith(
        "Not checked:\n  gpt.py:4-5  Attend.forward: no check ran it\n  gpt.py:6  Attend.other: `a < b` was never true"
    )


def test_nothing_is_claimed_where_nothing_was_measured(clean):
    assert "Not checked" not in terminal.render(clean) + html.page([clean])
    assert "Not checked: nothing" in terminal.render(replace(clean, not_checked=[]))
    assert "Not checked: all of it" in terminal.render(replace(clean, components=[], not_checked=[]))


def test_code_that_ran_and_could_not_be_judged_counts(clean):
    clean.checks[1] = replace(clean.checks[1], outcome="unchecked", reason="It has a step of its own.")
    assert "Not checked: some of Attend." in terminal.render(replace(clean, not_checked=[]))


def test_the_json_holds_them(gappy):
    assert serial.to_data(gappy)["not_checked"][0].items() >= {"file": "gpt.py", "line": 4, "last_line": 5}.items()
    assert serial.loads(serial.dumps([gappy])) == [gappy]


def test_the_page_shades_them(gappy):
    page = html.page([gappy])
    assert page.count('class="line gap definition"') == 2 and page.count('class="line gap branch"') == 1
    assert "`a &lt; b` was never true" in page


@pytest.mark.parametrize("fault", ["fully-masked-row-nan", "mask-fill-half-overflow"])
def test_a_routine_note_shows_only_when_verbose(clean, fault):
    clean.findings = [Finding(fault, "note", "Attend", None, "Mind this.")]
    assert "note" not in terminal.render(clean)
    assert fault in terminal.render(clean, verbose=True) and fault in serial.dumps([clean])


@pytest.mark.parametrize("verbose", [False, True])
def test_it_fits_80_columns(gappy, verbose):
    name, place = "MultiHeadedSelfAttention", Place("implementations/my_transformer.ipynb", 12, 14)
    gappy.path = place.file
    gappy.components.append(Component(name, "gpt", place, "pre-norm, RMSNorm, SwiGLU, causal, rotary positions, tied"))
    gappy.findings[:2] = [replace(finding, component=name, place=place) for finding in gappy.findings[:2]]
    gappy.not_checked += [Gap("definition", f"{name}.step{n}", place, 20, "no check ran it") for n in range(9)]
    text = terminal.render(gappy, verbose=verbose, style=NARROW)
    assert [line for line in text.splitlines() if len(line) > 79] == [] and str(place) in text
    assert "\n" + " " * 39 + "rotary positions, tied\n" in text
