"""The escape hatch: a function for the learner to paste, which says how a class is built."""

from __future__ import annotations

from ...loading import MissingImport, Unavailable
from ..building.factories import PREFIX
from ..harness import Harness
from ..text import names
from ..text.syntax import methods

# The builder's own arguments, by role.
SIZES = {"width": "width", "heads": "heads", "layers": "layers", "vocabulary": "vocab_size", "context": "context"}
FILLED = {
    **SIZES, "head_size": "width // heads", "kv_heads": "heads", "hidden": "4 * width", "dropout": "0.0", "pad": "0",
    "device": '"cpu"', "eps": "1e-5", "bias": "True", "layer_id": "0", "causal": "True",
}  # fmt: skip


def builder_for(subject: Harness) -> str:
    """Filled in as far as the names are known. It is empty where building is not what failed."""
    constructor, supplier = methods(subject.definition.node).get("__init__"), subject.recipe.supplier
    if constructor is None or supplier is None or subject.root is not None or subject.recipe.is_live:
        return ""
    if not _would_help(subject):
        return ""
    taken = [argument.arg for argument in constructor.args.args[1:]]
    optional = taken[len(taken) - len(constructor.args.defaults) :]
    values = {
        name: FILLED.get(str(subject.recipe.hints.get(name) or names.setting_role(name, taken, short=True)))
        for name in taken
    }
    lines = [
        f"        {name}={value}," if value else f"        {name}=...,  # fill this in"
        for name, value in values.items()
        if value or name not in optional
    ]
    name = subject.definition.name
    return "\n".join([f"def {PREFIX}_{name}({', '.join(SIZES.values())}):", f"    return {name}(", *lines, "    )"])


def _would_help(subject: Harness) -> bool:
    """A builder says what the constructor is given. It supplies no package, GPU or global, and no way to call."""
    constructor, failure = methods(subject.definition.node)["__init__"], subject.failure
    if isinstance(getattr(failure, "__cause__", None), MissingImport | Unavailable | NameError):
        return False
    if len(constructor.args.args) < 2 and not (constructor.args.kwonlyargs or constructor.args.kwarg):
        return False
    return bool(subject.signature.roles) or not subject.recipe.was_built
