"""Compiles one step, with a few changes. Line numbers stay as they were, and so do the trees that reports read.

- Compilers and run-time type checkers are taken off, so that the code can be traced.
- A GPU that is named in the code becomes the device being checked: see `devices.py`.
- Annotations become strings, so that they need no package.
- `type(x) == np.ndarray` becomes `isinstance`, since a traced array is of a subclass.
- Each expression that runs while the module loads goes through the gate, as `__value__(index)`.
- Functions get probes, which note what has run: see `coverage.py`.
"""

from __future__ import annotations

import ast
import pickle
import re
from types import CodeType

from .coverage import Probes
from .devices import Portable
from .steps import AssignmentNode, DefinitionNode, Module, Step

_WRAPPERS = re.compile(
    r"torch\.(compile|jit\.(script|script_method|script_if_tracing|ignore|unused|export)|(compiler|_dynamo)\.disable)"
    r"|numba\.n?jit|jaxtyping\.jaxtyped|beartype\.beartype|typeguard\.typechecked"
)


def compile_step(step: Step, expressions: list[CodeType], probes: bool) -> CodeType:
    """The step as code; for an `if`, its test. The expressions that were lifted out are added to `expressions`."""
    filename = str(step.module.source.path)
    original = step.node.test if isinstance(step.node, ast.If) else step.node
    node = _Plain(step.module).visit(pickle.loads(pickle.dumps(original)))  # many times quicker than deepcopy
    node = Portable(step.module).visit(node)
    node = ast.fix_missing_locations(Probes(filename).visit(node) if probes else node)
    lifter = _Lifter(filename, expressions)
    if isinstance(node, ast.expr):
        return _compile(ast.Expression(lifter.lift(node)), filename)
    if isinstance(node, AssignmentNode | DefinitionNode):
        lifter.statement(node)
    return _compile(ast.Module([node], []), filename)


def _compile(tree: ast.Module | ast.Expression, filename: str) -> CodeType:
    mode = "exec" if isinstance(tree, ast.Module) else "eval"
    return compile(tree, filename, mode, dont_inherit=True, optimize=0)


class _Plain(ast.NodeTransformer):
    def __init__(self, module: Module) -> None:
        self._module = module
        self._depth = 0  # of functions

    def _is_wrapper(self, node: ast.expr) -> bool:
        return bool(_WRAPPERS.fullmatch(self._module.full_name(node)))

    def _undecorate(self, node: ast.FunctionDef | ast.ClassDef) -> None:
        node.decorator_list = [
            item for item in node.decorator_list if not self._is_wrapper(getattr(item, "func", item))
        ]

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self._undecorate(node)
        node.returns = node.returns and _as_text(node.returns)
        self._depth += 1
        self.generic_visit(node)
        self._depth -= 1
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        self._undecorate(node)
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        node.annotation = node.annotation and _as_text(node.annotation)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if not self._depth:  # Python itself skips those of a function's variables
            node.annotation = _as_text(node.annotation)
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        left, kind = node.left, node.comparators[0]
        if isinstance(left, ast.Call) and ast.unparse(left.func) == "type" and ast.unparse(kind).endswith("ndarray"):
            test = ast.Call(ast.Name("isinstance", ast.Load()), [left.args[0], kind], [])
            node.left, node.comparators[0] = test, ast.Constant(True)
            ast.fix_missing_locations(node)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if node.args and self._is_wrapper(node.func):
            return self.visit(node.args[0])  # type: ignore[no-any-return]
        return self.generic_visit(node)


def _as_text(node: ast.expr) -> ast.expr:
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return node if is_text else ast.copy_location(ast.Constant(ast.unparse(node)), node)


class _Lifter:
    def __init__(self, filename: str, expressions: list[CodeType]) -> None:
        self._filename, self._expressions = filename, expressions

    def statement(self, node: ast.AST) -> None:
        """Lift what runs when the statement does: values and defaults, but not the bodies of functions."""
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            node.args.defaults = [self.lift(value) for value in node.args.defaults]
            node.args.kw_defaults = [value and self.lift(value) for value in node.args.kw_defaults]
            return
        for name in ("value", "test", "iter", "context_expr"):
            if isinstance(value := getattr(node, name, None), ast.expr):
                setattr(node, name, self.lift(value))
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.stmt | ast.withitem | ast.ExceptHandler):
                self.statement(child)

    def lift(self, node: ast.expr) -> ast.expr:
        """Entries and keywords are lifted one by one, so that a config survives one value that is not known."""
        if isinstance(node, ast.Constant | ast.Lambda | ast.Starred):
            return node
        if isinstance(node, ast.Dict):
            node.values = [
                self.lift(value) if key else value for key, value in zip(node.keys, node.values, strict=True)
            ]
        elif isinstance(node, ast.Tuple):
            node.elts = [self.lift(value) for value in node.elts]
        elif isinstance(node, ast.Call):
            for keyword in node.keywords:
                keyword.value = self.lift(keyword.value) if keyword.arg else keyword.value
        self._expressions.append(_compile(ast.Expression(node), self._filename))
        call = ast.Call(ast.Name("__value__", ast.Load()), [ast.Constant(len(self._expressions) - 1)], [])
        return ast.fix_missing_locations(ast.copy_location(call, node))
