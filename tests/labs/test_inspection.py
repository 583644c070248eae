import pytest
import torch

from headcheck.labs import inspection
from headcheck.labs.presets import PRESETS
from headcheck.labs.workshop import Workshop


def shares(found):
    return {share.name: (share.each, share.times) for share in found.shares}


def test_gpt2_small_spends_no_memory():
    devices = set()

    def note(module, name, parameter):
        if parameter.numel() > 100_000:
            devices.add(parameter.device.type)

    handle = torch.nn.modules.module.register_module_parameter_registration_hook(note)
    try:
        found = inspection.measure(Workshop(), "gpt2-small").value
    finally:
        handle.remove()
    assert devices == {"meta"}
    assert found.total == 124_439_808
    assert shares(found)["attention"] == (2_362_368, 12)
    assert shares(found)["feed-forward"] == (4_722_432, 12)
    assert shares(found)["norms of a block"] == (3_072, 12)
    assert shares(found)["head (tied, counted above)"] == (0, 1)
    shapes = {stage.name: stage.shape for stage in found.stages}
    assert shapes["queries"] == (3, 12, 7, 64)
    assert shapes["feed-forward, inside"] == (3, 7, 3072)
    assert shapes["output"] == (3, 7, 50257)


@pytest.mark.parametrize("name", [name for name in PRESETS if name.startswith("gpt2")])
def test_a_presets_sizes_give_its_published_count(name):
    size = PRESETS[name]
    block = 12 * size.width**2 + 13 * size.width
    assert (size.vocabulary + size.context + 2) * size.width + size.layers * block == size.published


def test_bert_base_lacks_only_the_pooler_and_segments():
    found = inspection.measure(Workshop(), "bert-base").value
    assert found.total + (768 * 768 + 768) + 2 * 768 == PRESETS["bert-base"].published


def test_an_untied_head_and_an_idle_layer_are_counted(edited):
    path = edited({"        self.head = ": "        self.spare = nn.Linear(width, 1)\n        self.head = "})
    made = inspection.measure(Workshop(path))
    assert made.by == "SwitchedGPT"
    assert shares(made.value)["head"] == (32 * 14 + 14, 1)
    assert shares(made.value)["other weights"] == (33, 1)
    assert shares(made.value)["position embedding"] == (16 * 32, 1)


def test_one_part_of_a_model(edited):
    found = inspection.measure(Workshop(edited(), "Attention"), "gpt2-small").value
    assert found.total == 2_362_368


def test_code_that_reads_its_numbers_is_still_counted(edited, command):
    path = edited({"        x = F.embedding": "        assert ids.max() < len(self.tokens)\n        x = F.embedding"})
    status, said = command("inspect", path, "--preset", "gpt2-small")
    assert status == 0
    assert "so the shapes are at width 48" in said
    assert f"total {124_439_808 + 769 * 50257:,}" in said


def test_a_size_that_the_code_fixes_is_said(edited, command):
    path = edited({"heads, layers,": "heads,", "range(layers)": "range(3)"})
    _, said = command("inspect", path)
    assert "fixes its own number of blocks" in said
    assert "attention 4,224 3 12,672" in said
