"""The debugger stops on the finding's line, with the input that the report shows."""

import io
from dataclasses import replace

import pytest

from headcheck.checking.debugging import debug
from headcheck.results import Place


@pytest.fixture
def session(monkeypatch, capsys):
    def session(examination, finding, *typed):
        monkeypatch.setattr("sys.stdin", io.StringIO("\n".join([*typed, "q", ""])))
        assert debug(examination, finding) is False
        return capsys.readouterr().out

    return session


def test_a_part_stops_with_the_numbers_that_were_reported(examined, session):
    examination, finding = examined(" / (c // self.heads) ** 0.5", "", until="class GPT")
    text = session(examination, finding, "p x[0].tolist()", "n", "p f'{scores[0, 0, 0, 0]:.6f}'")
    assert "a.py(17)forward()" in text and str(finding.inputs[0].rows) in text
    assert f"{finding.comparison.yours.rows[0][0]:.6f}" in text


def test_code_that_never_runs_to_its_end_is_shown_as_it_raised(examined, session):
    text = session(*examined("k.transpose(-2, -1)", "k"), "p tuple(k.shape)")
    assert "a.py(17)forward()" in text and "(3, 4, 5, 6)" in text


def test_a_line_of_the_constructor_is_reached_too(examined, session):
    examination, finding = examined("triu(1)", "triu(2)")
    text = session(examination, replace(finding, place=Place("a.py", 11)), "p 'width', width")
    assert "a.py(11)__init__()" in text and "('width', 1)" in text
