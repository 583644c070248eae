"""`headcheck.check` in a real kernel, and in a script."""

import html
import os
import runpy

import pytest
import torch
from jupyter_client.manager import start_new_kernel

import headcheck

HEAD = """
import torch
from torch import nn
class Head(nn.Module):
    def __init__(self, width, head_size):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, head_size) for _ in range(3))
    def forward(self, x):
        q, k, v = self.query(x), self.key(x), self.value(x)
        scores = q @ k.mT / k.shape[-1] ** 0.5
        return scores.softmax(-1) @ v
"""
SOFTMAX = """
def softmax(x):
    e = (x - x.amax(-1, keepdim=True)).exp()
    return e / e.sum(-1, keepdim=True)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Run a cell in one kernel, and return what it shows by MIME type."""
    folder = str(tmp_path_factory.mktemp("kernel"))
    manager, client = start_new_kernel(cwd=folder, env={**os.environ, "IPYTHONDIR": folder})

    def run(cell):
        shown = {}

        def collect(message):
            shown.update(message["content"].get("data", {}))

        reply = client.execute_interactive(cell, output_hook=collect, timeout=180)["content"]
        return {**shown, "error": reply.get("evalue"), "count": reply["execution_count"]}

    assert run("import headcheck\n%config InteractiveShell.xmode = 'Minimal'\n" + HEAD + SOFTMAX)["error"] is None
    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_results_show_inline_and_leave_the_kernel_as_it_was(run):
    run(HEAD + "model = Head(4, 2)\ntorch.set_grad_enabled(False)\ntorch.set_default_dtype(torch.bfloat16)")
    state = "(model.key.weight.tolist(), model.training, torch.get_rng_state().tolist(), torch.is_grad_enabled())"
    run(f"before = {state}")
    shown = run("headcheck.check(model)")
    assert "PASSED" in shown["text/plain"]
    assert "Head" in html.unescape(shown["text/html"])
    assert run(f"before == {state}, torch.get_default_dtype()")["text/plain"] == "(True, torch.bfloat16)"


def test_everything_is_checked_and_the_latest_cell_is_blamed(run):
    run("class Head(nn.Module:")
    count = run(HEAD.replace("softmax(-1)", "softmax(-2)"))["count"]
    run("results = headcheck.check()\n(report,) = results.reports")
    shown = run("bool(results), sorted(c.name for c in report.components), report.findings[0].place.cell")
    assert shown["text/plain"] == f"(False, ['Head', 'softmax'], {count})"


def test_a_definition_without_text_is_refused(run):
    assert "top level" in run("exec('def hidden(): pass')\nheadcheck.check(hidden)")["error"]


def test_a_script_checks_its_own_file(write, capsys):
    file = write({"mine.py": HEAD + SOFTMAX + "import headcheck\nresults = headcheck.check(softmax)"})
    results = runpy.run_path(str(file))["results"]
    assert results.passed
    assert {check.component for check in results.reports[0].checks} == {"", "softmax"}
    assert "PASSED" in capsys.readouterr().out


@pytest.mark.parametrize("thing", ["model.py", torch.nn.ReLU()])
def test_things_that_the_learner_did_not_write_are_refused(thing):
    with pytest.raises(TypeError, match="that you wrote"):
        headcheck.check(thing)
