"""A live model is checked as it is, and is left as it was."""

import runpy
from pathlib import Path

import pytest
import torch

import headcheck
from headcheck.checking import Options, examine_live
from headcheck.suite.strategies import EXAMPLES

SOURCE = Path(__file__).parents[1] / "harness/sources/gpt.py"
FEW = Options(cases=EXAMPLES, seconds=300)


@pytest.fixture
def model():
    return runpy.run_path(str(SOURCE))["GPT"](vocab_size=30, context=16, width=12, heads=2, layers=1)


def test_it_passes_prints_its_report_and_changes_nothing(model, capsys):
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    assert [report.status for report in headcheck.check(model).reports] == ["passed"]
    assert "checks passed" in capsys.readouterr().out
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training and all(weight.grad is None for weight in model.parameters())


def test_a_hook_is_part_of_the_model(model):
    model.tokens.register_forward_hook(lambda _, __, x: x + 0.1 * x.roll(-1, 1))
    report = examine_live(model, FEW)
    assert report.status == "failed"
    assert "gpt.future_tokens_do_not_leak" in [check.id for check in report.checks if check.outcome == "failed"]


def test_a_finding_points_into_the_library_that_holds_the_code():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    assert examine_live(model, FEW).status == "passed"
    model.model.layers[0].self_attn.scaling = 1.0
    (error,) = (finding for finding in examine_live(model, FEW).findings if finding.severity == "error")
    assert error.fault == "scale-missing" and error.place.file.endswith("modeling_llama.py") and "scaling" in error.code
