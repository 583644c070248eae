"""Which functions may be called to get a model. `train()` returns one too, so the body must do nothing but build."""

from __future__ import annotations

import ast
import builtins
import re

from ...loading import Definition, only_computes
from ..text.outline import Outline
from ..text.syntax import methods, nodes, word

PREFIX = "build_for_headcheck"
_MOVES = ("to", "eval", "train", "cuda", "cpu", "float", "double")  # methods that return the model itself
# Methods of modules, tensors, containers and strings. One that ends in an underscore fills a tensor.
_HARMLESS = re.compile(
    "|".join(_MOVES) + r"|half|bfloat16|apply|(named_)?(parameters|modules|children|buffers)|add_module|register_\w+"
    r"|reset_parameters|dim|size|numel|item|clone|detach|t|view|reshape|unsqueeze|transpose|tril|triu|bool|long|sum"
    r"|get|items|keys|values|update|setdefault|pop|copy|append|extend|insert|_asdict|get_vocab_size|token_to_id"
    r"|format|lower|upper|strip|split|join|startswith|endswith|debug|info|warning|\w+_"
)
_SETTINGS = re.compile(r"(torch|numpy)\..*seed|torch\.compile|logging\.(debug|info|warning)")


def factory_product(outline: Outline, function: Definition) -> Definition | None:
    """The class that a function builds and returns, if calling it does nothing else."""
    product = product_of(outline, function)
    if product is None or function.name.startswith(PREFIX):
        return product
    return product if _Reader(outline, function).only_builds(function.node, function) else None


def product_of(outline: Outline, function: Definition) -> Definition | None:
    """The class of which a function returns an instance."""
    if function.is_class:
        return None
    every = nodes(function.node)
    assigned = [(word(n.targets[0]), _unmoved(n.value)) for n in every if isinstance(n, ast.Assign)]
    made = {name: value for name, value in assigned if getattr(value, "id", None) != name}
    for returned in (_unmoved(node.value) for node in every if isinstance(node, ast.Return) and node.value):
        value = made.get(returned.id, returned) if isinstance(returned, ast.Name) else returned
        value = made.get(value.id, value) if isinstance(value, ast.Name) else value
        built = outline.named(word(value), function) if isinstance(value, ast.Call) else None
        if built is not None and built.is_class:
            return built
    return None


def _unmoved(value: ast.expr) -> ast.expr:
    """`model` for `model.to(device).eval()`."""
    while isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute) and value.func.attr in _MOVES:
        value = value.func.value
    return value


class _Reader:
    """Follows every call that a function makes. One that is not known to be harmless counts as work."""

    def __init__(self, outline: Outline, function: Definition) -> None:
        self.outline, self.used = outline, outline.closure(function)
        self.seen: set[ast.AST] = set()

    def only_builds(self, function: ast.AST, home: Definition) -> bool:
        if function in self.seen:
            return True
        self.seen.add(function)
        calls = [node for node in nodes(function) if isinstance(node, ast.Call)]
        handed = [argument for call in calls for argument in call.args if isinstance(argument, ast.Name)]
        callbacks = (self.outline.named(name.id, home) for name in handed)
        return all(self._harmless(call.func, function, home) for call in calls) and all(
            self.only_builds(found.node, found) for found in callbacks if found and not found.is_class
        )

    def _harmless(self, callee: ast.expr, function: ast.AST, home: Definition) -> bool:
        name, dotted = word(callee), self._imported(callee, home)
        own = self.outline.named(name, home)
        if dotted.partition(".")[0] in ("torch", "numpy") or (dotted and own is None):
            return only_computes(dotted) or bool(_SETTINGS.fullmatch(dotted))
        if own is not None and (dotted or isinstance(callee, ast.Name)):
            constructor = methods(own.node).get("__init__") if own.is_class else own.node
            return constructor is None or self._is_part(own) or self.only_builds(constructor, own)
        if isinstance(callee, ast.Attribute):
            written = [(found, d) for d in self.used if d.is_class and (found := methods(d.node).get(name))]
            return all(self.only_builds(*pair) for pair in written) if written else bool(_HARMLESS.fullmatch(name))
        return isinstance(callee, ast.Name) and self._is_harmless_name(name, function, home)

    def _is_harmless_name(self, name: str, function: ast.AST, home: Definition) -> bool:
        """A builtin, an inner function, an argument such as `norm=nn.LayerNorm`, or an alias: `c = copy.deepcopy`."""
        inside = nodes(function)
        values = [n.value for n in inside if isinstance(n, ast.Assign) and getattr(n.targets[0], "id", 0) == name]
        if values:
            return all(self._is_harmless_alias(value, name, function, home) for value in values)
        if any(isinstance(n, ast.arg | ast.FunctionDef) and word(n) == name for n in inside):
            return True
        return hasattr(builtins, name) and only_computes(f"builtins.{name}")

    def _is_harmless_alias(self, value: ast.expr, name: str, function: ast.AST, home: Definition) -> bool:
        if isinstance(value, ast.IfExp):
            return all(self._is_harmless_alias(side, name, function, home) for side in (value.body, value.orelse))
        if isinstance(value, ast.Call) and word(value) == "partial" and value.args:
            value = value.args[0]
        return isinstance(value, ast.Lambda) or (word(value) != name and self._harmless(value, function, home))

    def _is_part(self, definition: Definition) -> bool:
        """Its constructor runs in any case, with or without the factory."""
        layers = {"Module", "Sequential", "ModuleList"}
        return bool(
            self.outline.ancestry(definition) & layers or {"forward", "__call__"} & methods(definition.node).keys()
        )

    def _imported(self, callee: ast.expr, home: Definition) -> str:
        """`torch.nn.Linear` for `nn.Linear`, and nothing for what does not start with an imported name."""
        first, dot, rest = ast.unparse(callee).partition(".")
        if not re.fullmatch(r"[\w.]*", rest):
            return ""
        for node in nodes(self.outline.program.trees[self.outline.file_of(home)]):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                if (alias.asname or alias.name.partition(".")[0]) == first:
                    package = f"{node.module or ''}." if isinstance(node, ast.ImportFrom) else ""
                    return package + (alias.name if alias.asname else first) + dot + rest
        return ""
