"""However a script ends, the report says so and where, and one that took no step never passes."""

import json
from pathlib import Path

import pytest

from headcheck.loop.watching import pace, shortcut
from headcheck.reports import terminal

BEFORE_LOOP = "for step in range(100_000):"


def before_the_loop(line):
    return BEFORE_LOOP, f"{line}\n{BEFORE_LOOP}"


def shown(report):
    return " ".join(terminal.render(report).split())


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("model(data[None, :99])", "failed", "error[crash] train.py:44, in the loop x = self.tokens"),
        ("def broken(:", "failed", "Python cannot read this line"),
        ("import os; os._exit(7)", "failed", "error[crash] train.py:68 Python stopped dead, with exit status 7"),
        ("name = input('Your name? ')", "unchecked", "waits here for the keyboard"),
        ("import a_package_nobody_has", "unchecked", "Install what it imports"),
        ("open('corpus.txt')", "unchecked", "with its data in place. It had reached train.py:68"),
        (
            "import argparse as a; p = a.ArgumentParser(); p.add_argument('n'); p.parse_args()",
            "unchecked",
            "required: n",
        ),
        ("evaluate(); raise SystemExit", "unchecked", "ended without taking a step"),
        ("torch.multiprocessing.spawn(print)", "unchecked", "Call the function that trains directly"),
        ("while True: pass", "unchecked", "2 seconds without a step"),
        ("import time; time.sleep(999)", "unchecked", "It had reached train.py:68"),
    ],
)
def test_a_script_that_never_trains_is_told_why(line, status, words, script, watch):
    report = watch(script(before_the_loop(line)), seconds=2 if "True" in line or "sleep" in line else 60)
    assert report.status == status and words in shown(report), shown(report)
    assert "Traceback" not in shown(report)


def test_a_crash_after_some_steps_fails(script, watch):
    report = watch(script(("    x, y = get_batch()", "    x, y = get_batch()\n    1 / (3 - step)")))
    assert report.status == "failed" and report.training.steps == 3
    assert [(finding.fault, finding.code) for finding in report.findings] == [("crash", "1 / (3 - step)")]


def test_a_question_after_training_is_only_noted(script, watch):
    report = watch(script(("100_000", "3"), ("    optimizer.step()\n", "    optimizer.step()\ninput('Prompt: ')\n")))
    assert report.status == "passed" and "keyboard" in report.findings[0].message


def test_a_script_that_catches_everything_is_still_stopped(script, watch):
    catching = """\
    while True:
        try:
            loss.backward()
            break
        except:
            pass"""
    report = watch(script(("    loss.backward()", catching)), steps=3)
    assert report.status == "passed" and report.training.steps == 3


def test_a_long_evaluation_is_cut_short_and_still_judged(script, watch, monkeypatch):
    monkeypatch.setattr(shortcut, "LONG", 0)
    slow = (
        "        logits = self.head",
        "        CALLS.append(0)\n        assert len(CALLS) < 50\n        logits = self.head",
    )
    edits = [("range(2)", "range(500)"), slow, ("torch.manual_seed(0)", "CALLS = []"), ("    model.eval()\n", "")]
    report = watch(script(*edits), steps=3)
    assert [finding.fault for finding in report.findings] == ["evaluated-in-training-mode"]
    assert report.training.steps == 3


def test_what_never_came_is_said(script, watch):
    report = watch(script(("rows[:32], 8", "rows * 9999, 8"), source="pairs"), steps=4)
    assert report.status == "passed"
    assert "Not seen A step of the scheduler" in shown(report) and "An evaluation, so" in shown(report)


def test_it_goes_on_until_a_step_has_followed_an_evaluation(script, watch, monkeypatch):
    monkeypatch.setattr(pace, "HOPE", 999)
    report = watch(script(("step % 4 == 0", "step % 25 == 24"), ("    model.train()\n", "")))
    assert [finding.fault for finding in report.findings] == ["trained-in-eval-mode"]
    assert report.training.steps == 26


def test_files_are_read_and_never_changed(script, watch, tmp_path):
    Path("corpus é.txt").write_text("abcdefg hijk " * 99)
    Path("best.pt").write_text("a week of training")
    Path("helpers.py").write_text("SEED = 0\n")
    saves = "torch.save(model.state_dict(), 'best.pt'); model.load_state_dict(torch.load('best.pt'))"
    name = script(
        (
            "alphabet = ",
            "import os, sys, helpers\ntext = open(sys.argv[1]).read()\nos.remove(sys.argv[1])\nalphabet = ",
        ),
        before_the_loop(f"os.makedirs('out'); open('out/log.txt', 'w').write('x'); {saves}"),
    )
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    report = watch(name, "corpus é.txt", steps=3)
    assert report.status == "passed" and report.training.classes == 12
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert "write best.pt" in shown(report)


def test_the_work_of_a_pool_is_diverted_too(script, watch):
    pools = """
import concurrent.futures, multiprocessing
def save(name): return open(name, "w").write("x")
with multiprocessing.Pool(2) as one, multiprocessing.get_context("spawn").Pool(processes=1) as other:
    assert one.map(save, "ab") + other.map(save, "c") == [1, 1, 1]
with concurrent.futures.ProcessPoolExecutor(2) as third:
    assert third.submit(save, "d").result() == 1
"""
    assert watch(script(before_the_loop(pools)), steps=2).status == "passed"
    assert [path.name for path in Path().iterdir()] == ["train.py"]


def test_trackers_are_off_whether_installed_or_not(script, watch):
    Path("wandb.py").write_text("raise RuntimeError('the real tracker was imported')\n")
    tracking = """
import mlflow.pytorch, wandb
from torch.utils.tensorboard import SummaryWriter
run = wandb.init(project="p", config={"decay": 0.5})
assert wandb.config.decay == run.config["decay"] == 0.5
with mlflow.start_run(), SummaryWriter(f"runs/{run.name}") as writer:
    writer.add_scalar("loss", 1.0)
    run.summary["loss"] = 1.0
"""
    report = watch(script(before_the_loop(tracking)), steps=3)
    assert report.status == "passed" and report.findings == []


def test_a_notebook_runs_where_it_is_and_is_placed_by_cell(script, watch):
    text = Path(script(("    optimizer.zero_grad()\n", ""), (" / k.shape[-1] ** 0.5", ""))).read_text()
    start, _, loop = text.partition(BEFORE_LOOP)
    cells = [
        "%matplotlib inline\nif True:\n    !rm data.txt\ndisplay(open('data.txt').read())",
        start,
        BEFORE_LOOP + loop,
    ]
    Path("my work").mkdir()
    Path("my work/data.txt").write_text("x")
    notebook = [{"cell_type": "code", "source": cell, "metadata": {}, "outputs": []} for cell in cells]
    Path("my work/n.ipynb").write_text(
        json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": notebook})
    )
    findings = watch("my work/n.ipynb", steps=3, checks_model=True).findings
    assert [(finding.fault, str(finding.place)) for finding in findings] == [
        ("gradients-not-zeroed", "n.ipynb, cell 3, line 9"),
        ("scale-missing", "n.ipynb, cell 2, line 28"),
    ]


def test_a_file_as_windows_saves_it(script, watch):
    path = Path(script(("    optimizer.zero_grad()\n", "")))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert [finding.code for finding in watch(str(path), steps=3).findings] == ["loss.backward()"]


def test_a_first_model_without_attention_is_passed_over(script, watch):
    bigram = """
bigram = nn.Embedding(len(alphabet), len(alphabet))
descent = torch.optim.SGD(bigram.parameters(), 0.1)
while True:
    x, y = get_batch()
    descent.zero_grad()
    F.cross_entropy(bigram(x).mT, y).backward()
    descent.step()
class Attention("""
    report = watch(script(("class Attention(", bigram), ("    optimizer.zero_grad()\n", "")), steps=3)
    assert [(finding.fault, finding.code) for finding in report.findings] == [
        ("gradients-not-zeroed", "loss.backward()")
    ]


def test_a_script_that_is_written_to_be_run_as_a_module(script, watch):
    Path("project/training").mkdir(parents=True)
    Path("project/sizes.py").write_text("WIDTH = 8\n")
    imports = "from project import sizes\nfrom ..sizes import WIDTH\nassert __doc__.startswith('A tiny')\nalphabet = "
    assert watch(script(("alphabet = ", imports), name="project/training/train.py"), steps=2).status == "passed"


def test_parts_that_the_script_calls_itself_are_named_as_parts_of_their_model(script, watch):
    calls = "model.head(model.body(model.tokens(source), model.tokens(given)))"
    report = watch(script(("model(source, given)", calls), source="pairs"), steps=2)
    assert [report.training.layers[end].name for end in (0, -1)] == ["tokens", "head"]
