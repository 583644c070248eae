"""The commands. The real weights are those of small models that are saved here, so nothing is downloaded."""

import json
import shutil
import sys

import pytest
import torch

from headcheck.reports import serial

transformers = pytest.importorskip("transformers")

SIZES = {"hidden_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 3}


def saved(model, folder):
    torch.manual_seed(0)
    for weight in model.parameters():  # a fresh model's biases are 0 and its gains 1, which would hide their loss
        weight.data += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model.eval()


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    config = transformers.GPT2Config(vocab_size=101, n_positions=40, n_embd=16, n_head=2, n_layer=1)
    saved(transformers.GPT2LMHeadModel(config), folder := tmp_path_factory.mktemp("gpt2"))
    return folder


def test_real_weights_match_and_the_written_map_works_alone(command, port, imported, tmp_path):
    config = transformers.LlamaConfig(**SIZES, intermediate_size=40, vocab_size=70, rms_norm_eps=1e-5, rope_theta=5e5)
    theirs = saved(transformers.LlamaForCausalLM(config), tmp_path / "saved")
    status, said = command("compare", port("llama"), tmp_path / "saved", "--weights", "--map", tmp_path / "map.py")
    assert status == 0 and "the logits differ by up to" in said
    yours, others = said.partition("yours: ")[2].partition(" It has no")[0].split(" theirs: ")
    assert yours == others and len(yours.split()) == 24

    text, module = (tmp_path / "map.py").read_text(), imported("llama")
    exec(text, written := {})
    mine = written["load_weights"](module.Transformer(module.ModelArgs(32, 3, 4, 2, 40, 70)), theirs.state_dict())
    tokens = torch.randint(70, (2, 9))
    assert torch.allclose(mine(tokens), theirs(tokens).logits, atol=1e-4)
    assert "import headcheck" not in text and "for i in range(3):" in text


def test_two_files_with_the_json_and_the_page(command, port, tmp_path):
    mine, theirs = port("qwen3", "self.q_norm(q)", "q", "mi né &.py"), port("qwen3", '"head_dim": 128', '"head_dim": 8')
    status, said = command("compare", mine, theirs, "--json", tmp_path / "r.json", "--html", tmp_path / "r.html")
    assert status == 1 and "They norm the queries" in said and "Theirs: mine.py:37" in said
    (entry,) = json.loads((tmp_path / "r.json").read_text("utf-8"))["implementations"]
    assert (entry["path"], entry["status"], entry["findings"][0]["line"]) == (mine, "failed", 37)
    stages = serial.loads((tmp_path / "r.json").read_text("utf-8"))[0].parity.stages
    assert [stage.name for stage in stages if stage.differs] == ["block 1, attention", "block 2, attention"]
    assert stages[-1].alone < 1e-9 < 1e-3 < stages[-1].so_far
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "Error by depth" in page and "block 2, attention: differs" in page and "mi né &amp;.py" in page


def test_gpt2_is_one_use_of_it(command, gpt2, port, tmp_path):
    status, said = command("gpt2", "--model", gpt2, "--plot", tmp_path / "gap.svg", "--tokens", 3)
    assert status == 0 and "MATCH" in said and "`generate`" not in said
    assert "<svg" in (tmp_path / "gap.svg").read_text(encoding="utf-8")
    status, said = command("gpt2", port("gpt2", 'approximate="tanh"', ""), "--model", gpt2, "--tokens", 1)
    assert status == 1 and "exact GELU" in said and "the logits differ by up to" in said


def test_weights_that_will_not_do(command, gpt2, port, configured):
    def refusal(folder, *words):
        status, said = command("compare", port("gpt2"), folder, "--weights", *words)
        assert status == 2
        return said

    small = json.loads((gpt2 / "config.json").read_text())
    assert "do not fit a context of 40" in refusal(gpt2, "--tokens", 40)
    folder = configured(**small)
    (folder / "pytorch_model.bin").write_bytes(b"never opened")
    assert "holds no .safetensors" in refusal(folder)
    shutil.copy(gpt2 / "model.safetensors", folder)
    assert "has no weights for transformer.h.1" in refusal(configured(**small | {"n_layer": 2}))
    assert "GB of memory" in refusal(configured(**small | {"n_embd": 2**20, "n_head": 2**17}))


def test_what_cannot_be_compared_says_why(command, port, configured, tmp_path, monkeypatch):
    def said(status, *words):
        found = command("compare", *words)
        assert found[0] == status
        return found[1]

    mine = port("gpt2")
    (tmp_path / "empty").mkdir()
    (tmp_path / "nothing.py").write_text("x = 1\n")
    assert "no config.json" in said(2, mine, tmp_path / "empty")
    assert "gone.py" in said(2, mine, tmp_path / "gone.py")
    assert "holds no weights" in said(2, mine, mine, "--weights")
    assert "is there already" in said(2, mine, mine, "--map", mine)
    assert "No model" in said(3, tmp_path / "nothing.py", mine)
    assert "does not load" in said(1, port("gpt2", "def forward(self, idx):", "def forward(self, idx)", "bad.py"), mine)
    assert "The trusted model is at fault" in said(3, mine, tmp_path / "bad.py")
    folder = configured(model_type="homemade", auto_map={"AutoConfig": "remote.Config"})
    (folder / "remote.py").write_text("raise SystemExit('this was run')")
    assert "runs none that comes with a model" in said(2, mine, folder)
    assert "the trusted model's config" in said(2, mine, folder, "--json", folder / "config.json")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "Check the name and your connection" in said(2, mine, "nobody/nothing")
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "pip install transformers" in said(2, mine, "nobody/nothing")
