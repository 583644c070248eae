"""`headcheck run` from the command line: the model's check, the figures, the files, and the hint from `check`."""

import json
import math
from pathlib import Path

import pytest

from headcheck import cli
from headcheck.loop import hints
from headcheck.reports import serial
from headcheck.results import Component, Place, Report


def test_the_loop_and_the_model_are_reported_together(script, capsys):
    name = script((" / k.shape[-1] ** 0.5", ""), ("    optimizer.zero_grad()\n", ""))
    assert cli.main(["run", name, "--steps", "3", "--json", "r.json", "--html", "r.html"]) == 1
    [entry] = json.loads(Path("r.json").read_text())["implementations"]
    assert (entry["path"], entry["status"]) == (name, "failed")
    assert [(f["fault"], f["line"]) for f in entry["findings"]] == [("gradients-not-zeroed", 76), ("scale-missing", 28)]
    assert {"loop", "gpt"} <= {component["kind"] for component in entry["components"]}
    assert "First loss" in capsys.readouterr().out
    page = Path("r.html").read_text(encoding="utf-8")
    assert "Update-to-weight ratio" in page and page.count("<i style=") == 2 * len(entry["training"]["layers"]) > 0


def test_a_slip_that_shows_in_both_is_reported_once(script, watch):
    report = watch(script(("targets.flatten()", "targets.T.flatten()")), steps=2, checks_model=True)
    assert [finding.fault for finding in report.findings] == ["loss-misaligned"]


def test_a_sound_script_passes_in_a_new_interpreter(script, monkeypatch):
    """One of its layers is reached through a closure, which a plain copy of the model would not follow."""
    monkeypatch.setenv("HEADCHECK_START", "spawn")
    closure = "        mlp = self.mlp\n        self.feed = lambda x: mlp(x)\n        self.dropout, self.norm,"
    name = script(("        self.dropout, self.norm,", closure), ("self.mlp(self.norm2", "self.feed(self.norm2"))
    assert cli.main(["run", name, "--steps", "2"]) == 0


def test_the_figures_are_those_that_the_script_could_work_out_itself(script):
    measuring = """\
    head = torch.cat([p.detach().flatten() for p in model.head.parameters()])
    gradient = torch.cat([p.grad.flatten() for p in model.head.parameters()]).norm()
    raise ValueError(f"{loss} {gradient} {lr * gradient / head.norm()} {optimizer.step()}")
"""
    name = script(("AdamW", "SGD"), ("loss.backward()", "(loss * 7).backward()"), ("    optimizer.step()\n", measuring))
    cli.main(["run", name, "--loop-only", "--json", "r.json"])
    [report] = serial.loads(Path("r.json").read_text())
    loss, gradient, ratio = map(float, report.findings[0].message.split()[4:7])
    head = report.training.layers[-1]
    assert head.name == "head" and report.training.first_loss == pytest.approx(loss)
    assert (head.gradient_norm, head.update_ratio) == pytest.approx((gradient, ratio), rel=1e-2)
    assert abs(loss - math.log(report.training.classes)) < 1


def test_warnings_fail_only_when_strict_and_arguments_reach_the_script(script):
    arguments = "import sys\nassert sys.argv[1:] == ['--steps', '9', '--', 'a b']\nmodel = "
    words = ["run", script(("    model.train()\n", ""), ("model = ", arguments)), "--steps", "2", "--loop-only"]
    assert cli.main([*words, "--", "--steps", "9", "--", "a b"]) == 0
    assert cli.main([*words, "--strict", "--", "--steps", "9", "--", "a b"]) == 1


def test_wrong_usage_names_the_next_step(script, capsys):
    assert cli.main(["run", "."]) == 2 and cli.main(["run", "absent.py"]) == 2
    with pytest.raises(SystemExit):
        cli.main(["run", script(), "--batch=3"])
    said = capsys.readouterr().err
    assert "Name the script in it" in said and "no file or folder absent.py" in said and "go after `--`" in said


def test_check_points_here_for_a_loop_or_a_model_that_it_cannot_build(script, heads, capsys):
    Path("head.py").write_text(heads["right"])
    Path("both.py").write_text(heads["right"] + "\nfor _ in range(9):\n    loss.backward()\n    optimizer.step()\n")
    cli.main(["check", "both.py"])
    assert "headcheck run both.py" in capsys.readouterr().out
    assert hints.suggestion(Report("head.py")) == ""
    unbuilt = Component("GPT", "gpt", Place("head.py", 1), problem="no", builder="def build(): ...")
    assert "headcheck run train.py" in hints.suggestion(Report("head.py", [unbuilt]))
