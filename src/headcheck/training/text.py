"""What the text of one training part tells: the code that it reaches, and the lines to blame."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from ..harness.text import names
from ..harness.text.outline import Outline
from ..harness.text.syntax import Function, is_stub, methods, nodes, word, words
from ..loading import Definition
from ..tracing import Spot

# A part is run only if it keeps to these packages, and says none of these words.
_COMPUTING = "torch|numpy|math|random|einops|einx|scipy|tqdm|itertools|functools|operator|collections|copy|dataclasses"
_COMPUTING += "|typing|typingextensions|jaxtyping|warnings|logging|loguru|time|bisect|enum|abc|contextlib|future"
_WORK = "open|input|exec|(open)?memmap|(load|save)(z.*|txt)?|(to|from)file|genfromtxt|(read|write)(text|bytes)?|hub"
_WORK += "|dataloader|unlink|mkdir|rmdir|touch|sleep|filehandler|summarywriter|initprocessgroup"
_IMPLICIT = {"__init__", "__post_init__", "__call__", "forward"}  # methods that run without being named


@dataclass(frozen=True)
class Line:
    """A simple statement, or the head of an `if` or a loop."""

    node: ast.AST
    spot: Spot
    function: str
    conditional: bool  # it stands under an `if`

    def says(self, pattern: str) -> bool:
        return any(names.matches(pattern, name) for name in words(self.node))

    def calls(self, pattern: str) -> bool:
        return any(isinstance(node, ast.Call) and names.matches(pattern, word(node)) for node in nodes(self.node))

    def has(self, *kinds: type) -> bool:
        return any(isinstance(node, kinds) for node in nodes(self.node))

    def sets(self, pattern: str) -> bool:
        return any(names.matches(pattern, name) for target in self.targets for name in words(target))

    @property
    def targets(self) -> list[ast.expr]:
        return list(getattr(self.node, "targets", None) or filter(None, [getattr(self.node, "target", None)]))

    @property
    def bound(self) -> list[str]:
        """The local variables that it assigns or changes."""
        stored = (node for target in self.targets for node in getattr(target, "elts", [target]))
        held = (node.value if isinstance(node, ast.Subscript) else node for node in stored)
        return [node.id for node in held if isinstance(node, ast.Name)]

    @property
    def spots(self) -> list[Spot]:
        return [(self.spot[0], line) for line in range(self.spot[1], getattr(self.node, "end_lineno", 0) + 1)]

    @property
    def is_head(self) -> bool:
        return isinstance(self.node, ast.expr | ast.Assert | ast.Raise)

    @property
    def adds_one(self) -> bool:
        sums = (n for n in nodes(self.node) if isinstance(n, ast.BinOp | ast.AugAssign) and isinstance(n.op, ast.Add))
        return any(getattr(n.right if isinstance(n, ast.BinOp) else n.value, "value", 0) == 1 for n in sums)

    @property
    def computes(self) -> bool:
        """False where it only passes values on, or checks them."""
        calls = {word(node) for node in nodes(self.node) if isinstance(node, ast.Call)}
        works = self.has(ast.BinOp, ast.AugAssign) or calls - {"get", "dict", "float", "int", "getattr", "isinstance"}
        return bool(works) and self.function != "__init__" and not isinstance(self.node, ast.Assert | ast.Raise)


class Text:
    """`entries` are the methods of a class that will be called. A function is its own entry, with any `beside` it."""

    def __init__(
        self, outline: Outline, definition: Definition, entries: Iterable[str] = (), beside: Definition | None = None
    ) -> None:
        self.outline, self.definition, self.beside = outline, definition, beside
        self.functions: dict[Function, Definition] = {}  # all that it may run, the entries first
        self._reach(set(entries))
        self.words = frozenset(name for function in self.functions for name in words(function))
        self.nodes = [node for function in self.functions for part in function.body for node in nodes(part)]

    def _reach(self, said: set[str]) -> None:
        used, known = [self.definition, *filter(None, [self.beside])], -1
        while known < (known := len(self.functions) + len(used)):
            for definition in list(used):
                own = methods(definition.node) if definition.is_class else {"": definition.node}
                implicit = _IMPLICIT if definition is not self.definition else set()
                mentions = [*getattr(definition.node, "bases", [])]
                for name, function in own.items():
                    if isinstance(function, Function) and (not name or name in said | implicit):
                        self.functions[function] = definition
                        inside = [node for part in function.body for node in nodes(part)]
                        said |= {node.attr for node in inside if isinstance(node, ast.Attribute)}
                        mentions += _globals_in(function, self._imports(definition).keys())
                found = (self.outline.named(word(node), definition) for node in mentions)
                used += dict.fromkeys(other for other in found if other and other not in used)

    def _imports(self, definition: Definition) -> dict[str, str]:
        """The module behind each name that its file imports."""
        return _imports_in(self.outline.program.trees[self.outline.file_of(definition)])

    def says(self, pattern: str) -> bool:
        return any(names.matches(pattern, name) for name in self.words)

    def calls(self, pattern: str) -> bool:
        return any(isinstance(node, ast.Call) and names.matches(pattern, word(node)) for node in self.nodes)

    def has(self, *kinds: type) -> bool:
        return any(isinstance(node, kinds) for node in self.nodes)

    @property
    def is_stub(self) -> bool:
        return all(is_stub(function) for function in self.functions if function.name != "__init__")

    @cached_property
    def numbers(self) -> set[float]:
        """Those written in it, other than 0, 1, an epsilon or a stand-in for infinity. Each may be a new ingredient."""
        working = [
            node
            for line in self.lines
            if not isinstance(line.node, ast.Assert | ast.Raise)
            for node in nodes(line.node)
        ]
        negated = {node.operand for node in working if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)}
        constants = [n for n in working if isinstance(n, ast.Constant) and type(n.value) in (int, float)]
        found = {float(n.value) * (-1 if n in negated else 1) for n in constants}  # type: ignore[arg-type]
        return {number for number in found if 1e-4 < abs(number) < 1e8 and number not in (1, -1, -2)}

    def keys_of(self, name: str) -> list[str]:
        """The texts that a variable is indexed by."""
        taken = (word(node) for node in self.nodes if isinstance(node, ast.Subscript) and word(node.value) == name)
        return list(dict.fromkeys(filter(None, taken)))

    def lines_of(self, function: str) -> list[Line]:
        """Those of one of its own functions or methods."""
        own = [f for f, home in self.functions.items() if f.name == function and home in (self.definition, self.beside)]
        inside = set(nodes(own[0])) if own else set()
        return [line for line in self.lines if line.node in inside]

    def work(self) -> str:
        """Something that it does besides computing, such as opening a file. Such code is never run."""
        own = {part for file in self.outline.program.trees for part in file.replace("\\", "/")[:-3].split("/")[-2:]}
        for function, definition in self.functions.items():
            imports, inside = self._imports(definition), [node for part in function.body for node in nodes(part)]
            for node in inside:
                module = imports.get(node.id, "") if isinstance(node, ast.Name) else ""
                foreign = module and not names.matches(_COMPUTING, module.partition(".")[0])
                if foreign and module.rpartition(".")[2] not in own:
                    return module
                if isinstance(node, ast.Call) and names.matches(_WORK, word(node)):
                    return word(node)
        return ""

    @cached_property
    def free_names(self) -> list[str]:
        """The globals that it reads."""
        found = (node for function in self.functions for node in _globals_in(function, ()))
        return list(dict.fromkeys(map(word, found)))

    @cached_property
    def lines(self) -> list[Line]:
        return [
            Line(node, (self.outline.file_of(definition), node.lineno), function.name, conditional)
            for function, definition in self.functions.items()
            for node, conditional in _statements(function.body, False)
        ]

    def where(self, *tests: Callable[[Line], object], last: bool = False) -> Spot | None:
        """The first line that passes the first test that any line passes."""
        lines = self.lines[::-1] if last else self.lines
        return next((line.spot for test in tests for line in lines if test(line)), None)

    def returned(self, function: str = "") -> list[str]:
        """The names in the last `return` of a function, or of the first entry."""
        function = function or next(iter(self.functions)).name
        ends = [line.node for line in self.lines_of(function) if isinstance(line.node, ast.Return)]
        value = getattr(ends[-1], "value", None) if ends else None
        return [_subject_of(item) for item in getattr(value, "elts", [value] if value else [])]


def _subject_of(node: ast.AST) -> str:
    """`y` for `y`, `y.to(device)` and `torch.tensor(y)`."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        is_library = word(node.func.value) in ("torch", "np") and node.args
        return _subject_of(node.args[0] if is_library else node.func.value)
    return word(node)


def _globals_in(function: Function, modules: Iterable[str]) -> list[ast.expr]:
    """The names that a function reads and does not bind, and what it takes from these modules."""
    inside = [node for part in function.body for node in nodes(part)]
    bound = {node.arg for node in nodes(function) if isinstance(node, ast.arg)}
    bound |= {node.id for node in inside if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    taken = [node for node in inside if isinstance(node, ast.Attribute) and word(node.value) in modules]
    free = [node for node in inside if isinstance(node, ast.Name) and node.id not in bound]
    return [*free, *(node for node in taken if word(node.value) not in ("torch", "np", "F", "nn", "math"))]


def _statements(body: list[ast.stmt], conditional: bool) -> Iterator[tuple[ast.stmt | ast.expr, bool]]:
    for statement in body:
        blocks = [block for name in ("body", "orelse", "finalbody") if (block := getattr(statement, name, None))]
        head = getattr(statement, "test", None) or getattr(statement, "iter", None) if blocks else statement
        if head is not None and not (isinstance(head, ast.Expr) and isinstance(head.value, ast.Constant)):
            yield head, conditional
        for block in blocks:
            yield from _statements(block, conditional or isinstance(statement, ast.If))


@lru_cache(maxsize=64)
def _imports_in(tree: ast.Module) -> dict[str, str]:
    found = {}
    for node in nodes(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                found[alias.asname or alias.name.partition(".")[0]] = getattr(node, "module", None) or alias.name
    return found
