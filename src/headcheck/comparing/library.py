"""A `transformers` model, by name or folder. Its own code is never fetched, and no checkpoint is unpickled."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..harness import Harness
from ..harness.text import names
from .side import Refused, Unlined
from .sizes import INNER, Sizes

CONFIG = "config.json"
STANDARD = {
    "width": "hidden_size", "heads": "num_attention_heads", "layers": "num_hidden_layers", "vocabulary": "vocab_size",
}  # fmt: skip
BY_ROLE = (*STANDARD, "kv_heads", "head_size", "hidden", "context", "window", "experts", "active_experts")
PLAINLY = {"attn_implementation": "eager", "experts_implementation": "eager", "trust_remote_code": False}


def is_library_model(name: str) -> bool:
    path = Path(name)
    if not os.path.exists(name):
        return path.suffix not in (".py", ".ipynb")
    if path.is_file():
        return path.suffix == ".json"
    try:
        return "model_type" in json.loads((path / CONFIG).read_bytes()) or not any(path.glob("*.py"))
    except (OSError, ValueError, TypeError):
        return not any(found for pattern in ("*.py", "*.ipynb") for found in path.rglob(pattern))


class Library:
    def __init__(self, name: str) -> None:
        """It reads the config alone."""
        try:
            import transformers
        except ImportError:
            raise Refused(
                f"{name} is no file of code, so it is taken for a `transformers` model, and that package is missing. "
                "Run: python -m pip install transformers"
            ) from None
        transformers.logging.set_verbosity_error()
        self.package, self.file = transformers, _config_file(name)
        self.name = str(self.file.parent) if os.path.isfile(name) else name
        try:
            written = json.loads(self.file.read_bytes())
            if written.get("model_type") not in transformers.CONFIG_MAPPING:
                raise Refused(
                    f"{name} is of a type that transformers {transformers.__version__} has no code for "
                    f"({written.get('model_type')}), and headcheck runs none that comes with a model. "
                    "Upgrade transformers, or give the code as a file."
                )
            self.quantised = bool(written.pop("quantization_config", None))
            config = transformers.CONFIG_MAPPING[written["model_type"]].from_dict(written)
        except Refused:
            raise
        except Exception as error:  # its validators raise many kinds
            raise Refused(f"{self.file} cannot be read ({_cause(error)}). Fetch or save it again.") from None
        self.config = config if config.is_encoder_decoder else config.get_text_config()
        fields = self.config.to_dict()
        self.settings = {**fields, **{k: v for k, v in (fields.get("rope_parameters") or {}).items() if k != "type"}}
        self._fields = self._roles(fields)
        self.harnesses: dict[type, Harness] = {}  # how each of its classes is called, at any size

    def _roles(self, fields: dict[str, Any]) -> dict[str, str]:
        """By the name of a field, the size that it holds."""
        aliases = self.config.attribute_map
        found = {aliases.get(name, name): role for role, name in STANDARD.items() if hasattr(self.config, name)}
        if len(found) < len(STANDARD):
            raise Unlined(f"{self.name} is no transformer over tokens: its config lacks a width, heads or vocabulary.")
        for name, value in fields.items():
            role = "expert_hidden" if names.matches(INNER, name) else names.setting_role(name, ["n_embd"])
            if value == self.config.hidden_size and role is None and name.endswith("_dim"):
                role = "width"
            if role in (*BY_ROLE, "expert_hidden") and (type(value) is int or (value is None and role == "hidden")):
                found.setdefault(name, role)
        return found

    @property
    def sizes(self) -> Sizes:
        own = {role: size for name, role in reversed(self._fields.items()) if (size := getattr(self.config, name))}
        sizes = {"kv_heads": own["heads"], "head_size": own["width"] // own["heads"], "hidden": 4 * own["width"]} | own
        lists = [v for v in self.settings.values() if isinstance(v, list) and len(v) == own["layers"]]
        kinds = list(zip(*lists, strict=True))
        period = max((kinds.index(kind) + 1 for kind in kinds), default=2)  # every kind of block stands once
        return {"expert_hidden": sizes["hidden"], "period": period} | sizes

    def _maker(self, kind: str, has_head: bool) -> Any:
        heads = {"encoder": "AutoModelForMaskedLM", "encoder_decoder": "AutoModelForSeq2SeqLM"}
        return getattr(self.package, heads.get(kind, "AutoModelForCausalLM") if has_head else "AutoModel")

    def model(self, sizes: Sizes, kind: str, has_head: bool) -> nn.Module:
        """With no weights of its own."""
        fields, layers = self.config.to_dict(), self.config.num_hidden_layers
        for name, value in fields.items():
            role = self._fields.get(name)
            keeps = role == "context" and fields.get("rope_parameters")  # a rescaled rotation reads it
            if role in sizes and not keeps:
                fields[name] = sizes[role]
            elif isinstance(value, list) and len(value) == layers and name != "architectures" and "token" not in name:
                fields[name] = (value * sizes["layers"])[: sizes["layers"]]
            elif name.endswith("token_id") and type(value) is int and value >= sizes["vocabulary"]:
                fields[name] = 0
        try:
            config = type(self.config).from_dict(fields)
            return self._maker(kind, has_head).from_config(config, dtype=torch.float32, **PLAINLY).eval()
        except Exception as error:
            raise Unlined(
                f"{self.name} cannot be built as the same kind of model as yours ({_cause(error)})."
            ) from None

    def require_weights(self) -> None:
        if self.quantised:
            raise Refused(f"{self.name} is quantised. Choose the model that it was made from.")
        if os.path.isdir(self.name) and not any(Path(self.name).glob("*.safetensors")):
            raise Refused(
                f"{self.name} holds no .safetensors file. headcheck reads no other kind, since loading one can run "
                "code. Save the model with `save_pretrained`, or leave out --weights."
            )

    def trained(self, kind: str, has_head: bool) -> nn.Module:
        os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")  # or it would ask the hub to convert a pickle
        options = {"use_safetensors": True, "output_loading_info": True, "dtype": torch.float32, **PLAINLY}
        try:
            model, report = self._maker(kind, has_head).from_pretrained(self.name, **options)
        except Exception as error:  # the hub's client raises many kinds
            raise _unreachable(self.name, error) from None
        if missing := [key for key in report["missing_keys"] if "pooler" not in key]:  # they would be left random
            raise Refused(f"{self.name} has no weights for {min(missing)}. Choose a complete model.")
        return model.eval()

    def tokenizer(self) -> Any:
        """None for a folder that holds only weights. For those, some versions make a tokenizer that knows no words."""
        try:
            tokenizer = self.package.AutoTokenizer.from_pretrained(self.name, trust_remote_code=False)
        except Exception:
            return None
        return tokenizer if tokenizer.vocab_size > len(tokenizer.all_special_ids) else None


def _config_file(name: str) -> Path:
    if os.path.exists(name):
        file = Path(name) if os.path.isfile(name) else Path(name, CONFIG)
        if not file.is_file():
            raise Refused(f"{name} holds no code and no {CONFIG}. Name the folder that `save_pretrained` wrote.")
        return file
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, CONFIG))
    except Exception as error:  # the hub's client raises many kinds
        raise _unreachable(name, error) from None


def _unreachable(name: str, error: Exception) -> Refused:
    return Refused(
        f"Cannot load {name} ({_cause(error)}). Check the name and your connection, and log in with `hf auth login` "
        f"if the model is gated. Offline, give a folder that holds its {CONFIG}."
    )


def _cause(error: Exception) -> str:
    return (str(error).strip().split("\n")[0].partition(" (Request ID")[0].rstrip(".") or type(error).__name__)[:200]
