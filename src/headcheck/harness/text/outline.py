"""What the learner's text tells without being run: who uses whom, which words occur, and on which lines."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

from ...loading import Definition, Program
from ...tracing import Spot
from . import names
from .handing import find_handed, script_of
from .origins import Origins
from .syntax import methods, nodes, word, words


class Outline:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.definitions = program.definitions
        self._by_name: dict[str, list[Definition]] = {}
        for definition in self.definitions:
            self._by_name.setdefault(definition.name, []).append(definition)
        self._closures: dict[Definition, list[Definition]] = {}
        self._handed: dict[Definition, dict[str, Definition]] = {}
        self._script = script_of(program.trees.values())
        self._fields: dict[tuple[Definition, str], set[str]] = {}
        self._files = {
            id(node): file for file, tree in program.trees.items() for node in nodes(tree) if isinstance(node, ast.stmt)
        }

    def file_of(self, definition: Definition) -> str:
        return self._files[id(definition.node)]

    def named(self, name: str, near: Definition | None = None) -> Definition | None:
        """The definition that a name stands for: the one in the same file, or else one in the nearest folder."""
        found = self._by_name.get(name, [])
        if near is None or len(found) < 2:
            return found[0] if found else None
        file = self.file_of(near)
        imported = {part for node in nodes(self.program.trees[file]) for part in _imported_from(node, name)}
        return max(found, key=lambda d: (self.file_of(d) == file, d.place.file.rpartition("/")[2][:-3] in imported))

    def closure(self, definition: Definition) -> list[Definition]:
        """A definition, and all that it uses, directly or not."""
        if definition not in self._closures:
            found = [definition]
            for current in found:
                used = (
                    self.named(name, current) for name in sorted(words(current.node) - methods(current.node).keys())
                )
                every = (*used, *self.handed_in(current).values())
                found += dict.fromkeys(other for other in every if other is not None and other not in found)
            self._closures[definition] = found
        return self._closures[definition]

    def handed_in(self, definition: Definition) -> dict[str, Definition]:
        """The classes of the modules that a constructor takes ready-built, by argument."""
        if definition not in self._handed:
            self._handed[definition] = find_handed(definition, self._script, self.named)
        return self._handed[definition]

    def undefined(self, definition: Definition) -> set[str]:
        """The names that it calls, and that its file neither defines nor imports."""
        every = nodes(self.program.trees[self.file_of(definition)])
        bound = {node.asname or node.name for node in every if isinstance(node, ast.alias)}
        bound |= {
            word(node) for node in every if isinstance(node, ast.arg) or isinstance(getattr(node, "ctx", 0), ast.Store)
        }
        bound |= {node.name for node in every if isinstance(node, ast.ClassDef | ast.FunctionDef)}
        called = (node.func for node in nodes(definition.node) if isinstance(node, ast.Call))
        return set() if "*" in bound else {func.id for func in called if isinstance(func, ast.Name)} - bound

    def packages(self, definition: Definition) -> set[str]:
        """Those that its file imports."""
        imports = nodes(self.program.trees[self.file_of(definition)])
        modules = [alias.name for node in imports if isinstance(node, ast.Import) for alias in node.names]
        modules += [node.module or "" for node in imports if isinstance(node, ast.ImportFrom)]
        return {module.partition(".")[0] for module in modules}

    def ancestry(self, definition: Definition) -> set[str]:
        """The names of a class's bases, and of theirs."""
        found, waiting = set[str](), [definition]
        for current in waiting:
            for name in set(map(word, getattr(current.node, "bases", []))) - found:
                found.add(name)
                waiting += filter(None, [self.named(name, current)])
        return found

    def vocabulary(self, definition: Definition) -> set[str]:
        return {name for used in self.closure(definition) for name in words(used.node)}

    def find(self, definitions: Iterable[Definition], test: Callable[[Any], object]) -> Iterator[tuple[Any, Spot]]:
        """The nodes that pass a test, each definition from the top down."""
        for definition in definitions:
            found = [node for node in nodes(definition.node) if hasattr(node, "lineno") and test(node)]
            for node in sorted(found, key=lambda node: node.lineno):  # type: ignore[attr-defined]
                yield node, (self.file_of(definition), node.lineno)  # type: ignore[attr-defined]

    def typed_numbers(self, definition: Definition) -> list[tuple[int, Spot]]:
        """The whole numbers that are written out in its code, other than as defaults."""
        used = [d for d in self.closure(definition) if not names.matches(names.CONFIGS, d.name)]
        defaults = {n for d in used for f in nodes(d.node) if isinstance(f, ast.arguments) for n in f.defaults}
        found = self.find(used, lambda n: isinstance(n, ast.Constant) and type(n.value) is int and n not in defaults)
        return [(node.value, spot) for node, spot in found]

    def fields(self, definition: Definition, config: str = "") -> set[str]:
        """What the code reads from its config: `config.x`, `self.config.x` and `config["x"]`."""
        if (definition, config) not in self._fields:
            every = [node for used in self.closure(definition) for node in nodes(used.node)]
            holders = [(node, word(node.value)) for node in every if isinstance(node, (ast.Attribute, ast.Subscript))]
            read = {
                word(node) for node, name in holders if name and (name == config or names.matches(names.CONFIGS, name))
            }
            read |= {word(node) for node, name in holders if name in read & self.sections}
            read |= self._spread_into(definition, config)
            called = {
                word(node) for node in every if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
            }
            self._fields[definition, config] = read - {name for name in called if not names.setting_role(name)} - {""}
        return self._fields[definition, config]

    def _spread_into(self, definition: Definition, config: str) -> set[str]:
        """The required arguments, and the sizes, of each class that is built from `**config`."""
        wanted: set[str] = set()
        for call in (node for node in nodes(definition.node) if isinstance(node, ast.Call)):
            built = self.named(word(call), definition)
            constructor = methods(built.node).get("__init__") if built else None
            if constructor and any(not k.arg and word(k.value) == config for k in call.keywords):
                taken = [argument.arg for argument in constructor.args.args[1 + len(call.args) :]]
                required = taken[: -len(constructor.args.defaults) or None]
                sizes = (name for name in taken if names.setting_role(name) in ("width", "heads", "context", "dropout"))
                wanted |= {*required, *sizes} - {k.arg for k in call.keywords}
        return wanted

    def is_set_later(self, attribute: str) -> bool:
        """Whether some method sets this attribute, and no constructor or forward pass does."""
        setters = {
            name
            for definition in self.definitions
            for name, method in methods(definition.node).items()
            if any(word(node) == attribute and isinstance(getattr(node, "ctx", 0), ast.Store) for node in nodes(method))
        }
        return bool(setters) and not setters & {"__init__", "forward"}

    def holding(self, spot: Spot) -> Definition | None:
        inside = (d for d in self.definitions if d.node.lineno <= spot[1] <= (d.node.end_lineno or 0))
        return next((definition for definition in inside if self.file_of(definition) == spot[0]), None)

    @cached_property
    def sections(self) -> set[str]:
        """The fields of a config that hold more of it, as `model` does in `config["model"]["width"]`."""

        def is_field(node: ast.AST) -> bool:
            return isinstance(node, ast.Attribute | ast.Subscript) and names.matches(names.CONFIGS, word(node.value))

        reads = (n for n in self.everything if isinstance(n, ast.Attribute | ast.Subscript) and is_field(n.value))
        stores = (n for n in self.everything if isinstance(n, ast.Assign) and is_field(n.value))
        found = {word(node.value) for node in reads if names.setting_role(word(node))}
        found |= {word(node.value) for node in stores if names.matches(names.CONFIGS, word(node.targets[0]))}
        return {name for name in found if name == "model" or (name and not names.setting_role(name))}

    @cached_property
    def contexts(self) -> set[str]:
        """The names that are handed on as the longest input, or as the rows of a table, whatever they are called."""
        calls = [node for node in self.everything if isinstance(node, ast.Call)]
        named = (k.value for call in calls for k in call.keywords if names.setting_role(k.arg or "") == "context")
        return {word(node) for node in (*named, *(c.args[0] for c in calls if word(c) == "Embedding" and c.args))}

    @cached_property
    def origins(self) -> Origins:
        return Origins(self.program.trees)

    @cached_property
    def everything(self) -> list[ast.AST]:
        return [node for tree in self.program.trees.values() for node in nodes(tree)]

    @cached_property
    def bases(self) -> list[float]:
        """The numbers that could be the base of a sinusoid or a rotation."""
        numbers = [node.value for node in self.everything if isinstance(node, ast.Constant)]
        large = [float(n) for n in numbers if isinstance(n, (int, float)) and 100 <= n <= 1e7 and n % 100 == 0]
        raised = [float(n) for node in self.everything if (n := _number_raised(node)) >= 100]
        return list(dict.fromkeys([10000.0, *raised, *sorted(large, key=lambda n: -large.count(n))]))[:8]

    @cached_property
    def literals(self) -> dict[str, Any]:
        """The plain values that settings are given anywhere: in dicts, keywords, attributes and argparse."""
        found: dict[str, Any] = {}
        for node in self.everything:
            for name, value in _settings_in(node):
                with contextlib.suppress(ValueError, TypeError):
                    found.setdefault(name, ast.literal_eval(value))
        return found

    @cached_property
    def helpers(self) -> list[Definition]:
        """Classes that may be needed to build or call another, though it does not name them."""
        wanted = (
            names.CONFIGS,
            names.ARGUMENTS["cache"],
            *(names.KINDS[kind] for kind in (*names.SUBMODULES, "attention")),
        )
        classes = [definition for definition in self.definitions if definition.is_class]
        return [d for d in classes if "dataclass" in words(d.node) or any(names.matches(p, d.name) for p in wanted)]


def _imported_from(node: ast.AST, name: str) -> list[str]:
    is_source = isinstance(node, ast.ImportFrom) and any(alias.name in (name, "*") for alias in node.names)
    return (getattr(node, "module", None) or "").split(".") if is_source else []


def _settings_in(node: ast.AST) -> list[tuple[str, ast.expr]]:
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return [(str(key.value), value) for key, value in pairs if isinstance(key, ast.Constant)]
    if isinstance(node, ast.Call) and word(node) == "add_argument":
        flag = str(getattr(node.args[-1], "value", "")) if node.args else ""
        return [(flag.strip("-").replace("-", "_"), k.value) for k in node.keywords if k.arg == "default"]
    if isinstance(node, ast.Call) and word(node) in ("dict", "SimpleNamespace", "Namespace"):
        return [(keyword.arg, keyword.value) for keyword in node.keywords if keyword.arg]
    return []


def _number_raised(node: ast.AST) -> float:
    """The 512 in `512 ** x`, `pow(512, x)` or `log(512)`, and otherwise 0."""
    operand = None
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
        operand = node.left
    elif isinstance(node, ast.Call) and word(node) in ("pow", "power", "log") and node.args:
        operand = node.args[0]
    return operand.value if isinstance(operand, ast.Constant) and isinstance(operand.value, (int, float)) else 0
