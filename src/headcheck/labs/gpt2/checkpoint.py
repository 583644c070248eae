"""The `transformers` model, and its weights as (out, in) matrices. Nothing else in headcheck uses the network."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..workshop import Refused

Pair = tuple[Tensor, Tensor]  # a matrix or a gain, and its bias
ACTIVATIONS = {"gelu_new": "gelu-tanh", "gelu_pytorch_tanh": "gelu-tanh", "gelu": "gelu", "relu": "relu"}
UNUSUAL = {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True, "add_cross_attention": True}
# A block's stages, in order, and the submodule that makes each.
STAGES = {"first norm": "ln_1", "attention": "attn", "second norm": "ln_2", "feed-forward": "mlp"}


@dataclass
class BlockWeights:
    norms: tuple[Pair, Pair]
    projections: list[Pair]  # query, key, value
    out: Pair
    up: Pair
    down: Pair


def stage_names(layers: int) -> list[str]:
    inside = [f"block {number}, {stage}" for number in range(1, layers + 1) for stage in STAGES]
    return ["embeddings", *inside, "final norm", "logits"]


def read_config(name: str) -> Any:
    """Only the sizes, so that code which cannot take the weights is told so before they are downloaded."""
    try:
        import transformers
    except ImportError:
        raise Refused("This command needs the transformers package. Run: python -m pip install transformers") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if Path(name).exists() and not Path(name, "config.json").is_file():
        raise Refused(f"{name} is not a folder with a config.json. Name the folder that `save_pretrained` wrote.")
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # the hub's client raises many kinds
        raise _unreadable(name, error) from None
    if config.model_type != "gpt2":
        raise Refused(f"{name} is a {config.model_type} model. Choose a GPT-2, such as distilbert/distilgpt2.")
    odd = [setting for setting, value in UNUSUAL.items() if getattr(config, setting) == value]
    for setting in odd + ["activation_function"] * (config.activation_function not in ACTIVATIONS):
        raise Refused(f"{name} sets {setting} to {getattr(config, setting)}. Choose a model of GPT-2's own design.")
    return config


def _unreadable(name: str, error: Exception) -> Refused:
    cause = str(error).strip().split("\n")[0].rstrip(".")
    return Refused(f"Cannot load {name} ({cause}). Check the name and your connection, or give --model a folder.")


class Checkpoint:
    def __init__(self, name: str) -> None:
        import transformers

        try:
            loaded: Any = transformers.GPT2LMHeadModel.from_pretrained(name, output_loading_info=True)
        except Exception as error:
            raise _unreadable(name, error) from None
        model, report = loaded
        if report["missing_keys"]:  # they would be left random, without a word
            raise Refused(f"{name} has no weights for {min(report['missing_keys'])}. Choose a complete GPT-2.")
        self.model, self.config, self.body = model.float().eval().requires_grad_(False), model.config, model.transformer
        self.tokens, self.positions, self.head = self.body.wte.weight, self.body.wpe.weight, model.lm_head.weight
        self.final_norm = _norm(self.body.ln_f)
        self.tokenizer = _tokenizer(name)

    def blocks(self) -> Iterator[BlockWeights]:
        for block in self.body.h:
            matrix, bias = _linear(block.attn.c_attn)
            projections = list(zip(matrix.chunk(3), bias.chunk(3), strict=True))
            rest = map(_linear, (block.attn.c_proj, block.mlp.c_fc, block.mlp.c_proj))
            yield BlockWeights((_norm(block.ln_1), _norm(block.ln_2)), projections, *rest)

    def stages(self, tokens: Tensor) -> dict[str, Tensor]:
        """What the `transformers` model itself holds after each stage."""
        inside = [getattr(block, name) for block in self.body.h for name in STAGES.values()]
        modules = [self.body.drop, *inside, self.body.ln_f, self.model.lm_head]
        found: dict[str, Tensor] = {}

        def keep(name: str, module: Any, given: Any, output: Any) -> None:
            found[name] = (output[0] if isinstance(output, tuple) else output).double()

        names = stage_names(self.config.n_layer)
        hooks = [module.register_forward_hook(partial(keep, name)) for name, module in zip(names, modules, strict=True)]
        self.logits(tokens)
        for hook in hooks:
            hook.remove()
        return found

    @torch.no_grad()
    def logits(self, tokens: Tensor) -> Tensor:
        return self.model(tokens, use_cache=False).logits


def _linear(layer: Any) -> Pair:
    return layer.weight.T, layer.bias  # GPT-2 stores (in, out)


def _norm(layer: Any) -> Pair:
    return layer.weight, layer.bias


def _tokenizer(name: str) -> Any:
    """None for a folder that holds only weights. For those, some versions make a tokenizer that knows no words."""
    import transformers

    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception:
        return None
    return tokenizer if tokenizer.vocab_size > len(tokenizer.all_special_ids) else None
