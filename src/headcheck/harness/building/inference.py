"""Works out what a size with an unknown name is, from what changing it does to the weights' shapes."""

from __future__ import annotations

from torch import nn

from ..case import Size
from ..errors import Crash, Unbound
from ..text import names
from ..weights import modules_in, walk
from .recipe import Recipe
from .supply import NOTHING

MOST_UNKNOWNS = 8
Shapes = dict[str, tuple[int, ...]]


def infer_roles(recipe: Recipe, size: Size) -> Recipe:
    """The same recipe, with a role for each unknown name whose effect is clear."""
    start: dict[str, int] = {}
    for _ in range(3):  # a constructor may only come to some names once it has values for others
        attempt = recipe.but(dict(start))
        shapes = _shapes(attempt, size)
        strange = attempt.supplier.strange if attempt.supplier else {}
        start |= {name: size.width if own is NOTHING else own for name, own in strange.items()}
        if not strange or (shapes is not None and NOTHING not in strange.values()):
            break
    if not start or len(start) > MOST_UNKNOWNS:
        return recipe
    for base in (start, dict.fromkeys(start, size.width)):
        attempt = recipe.but(dict(base))
        if (shapes := _shapes(attempt, size)) is not None and attempt.supplier:
            return recipe.but(_roles(recipe, size, base, shapes, attempt.supplier.used))
    for name in start:  # code that insists on sizes which multiply up builds with no other number
        numbers = range(size.head_size - 1, size.head_size + 2)
        if [n for n in numbers if _shapes(recipe.but({name: n}), size) is not None] == [size.head_size]:
            return recipe.but({name: "head_size"})
    return recipe


def _roles(recipe: Recipe, size: Size, base: dict[str, int], shapes: Shapes, known: set[str]) -> dict[str, str | int]:
    hints: dict[str, str | int] = {}
    for name, value in base.items():
        others = ((_shapes(recipe.but({**base, name: other}), size), other) for other in (value * 2, value // 2))
        role = next((_role(shapes, found, other > value) for found, other in others if found is not None), None)
        if role == "nothing" and value > max(32, size.width):  # the code's own number costs nothing, so it stays
            role = None
        if role == "nothing":  # the number of heads is the one size that changes no shape
            role = "heads" if value <= 32 and "heads" not in hints.values() else "context"
        if role == "layers" and names.matches(names.KINDS["moe"], recipe.definition.name):
            role = "experts"
        if role == "hidden" and value < 9:
            role = None
        if "width" not in {*known, *hints.values()} and value == size.width and role in (*known, "context"):
            role = "width"  # nothing else can be
        hints[name] = (
            value if role is None or (role in known and role not in ("hidden", "vocabulary", "divisor")) else role
        )
    return hints


def _role(before: Shapes, after: Shapes, grew: bool) -> str:
    changed = [name for name in before if after.get(name, before[name]) != before[name]]
    if len(before) != len(after):
        return "heads" if changed else "layers"
    if changed and all(sum(after[name]) < sum(before[name]) for name in changed) == grew:
        return "divisor"
    tables = [name for name in before if name.startswith("table")]
    matrices = [name for name in before if name.startswith("weight") and len(before[name]) > 1]
    if not changed:
        return "nothing"
    if all(name in changed for name in matrices + tables) and matrices + tables:
        return "width"
    with_head = any(name in changed for name in tables) and any(name in changed for name in matrices)
    if with_head or (tables and tables[0] in changed):
        return "vocabulary"
    if any(name in changed for name in matrices):
        return (
            "hidden" if len(changed) > 1 or "weight'" in changed[0] else "context"
        )  # a lone raw table holds positions
    return "width" if not matrices and not tables and changed[0].startswith("weight") else "context"


def _shapes(recipe: Recipe, size: Size) -> Shapes | None:
    try:
        root = recipe.make(size).root
    except (Crash, Unbound):
        return None
    shapes, tables = {}, {id(module.weight) for module in modules_in(root) if isinstance(module, nn.Embedding)}
    for path, member, holder in walk(root):
        if hasattr(member, "ndim") and not nn.parameter.is_lazy(member):
            fixed = isinstance(holder, nn.Module) and not isinstance(member, nn.Parameter)
            kind = "table" if id(member) in tables else "buffer" if fixed else "weight"
            shapes[f"{kind} {path}"] = tuple(member.shape)
    return shapes
