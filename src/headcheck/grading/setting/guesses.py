"""Values that an argument may take, from its name, its stated shape and its use. The solution decides among them."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import re
from typing import Any

from headcheck.grading.questions.drafts import words
from headcheck.grading.questions.key import Key
from headcheck.grading.questions.staging import has_weights
from headcheck.grading.setting import shapes, specs
from headcheck.grading.setting.shapes import Sizes
from headcheck.grading.setting.specs import Spec
from headcheck.harness.text import names

Value = str | Spec
STEP = "(cur|current|global)?(step|it|iter|iteration|epoch)(num|number|idx)?"
LAST_STEP = 20
# Plain values by name. The first of each is the usual one, and the others are tried too.
PLAIN = {
    "(max|num|n)?(new|gen)tokens|(n|num|max)?steps?togenerate|numsamples": ("6",),
    "temp(erature)?": ("0.6", "1.7", "0.05"),
    "topk": ("3", "1"),
    "topp": ("0.7", "0.3"),
    ".*warm.*": ("4",),
    "(max|total|num|n|(lr)?decay|cosinecycle|train(ing)?|numtraining)(steps|iters|iterations|epochs)": (
        str(LAST_STEP),
    ),
    "(min|final|end)(lr|learningrate)|(lr|eta|alpha)min": ("0.01",),
    "(max|base|peak|init|initial)?(lr|learningrate)|(lr|alpha)max": ("0.1",),
    STEP: ("10", "1", "3", "4", "5", "19", str(LAST_STEP)),
    "weightdecay|wd|(label)?smoothing": ("0.6", "0.0"),
    "(?!.*steps).*(eps|epsilon)": ("0.1",),
    "momentum": ("0.8",),
    "max(l2|grad)?norm|clip(value|norm)?|threshold": ("1.0", "100.0"),
    "ignore(index|idx|id)|.*pad(ding)?(token)?(idx|id|index)?|.*(eos|bos|sos|stop)(token)?(idx|id|index)?": ("1",),
    "(rope|rotary)?(theta|base)": ("100.0",),
    "reduction": ("'mean'", "'sum'", "'none'"),
    "split": ("'train'", "'val'"),
    "device": ("'cpu'",),
    "dtype": ("torch.float32",),
    "rng|randomstate": ("rng()",),
    "generator": ("generator()", "rng()"),
    "seed": ("0",),
    "axis": ("-1", "0", "1"),
    "text|string|sentence|prompt|s|corpus": ("'the cat sat on the mat'",),
    "params|parameters": ("parameters((3, 4), (4,))",),
}
_TOKENS = "(input|token|src|tgt|source|target|prompt)?(idx|ids|tokens?|indices)|src|tgt|trg|prompt|context"
_VECTORS = r"(ln.?)?(gamma|beta|gain|bias|g|b.?|b(out|proj)|scale|shift)"
_MATRICES = r"w.{0,4}|.*(weights?|matrix|table|emb|embeddings?)"


class Guesser:
    def __init__(self, key: Key, sizes: Sizes, builds: dict[str, Spec]) -> None:
        self.key, self.sizes, self.builds = key, sizes, builds  # `builds` are those known to work, by class

    def options(self, name: str, spec: Spec, other_library: bool = False) -> dict[str, list[Value]]:
        """For each argument of a function or method, the likeliest value first.

        A file may use both NumPy and PyTorch, so `other_library` gives arrays of the less likely one.
        """
        arguments = [*spec.required, *spec.defaults]
        owner, stated = name.partition(".")[0], self.stated(name, arguments)
        code = ast.unparse(self.key.draft.nodes[name]) if name in self.key.draft.nodes else ""
        found = {}
        for argument in arguments:
            is_number = bool(re.search(rf"\b{argument}: (int|float|bool)\b", code))
            values = self._settings(argument, arguments, code, builds=name.endswith("__init__"))
            values = [] if _role(argument) == "mask" and re.search(rf"\b{argument} is (not )?None", code) else values
            arrays = [] if is_number else self._arrays(argument, arguments, stated.get(argument), code)
            arrays = [f"array({value})" for value in arrays] if self._is_numpy(owner) != other_library else arrays
            is_array = argument in stated or (
                names.matches("[a-z]|.*(mask|bias)", argument) and _is_indexed(argument, code)
            )
            is_array = (
                is_array
                or (not values and not name.endswith("__init__"))
                or _role(argument) in ("key", "value", "mask")
            )
            found[argument] = [*arrays, *values] if is_array and arrays else [*values, *_unknown(self.sizes), *arrays]
            found[argument] += _unknown(self.sizes) if is_array and _role(argument) != "mask" else []
        return {argument: list({str(v): v for v in values}.values()) for argument, values in found.items()}

    def stated(self, name: str, arguments: list[str]) -> dict[str, tuple[int, ...]]:
        return shapes.stated(self.told(name), arguments, self.sizes)

    def told(self, name: str) -> str:
        texts = [draft.text_of(name) for draft in (self.key.starter, self.key.draft) if draft and name in draft.nodes]
        return "\n".join([*texts, ast.get_docstring(self.key.draft.nodes[name.partition(".")[0]]) or ""])

    def is_size(self, argument: str, among: list[str]) -> bool:
        return names.setting_role(argument, among, short=True) in (*self.sizes, "dropout")

    def _settings(self, argument: str, among: list[str], code: str, builds: bool) -> list[Value]:
        if argument == "dim" and not builds and re.search(r"\b(dim|axis)=dim\b|\(dim[,)]", code):
            argument = "axis"
        keys = list(dict.fromkeys(re.findall(rf"\b{argument}\['(\w+)'\]", code)))
        if keys and not (builds and names.matches(names.CONFIGS, argument)):
            return [self._table(keys, code), *self._configs(argument)]
        if plain := next((values for pattern, values in PLAIN.items() if names.matches(pattern, argument)), None):
            return [*plain, *self._configs(argument)]
        is_part = names.matches("model|net|.*(layer|module|fn|block)", argument) and not self.is_size(argument, among)
        if is_part or re.search(rf"(?<![\w.]){argument}\(", code):
            layers = [spec for spec in self.builds.values() if spec.is_layer]
            drops: list[Value] = [Spec("nn.Dropout", {"p": "0.25"}, is_layer=True)] * ("drop" in argument)
            return drops or [*layers, "(lambda x: x * x)"]
        role = names.setting_role(argument, among, short=True) if builds else shapes.role_of(argument)
        if role == "context" and not builds and not names.matches("(max|block).*", argument):
            role = "length"
        if role == "dropout" or (argument == "p" and "p" in among):
            return ["0.25"]
        if role in ("causal", "bias") or names.matches("(is|use|do|return|need).*|train(ing)?", argument):
            return ["True", "False"]
        return [str(self.sizes[role])] if role in self.sizes else self._configs(argument)

    def _table(self, keys: list[str], code: str) -> Value:
        """A dict of weights or of settings."""
        numpy = "array({})" if "np." in code or "torch" not in self.key.imports else "{}"
        values = {
            key: next(
                iter(self._settings(key, keys, "", True) if not names.matches(f"{_VECTORS}|{_MATRICES}", key) else []),
                None,
            )
            or numpy.format(self._arrays(key, keys, None, "")[0])
            for key in keys
        }
        return Spec("dict", values)

    def _configs(self, argument: str) -> list[Value]:
        if not names.matches(names.CONFIGS, argument):
            return []
        found: list[Value] = []
        scope, text = self.key.loaded.names, self.key.draft.sources[0].text
        for name, kind in scope.items():
            if isinstance(kind, type) and names.matches(names.CONFIGS, name) and not has_weights(kind):
                spec = specs.blank(name, kind)
                if not spec.required and not spec.defaults:
                    fields = {
                        key: value for key, value in inspect.getmembers(kind) if key[0] != "_" and not callable(value)
                    }
                    spec = Spec("config", {"base": f"{name}()"}, ("base",), fields)
                found.append(self._filled(spec, spec.required[spec.callee == "config" :]))
        for callee, pattern in (("config", rf"\b{argument}\.(\w+)"), ("dict", rf"""\b{argument}\[["'](\w+)["']\]""")):
            if keys := list(dict.fromkeys(re.findall(pattern, text))):
                found.append(self._filled(Spec(callee), keys))
        return [
            dataclasses.replace(spec, required=("base",)) if isinstance(spec, Spec) and spec.callee != "dict" else spec
            for spec in found
        ]

    def _filled(self, spec: Spec, needed: Any) -> Spec:
        among = [*needed, *spec.defaults]
        tables = [value for value in self.key.loaded.names.values() if type(value) is dict]
        for name in among:
            own = [repr(table[name]) for table in tables if isinstance(table.get(name), int | float | str)]
            if self.is_size(name, among) or name in needed:
                values = [] if own and not self.is_size(name, among) else self._settings(name, among, "", True)
                spec = spec.but((name,), [*values, *own, "4"][0])
        return spec

    def _arrays(self, argument: str, among: list[str], stated: tuple[int, ...] | None, code: str) -> list[str]:
        batch, length, heads, size, width, hidden, classes = (
            self.sizes[role] for role in ("batch", "length", "heads", "head_size", "width", "hidden", "vocabulary")
        )
        role, rows = _role(argument), (batch, length)

        def each(maker: str, *usual: tuple[int, ...], end: str = "") -> list[str]:
            return [
                f"{maker}({', '.join(map(str, shape))}{end})" for shape in ([stated] if stated else []) + list(usual)
            ]

        tokens = each("tokens", rows, (length,), (batch * length,), end=f", below={classes}")
        if role == "mask":
            forms = [(length, length), (batch, length, length), (batch, 1, length, length), rows, (batch, 1, 1, length)]
            forms = [rows, *forms] if names.matches(names.PADDING_MASKS, argument) else forms
            forms += [(length, self.sizes["keys"]), (batch, length, self.sizes["keys"])]
            other = {length: self.sizes["keys"], self.sizes["keys"]: length}  # a call may have them the other way round
            forms = [tuple(other.get(size, size) for size in stated), *forms] if stated else forms
            lengths = [f"tokens({batch}, below={length}) + 1"] * names.matches(".*(lens?|lengths?)", argument)
            is_added = re.search(rf"\+=? {argument}\b|\b{argument}\S* \+ ", code)
            ends = [", keep=0.0, hide=-inf"] if is_added else ["", ", keep=False, hide=True", ", keep=1.0, hide=0.0"]
            return lengths + [
                value
                for values in zip(*(each("mask", *forms, end=end) for end in ends), strict=True)
                for value in values
            ]
        if role == "positions":
            return [f"torch.arange({length}) + 1", f"torch.arange({length}).expand({batch}, -1) + 1"]
        if names.matches("(train)?(data|dataset|corpus|stream)", argument):
            return ["torch.arange(60)"]
        if names.matches("probs?|probabilities|p|.*(attn|attention)weights", argument):
            return each("probabilities", (*rows, classes), (length, classes), (classes,))
        if names.matches("logits?", argument):
            with_targets = any(_role(other) == "targets" for other in among)
            return each("randn", *[(*rows, classes)] * with_targets, (length, classes), (*rows, classes), (classes,))
        if names.matches(_VECTORS, argument):
            return each("randn", (width,), (hidden,), (classes,))
        if names.matches(_MATRICES, argument):
            pairs = [(width, width), (width, hidden), (hidden, width), (classes, width), (width, 3 * width), (width,)]
            first = [(classes, width)] * names.matches(".*(table|emb).*|wte", argument) + [(width,)] * (
                argument == "weight"
            )
            return each("randn", *first, *pairs, end=", scale=0.3")
        usual = [(*rows, width), (length, width), (batch, heads, length, size), (width,), (batch, 3, 8, 8)]
        vectors = each("randn", *usual)
        is_tokens = role in ("targets", "source", "target") or names.matches(_TOKENS, argument)
        return [*tokens, *vectors] if is_tokens else [*vectors[: 1 + bool(stated)], *tokens[:1], *vectors, *tokens]

    def _is_numpy(self, owner: str) -> bool:
        reached = self.key.draft.reach([owner])
        own = words(self.key.draft.nodes[owner])
        for said in (own, reached, set(self.key.imports)):
            if said & {"np", "numpy", "torch", "nn", "F", "Tensor"}:
                return bool(said & {"np", "numpy"}) and not said & {"torch", "nn", "F", "Tensor"}
            if said & {"dim", "keepdim", "view", "masked_fill", "unsqueeze", "permute"}:
                return False
        return False


def _role(argument: str) -> str | None:
    return names.role_in(names.ARGUMENTS, argument)


def _is_indexed(argument: str, code: str) -> bool:
    return bool(re.search(rf"\b{argument}(\.\w|\[| @)|@ {argument}\b|[*+] {argument}\b(?<=[gb])", code))


def _unknown(sizes: Sizes) -> list[Value]:
    return ["4", str(sizes["width"]), "0.5", "True"]
