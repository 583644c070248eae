import copy
from dataclasses import replace

from headcheck.reports import changes, terminal
from headcheck.results import CheckResult, Report


def test_the_first_finding_is_in_full_and_the_rest_in_brief(report):
    text = terminal.render(report, rerun=lambda finding: ["headcheck", "check", "gpt.py"])
    assert (
        "error[causal-leaks-next]  gpt.py:5, in Attend\n"
        "    hide = ones.triu(2)\n"
        "  Each token also sees the next one.\n"
        "  Broken rule: The future is hidden.\n"
        "  Smallest input: 2 tokens, width 6, 2 heads. Yours 0.4127, PyTorch's 0.4503.\n"
        "  Confirmed: the formula with this slip reproduces your output.\n"
        "  Also explains 1 other check in Block.\n"
        "  More:  headcheck explain causal-leaks-next\n"
        "  Rerun: headcheck check gpt.py\n"
    ) in text
    assert "error[residual-missing]  gpt.ipynb, cell 4, line 2, in Block" in text
    assert "explain residual-missing" not in text
    assert "multi-head attention: causal" in text and "Dataset (no attention in it)" in text
    assert text.endswith("FAILED gpt.py: 1 of 4 checks passed (2 failed, 1 blocked, 1 note)")
    assert text.isascii()


def test_a_rule_is_said_once(report):
    report.findings[0] = replace(report.findings[0], message="This rule does not hold: The future is hidden")
    assert terminal.render(report).count("The future is hidden") == 1


def test_verbose_adds_what_was_left_out(report):
    brief, full = terminal.render(report), terminal.render(report, verbose=True)
    for extra in ("print(layer)", "train()", "explain residual-missing", "it has no cache"):
        assert extra in full and extra not in brief


def test_many_findings_still_fit_a_screen(report):
    report.findings *= 30
    text = terminal.render(report)
    assert len(text.splitlines()) < 40 and "and 83 more" in text


def test_an_unchecked_component_comes_with_its_reason_and_builder(clean):
    clean.components[0].problem, clean.components[0].builder = "It needs `zorp`.", "def build():\n    return Attend(1)"
    clean.checks[1].outcome = "unchecked"
    text = terminal.render(clean)
    assert "Attend: It needs `zorp`." in text and "      def build():\n          return Attend(1)" in text
    assert "UNCHECKED gpt.py" in text


def test_a_file_with_nothing_in_it_says_so():
    text = terminal.render(Report("empty.py", checks=[CheckResult("file.loads", "", "passed")]))
    assert "No part of a transformer was found" in text and "UNCHECKED" in text


def test_a_failure_without_a_finding_is_still_shown(clean):
    clean.checks[1] = replace(clean.checks[1], outcome="failed", reason="Row 2 differs.")
    assert "Row 2 differs." in terminal.render(clean)


def test_a_run_that_left_checks_out_is_not_called_passed(clean):
    clean.checks[1] = replace(clean.checks[1], outcome="unchecked", reason="not run")
    assert terminal.closing(clean) == "PARTIAL gpt.py: 4 of 5 checks passed (1 not run)"


def test_their_text_cannot_drive_the_terminal(report):
    nasty = "caf\xe9\x1b[2J\r\x9b\u202e\udce9"
    report.path = report.components[0].name = report.ignored[0].name = report.not_run[0].name = nasty
    for field in ("message", "code", "component", "snippet", "evidence", "fault"):
        setattr(report.findings[0], field, nasty)
    text = terminal.render(report, verbose=True, rerun=lambda finding: [nasty])
    assert text.replace("\n", "").isprintable() and "caf\xe9" in text


def test_changes_name_what_was_fixed_and_what_broke(report, clean):
    assert "Fixed: causal-leaks-next in Attend" in changes.between(report, clean)
    assert "Broke: causal-leaks-next in Attend" in changes.between(clean, report)
    assert changes.between(report, copy.deepcopy(report)) == []


def test_a_fault_hidden_by_a_syntax_error_is_not_fixed(report):
    unreadable = Report("gpt.py", checks=[CheckResult("file.loads", "", "failed")])
    assert not any(line.startswith("Fixed") for line in changes.between(report, unreadable))
