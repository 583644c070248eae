"""Gives values, by role, to constructor arguments, config fields and module globals."""

from __future__ import annotations

import ast
import copy
import dataclasses
import inspect
import re
from collections.abc import Callable, Collection, Iterable
from enum import Enum
from typing import Any

import torch
from torch import nn

from ...loading import UNKNOWN, Definition, Namespace
from ..case import VOCABULARY, WINDOW, Size
from ..errors import Unbound
from ..text import names
from ..text.outline import Outline
from ..text.syntax import calls_of, counts_tokens, fields_read, methods, nodes, word, words
from .layer_lists import defaults_of, per_layer
from .vocabulary import Vocabulary, is_vocabulary

NOTHING: Any = inspect.Parameter.empty
SIZES = (
    "width", "heads", "kv_heads", "head_size", "hidden", "layers", "vocabulary", "context", "window", "multiple",
    "experts", "active_experts", "expert_groups", "patch", "image", "patches", "divisor",
)  # fmt: skip
IMAGE_SIZES = ("patch", "image", "patches", "colours")
# The code's own formula for these is kept, since it may be what is wrong.
DERIVABLE = ("head_size", "hidden", "kv_heads")
# The other roles whose own value is replaced, if it is of such a type.
TYPES = {
    "dropout": (float, int), "capacity": (float, int), "causal": (bool,), "device": (str, torch.device),
    "dtype": (torch.dtype,),
}  # fmt: skip
# Only where the code has no value of its own.
FALLBACKS = {
    "eps": 1e-5, "pad": 0, "special": 2, "bias": True, "layer_id": 0, "base": 10000.0, "classes": 3, "ratio": 2,
    "segments": 2, "colours": 3, "activation": "relu",
}  # fmt: skip


def parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    if isinstance(function, type) and function.__init__ in (nn.Module.__init__, object.__init__):  # type: ignore[misc]
        return {}
    found = inspect.signature(function).parameters
    return {name: p for name, p in found.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def _has_other_width(among: Iterable[str]) -> bool:
    return any(name != "dim" and names.setting_role(name) == "width" for name in among)


class Config(dict[str, Any]):
    """A config with no class: it answers to `config.name` and `config["name"]` alike."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    __setattr__ = dict.__setitem__  # type: ignore[assignment]


class Supplier:
    """`hints` overrule the table of names: each gives a name a role or a number, or one role the value of another."""

    namespace: Namespace

    def __init__(
        self, outline: Outline, root: Definition, size: Size, hints: dict[str, str | int], device: str
    ) -> None:
        self.outline, self.root, self.hints = outline, root, hints
        self.words = outline.vocabulary(root)
        self.used: set[str] = set()  # the roles that reached the code
        self.defaults: dict[str, int] = {}  # by role, the code's own sizes
        self.switches: dict[str, bool] = {}  # the names that hold True or False, and their own values
        self.flips: dict[str, Any] = {}  # the names that are to be set otherwise
        self.given: dict[str, tuple[Any, Any]] = {}  # by name, its own value and the one that it got
        self.strange: dict[str, Any] = {}  # the names with no role, and their own values
        groups = max(n for n in range(1, size.heads) if size.heads % n == 0) if size.heads > 2 else size.heads
        self.values: dict[str, Any] = {
            "width": size.width, "heads": size.heads, "kv_heads": groups, "head_size": size.head_size,
            "hidden": 2 * size.width, "layers": size.layers, "vocabulary": VOCABULARY, "context": size.context,
            "experts": 4, "active_experts": 2, "expert_groups": 1, "patch": 4, "image": 12, "patches": 9,
            "window": WINDOW, "multiple": 2, "batch": 8, "device": device, "causal": size.causal,
            "divisor": size.heads // groups, "capacity": 8.0,  # room for every token, so that no expert drops one
            "dropout": 0.25 if size.flavour == "fresh" else 0.0, "dtype": torch.get_default_dtype(),
        }  # fmt: skip
        if hints.get("*image") == "larger":  # some models refuse an image of few patches
            self.values |= {"image": 20, "patches": 25}

    def value(self, name: str, own: Any = NOTHING, among: Iterable[str] = (), short: bool = False) -> Any:
        """The value for a name. It is `own` where the name has no role, or its own value does not suit the role."""
        if type(own) is bool:
            self.switches[name] = own
        chosen = self.flips[name] if name in self.flips else self._usual(name, own, among, short)
        self.given[name] = own, chosen
        return chosen

    def _usual(self, name: str, own: Any, among: Iterable[str], short: bool) -> Any:
        role = self.hints.get(name) or names.setting_role(name, among, short)
        if role == "window" and name in self.outline.contexts:
            role = "context"
        if "*image" in self.hints and type(own) is not float:
            role = names.image_role(name, among) or role
        if role in IMAGE_SIZES and type(own) is int and (self.hints.get("*image", "own") == "own" or role == "colours"):
            self.defaults.setdefault(role, own)
            return own
        if isinstance(role, int):
            return role
        if own is NOTHING and role not in SIZES and role not in self.values and name in self.values.get("named", ()):
            return self.values["named"][name]  # a trusted model's setting
        if role is None:
            if own is NOTHING or (type(own) is int and own > 1):
                self.strange[name] = own
            return own
        if not self._takes(role, own) or (name == "dim" and own == -1 and _has_other_width(among)):  # an axis
            return own
        self.used.add(role)
        if type(own) is int:
            self.defaults.setdefault(role, own)
        if role == "causal" and self.values[role] is None:
            return own is NOTHING or own
        if role == "scale":
            return self.values["head_size"] ** (0.5 if "temp" in name.lower() or "scale" in self.hints else -0.5)
        return (FALLBACKS | self.values)[str(self.hints.get(role, role))]

    def _takes(self, role: str, own: Any) -> bool:
        if own is NOTHING or (role in ("pad", "special") and type(own) is int and own >= VOCABULARY):
            return True
        if role in ("experts", "active_experts", "expert_groups") and own in (None, 0, 1):  # that switches them off
            return role != "expert_groups" and names.matches(names.KINDS["moe"], self.root.name)
        if role in DERIVABLE and own in (None, -1, 0):
            return role == "kv_heads"
        if role in SIZES or role == "batch":
            return own is None or (type(own) is int and not (role in ("heads", "layers") and own > 256))
        return type(own) in TYPES.get(role, ())

    def choose(self, name: str, value: Any, derived: bool) -> Any:
        """For `Program.instantiate`: the value of a global."""
        used, strange = set(self.used), dict(self.strange)
        chosen = self._global(name, value, derived)
        if name not in self.words:  # the code may never read it
            self.used, self.strange = used, strange
        return chosen

    def _global(self, name: str, value: Any, derived: bool) -> Any:
        if value is UNKNOWN and names.matches(names.CONFIGS, name):
            return self._classless(self.outline.fields(self.root))
        if self._is_config(value):
            return self._refilled(value)
        if value is not UNKNOWN and derived and names.setting_role(name, self.words) in (*DERIVABLE, None):
            return value
        chosen = self.value(name, NOTHING if value is UNKNOWN else value, self.words)
        return UNKNOWN if chosen is NOTHING else chosen

    def fill_config_classes(self) -> None:
        """Some code reads its sizes straight from a class, `Config.width`, or from a default, `config=Config()`."""
        for definition in self.outline.closure(self.root):
            kind = self._class(definition)
            constructor = inspect.unwrap(vars(kind)["__init__"]) if kind and "__init__" in vars(kind) else None
            if constructor and (defaults := getattr(constructor, "__defaults__", None)):
                constructor.__defaults__ = tuple(self._refilled(d) if self._is_config(d) else d for d in defaults)
            if kind and names.matches(names.CONFIGS, definition.name) and not dataclasses.is_dataclass(kind):
                for name, own in list(vars(kind).items()):
                    if not name.startswith("_") and isinstance(own, (int, float, str)):
                        setattr(kind, name, self.value(name, own, vars(kind)))

    def construct(self, maker: Callable[..., Any], depth: int = 0) -> Any:
        """Call a class or a factory."""
        wanted = parameters(maker) | self._passed_on(maker)
        owner = self.outline.named(maker.__name__, self.root)
        given = {name: self._argument(p, wanted, owner, depth) for name, p in wanted.items()}
        if missing := [name for name, value in given.items() if value is NOTHING]:
            raise Unbound(f"headcheck cannot tell what to pass to {maker.__name__} as {', '.join(missing)}.")
        given |= per_layer(defaults_of(maker, wanted), given)
        return maker(**{name: value for name, value in given.items() if value is not wanted[name].default})

    def _passed_on(self, maker: Callable[..., Any]) -> dict[str, inspect.Parameter]:
        """The arguments of a class to which a constructor hands its `**kwargs`."""
        definition = self.outline.named(maker.__name__, self.root)
        constructor = methods(definition.node).get("__init__") if definition else None
        if constructor is None or constructor.args.kwarg is None:
            return {}
        for call in (node for node in nodes(constructor) if isinstance(node, ast.Call)):
            hands_on = any(not k.arg and word(k.value) == constructor.args.kwarg.arg for k in call.keywords)
            if hands_on and (kind := self._class(self.outline.named(word(call), definition))):
                taken = list(parameters(kind).items())[len(call.args) :]
                return {name: p for name, p in taken if name not in {k.arg for k in call.keywords}}
        return {}

    def _argument(
        self, parameter: inspect.Parameter, among: Collection[str], owner: Definition | None, depth: int
    ) -> Any:
        name, own = parameter.name, parameter.default
        note = getattr(parameter.annotation, "__name__", str(parameter.annotation)).rpartition(".")[2]
        declared = self._class(self.outline.named(note, self.root))
        if own is NOTHING and declared and issubclass(declared, Enum):
            return next(iter(declared))
        handed = self._class(self.outline.handed_in(owner).get(name)) if owner and own is NOTHING else None
        if handed is not None and depth < 3:
            return self._part(handed, depth + 1)
        if owner and own is NOTHING and is_vocabulary(owner.node, name):
            self.used.add("vocabulary")
            return Vocabulary()
        if owner and counts_tokens(owner.node, name) and names.setting_role(name) in (None, "width", "width_or_hidden"):
            name = "vocab_size"
        wants_part = own is NOTHING or (own is None and depth == 0 and names.role_in(names.SUBMODULES, name) == "rope")
        if wants_part and depth < 3 and (part := self._submodule(name, declared)):
            return self._part(part, depth + 1)
        if own is NOTHING and names.matches(".+(cls|class)", name) and (part := self._serving(name.rpartition("_")[0])):
            return part
        calls = calls_of(owner.node, name) if owner and own is NOTHING else []
        if calls or (own is NOTHING and note == "Embedding"):
            return self._layer(name, any(not call.args for call in calls), owner)
        is_size = names.setting_role(name) and len(name) > 2
        unnamed = own is NOTHING and not is_size and (len(name) > 2 or len(among) == 1)
        if name not in self.hints and (
            names.matches(names.CONFIGS, name) or declared or (unnamed and self._has_fields(name, owner))
        ):
            if self._is_config(own):
                return self._refilled(own) if own else own
            if own is NOTHING or (own is None and len(among) == 1):
                is_dict = note.lower().startswith("dict")
                return (
                    self._classless(self.outline.fields(self.root, name))
                    if is_dict
                    else self._config(name, declared, depth)
                )
        sizes = [other for other in among if not (owner and counts_tokens(owner.node, other))]
        value = self.value(name, own, sizes, short=True)
        if value is NOTHING and re.search(r"Optional|None", str(parameter.annotation)):
            del self.strange[name]
            return None
        is_unread = depth > 0 and owner and names.matches(names.CONFIGS, owner.name) and note in ("str", "int")
        is_unread = is_unread and name not in self.outline.fields(self.root)
        if value is NOTHING and (note in ("bool", "float") or is_unread):  # a config also holds the data's settings
            del self.strange[name]
            return {"bool": False, "float": 0.0, "str": "", "int": 1}[note]
        return value

    def _part(self, kind: type, depth: int) -> Any:
        """A rotation is as wide as a head, whatever it calls its width."""
        values = self.values
        if names.matches(names.KINDS["rope"], kind.__name__):
            self.values = values | {"width": values["head_size"]}
        try:
            return self.construct(kind, depth)
        finally:
            self.values = values

    def _layer(self, name: str, is_class: bool, owner: Definition | None) -> Any:
        """One of PyTorch's, for an argument that the code calls. No number would do."""
        role = names.setting_role(name)
        if role == "activation":
            return nn.ReLU if is_class else nn.ReLU()
        if role == "dropout":
            return nn.Dropout(self.values[role])
        if not names.matches(".*emb.*", name):
            return NOTHING
        role = "context" if "pos" in name.lower() else "vocabulary"
        self.used |= {role, "width"}
        forward = methods(owner.node).get("forward") if owner else None
        by_distance = role == "context" and forward and "softmax" in words(forward)  # attention looks both ways
        return nn.Embedding(2 * self.values[role] + 1 if by_distance else self.values[role], self.values["width"])

    def _submodule(self, name: str, declared: type | None) -> type | None:
        if declared is not None:
            return declared if issubclass(declared, nn.Module) else None
        if names.role_in(names.SUBMODULES, name) is None:
            return None
        called = any(
            self.outline.find(self.outline.closure(self.root), lambda n: isinstance(n, ast.Call) and word(n) == name)
        )
        return self._serving(name) if called or not names.setting_role(name) else None

    def _serving(self, name: str) -> type | None:
        """The file's own class for a submodule of this name."""
        kind = names.role_in(names.SUBMODULES, name)
        patterns = [names.KINDS[kind], *[names.KINDS["attention"]] * (kind == "multi_head")] if kind else []
        serving = (d for pattern in patterns for d in self.outline.helpers if names.matches(pattern, d.name))
        return self._class(next((d for d in serving if d is not self.root), None))

    def _class(self, definition: Definition | None) -> type | None:
        found = definition and self.namespace.get(definition.key)
        return found if isinstance(found, type) else None

    def _config(self, name: str, declared: type | None, depth: int) -> Any:
        fields = self.outline.fields(self.root, name)
        certain = {field for used in self.outline.closure(self.root) for field in fields_read(used.node, name)} & fields
        records = [d for d in self.outline.helpers if "forward" not in words(d.node)]
        classes = [d for d in records if fields <= words(d.node)] or [
            d for d in records if set() < certain <= words(d.node)
        ]
        kind = declared or (self._class(min(classes, key=lambda d: len(words(d.node)))) if classes and fields else None)
        if kind is None:
            return self._classless(fields)
        config = self.construct(kind, depth + 1)
        return config if parameters(kind) else self._refilled(config)

    def _has_fields(self, name: str, owner: Definition | None) -> bool:
        """Whether sizes are read from it, whatever it is called."""
        read = fields_read((owner or self.root).node, name) if len(name) > 2 else self.outline.fields(self.root, name)
        return any(names.setting_role(field) for field in read - {"size", "dim", "device", "dtype"})

    def _classless(self, fields: Collection[str]) -> Config:
        values = {name: self.value(name, self.outline.literals.get(name, NOTHING), fields) for name in sorted(fields)}
        values |= per_layer({name: self.outline.literals.get(name) for name in fields}, values)
        config = Config({name: None if value is NOTHING else value for name, value in values.items()})
        config.update(dict.fromkeys(self.outline.sections & config.keys(), Config(config)))
        return config

    @staticmethod
    def _is_config(value: Any) -> bool:
        if isinstance(value, dict):
            return all(isinstance(key, str) for key in value)
        return (
            hasattr(value, "__dict__")
            and not callable(value)
            and names.matches(f"{names.CONFIGS}|.*namespace", type(value).__name__)
        )

    def _refilled(self, config: Any) -> Any:
        """A copy of the code's own config, at our size."""
        if isinstance(config, dict):
            values = {name: self.value(name, own, config) for name, own in config.items()}
            return type(config)(values | per_layer(config, values))
        fields = {name: getattr(config, name) for name in dir(config) if not name.startswith("_")}
        fields = {name: own for name, own in fields.items() if not isinstance(getattr(type(config), name, 0), property)}
        changed = {name: new for name, own in fields.items() if (new := self.value(name, own, fields)) is not own}
        changed |= per_layer(fields, changed)
        if dataclasses.is_dataclass(config) and not isinstance(config, type):
            return dataclasses.replace(
                config, **{f.name: changed[f.name] for f in dataclasses.fields(config) if f.init and f.name in changed}
            )
        config = copy.copy(config)
        for name, value in changed.items():
            setattr(config, name, value)
        return config
