"""Decides which top-level statements the definitions depend on."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator

from .steps import Chain, DefinitionNode, ImportNode, Link, Module, Step, chain_of, flatten, is_main_guard

# A definition looks like a part of a transformer if it has one of the first words and, unless it is a class with
# a forward pass, none of the second. Only such a definition can fail the file, or have tensors computed for it.
_PART_WORDS = frozenset(
    "bmm cos dot einsum exp gelu layer_norm matmul maximum mean polar relu rsqrt scaled_dot_product_attention "  # noqa: SIM905
    "sigmoid silu sin softmax sqrt std tanh tril triu var".split()
)
_SCRIPT_WORDS = frozenset(
    "DataLoader backward eval figure imshow open parse_args plot savefig show subplots train zero_grad".split()  # noqa: SIM905
)
_SELF_ALIAS = "sys.modules[__name__]"

Need = tuple[Module, Chain]  # an empty chain asks for the whole module


def looks_like_part(step: Step) -> bool:
    node = step.node
    if step.node in step.module.source.broken:
        return False
    if isinstance(node, ast.ClassDef):
        methods = {part.name for part in node.body if isinstance(part, ast.FunctionDef)}
        if "forward" in methods or any(chain_of(base)[-1:] == ("Module",) for base in node.bases):
            return True
    words = set()
    for part in ast.walk(node):
        if isinstance(part, ast.Call):
            words.add(getattr(part.func, "attr", None) or getattr(part.func, "id", None))
        elif isinstance(part, ast.MatMult):
            words.add("matmul")
    return bool(words & _PART_WORDS) and not words & _SCRIPT_WORDS


def definitions_in(modules: Iterable[Module]) -> list[Step]:
    return [step for module in modules for step in module.all_steps if isinstance(step.node, DefinitionNode)]


class Dependencies:
    def __init__(self, modules: list[Module]) -> None:
        self._providers = {module: _providers(module) for module in modules}
        self._patches = [step for module in modules for step in module.all_steps if _patches_sibling(step)]

    def needed_by(self, roots: Iterable[Step]) -> set[Step]:
        """The roots, and every step that they depend on."""
        kept: set[Step] = set()
        seen: set[Need] = set()
        steps, needs = [*roots, *self._patches], list[Need]()
        while steps or needs:
            if needs:
                if (need := needs.pop()) not in seen:
                    seen.add(need)
                    steps += self._steps_for(*need)
                    needs += self._onward(*need)
            elif (step := steps.pop()) not in kept:
                kept.add(step)
                steps += _companions(step)
                needs += _needs_of(step)
        return kept

    def _steps_for(self, module: Module, chain: Chain) -> list[Step]:
        providers = self._providers[module]
        if not chain:
            return [step for steps in providers.values() for step in steps if not _under_main(step)]
        return providers.get(chain[0], []) + providers.get("*", [])

    def _onward(self, module: Module, chain: Chain) -> Iterator[Need]:
        """Where a name leads, if it stands for one of the learner's modules or for something in one."""
        if not chain:
            return
        if chain[0] in module.children:
            yield module.children[chain[0]], chain[1:]
        for step in self._steps_for(module, chain):
            if isinstance(step.node, ImportNode):
                for link in step.links:
                    if link.name in (chain[0], "*"):
                        yield from _through(module, link, chain if link.name == "*" else chain[1:])
            elif _is_self_alias(step.node) and chain[1:]:
                yield module, chain[1:]


def _through(module: Module, link: Link, rest: Chain) -> Iterator[Need]:
    if link.bound_module in module.siblings:
        chain = (link.attribute, *rest) if link.attribute.isidentifier() else rest
        yield module.siblings[link.bound_module], chain[:8]  # cut, so that modules that import each other end


def _needs_of(step: Step) -> Iterator[Need]:
    yield from ((step.module, chain) for chain in step.reads)
    if not isinstance(step.node, ImportNode):
        for link in step.links:  # imports inside a function
            yield from _through(step.module, link, ())


def _companions(step: Step) -> list[Step]:
    """The block that holds a step and, for a `try`, the imports that decide which way it goes."""
    tried = flatten(step.blocks[0]) if isinstance(step.node, ast.Try) else ()
    return [*step.ancestors(), *(child for child in tried if isinstance(child.node, ImportNode))]


def _providers(module: Module) -> dict[str, list[Step]]:
    """For each global, the steps that bind or alter it. The main block counts only for names bound nowhere else."""
    providers = defaultdict(list)
    settled = {name for step in module.all_steps if not _under_main(step) for name in step.binds}
    foreign = {name for name, link in module.imports.items() if link.bound_module not in module.siblings}
    for step in module.all_steps:
        names = {*step.binds, *(step.changes - foreign)}
        for name in names - settled if _under_main(step) else names:
            providers[name].append(step)
    return dict(providers)


def _under_main(step: Step) -> bool:
    return any(is_main_guard(parent.node) for parent in step.ancestors())


def _is_self_alias(node: ast.stmt) -> bool:
    value = getattr(node, "value", None)
    return isinstance(value, ast.Subscript) and ast.unparse(value) == _SELF_ALIAS


def _patches_sibling(step: Step) -> bool:
    """Whether it is like `Attention.forward = forward`, for a class from another of the learner's files."""
    links = (step.module.imports.get(name) for name in step.changes)
    return (
        isinstance(step.node, ast.Assign)
        and isinstance(step.node.value, ast.Name | ast.Lambda)
        and not _under_main(step)
        and any(link and link.attribute and link.module in step.module.siblings for link in links)
    )
