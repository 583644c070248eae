"""What a definition is meant to be, judged by its name and its words. Running it has the last say."""

from __future__ import annotations

import ast

from ...loading import Definition
from ..building.factories import product_of
from ..text import names
from ..text.outline import Outline
from ..text.syntax import calls_of, defaults_in, is_stub, methods, nodes, word, words

LIBRARY_ATTENTION = {"scaled_dot_product_attention", "MultiheadAttention", "multi_head_attention_forward"}
LIBRARY_BLOCKS = {"TransformerEncoderLayer", "TransformerDecoderLayer"}
PRODUCTS = {"matmul", "bmm", "einsum", "mm", "dot", "baddbmm"}
TRANSPOSES = {"T", "mT", "t", "transpose", "swapaxes", "permute", "einsum"}
HIDING = {"tril", "triu", "masked_fill", "masked_fill_", "inf"}
SCORE_WORDS = ".*(query|queries|qkv|attn|attention).*|q|att|wq|qproj|toq"
WRAPPERS = "(pre|post|add|addand)norm.*|.*(residual|sublayer|skip).*"
DRIVERS = ".*(predictor|lightning|lit|task|module|wrapper)"
DRIVER_METHODS = {"training_step", "validation_step"}
SCRIPT_WORDS = {"backward", "load", "from_pretrained", "open", "load_state_dict", "parse_args", "step"}
KERNEL_WORDS = {"triton", "program_id", "load_inline"}


def attends(definition: Definition) -> bool:
    """Whether its own lines compute attention."""
    said = words(definition.node)
    multiplies = said & PRODUCTS or any(isinstance(node, ast.MatMult) for node in nodes(definition.node))
    normalises = any("softmax" in name.lower() or name == "exp" for name in said)
    scored = any(names.matches(SCORE_WORDS, name) for name in said)
    return bool(said & LIBRARY_ATTENTION or (multiplies and normalises and scored)) or _is_shaped_so(definition)


def _is_shaped_so(definition: Definition) -> bool:
    """Attention under names that mean nothing to us, and perhaps with one of its steps left out."""
    has_layers = bool(words(definition.node) & {"Linear", "Conv1d"})
    for function in methods(definition.node).values() if definition.is_class else [definition.node]:
        said, every = words(function), nodes(function)
        products = sum(isinstance(n, ast.MatMult) or (isinstance(n, ast.Call) and word(n) in PRODUCTS) for n in every)
        takes_root = "sqrt" in said or any(getattr(node, "value", 0) == 0.5 for node in every)
        usual = [
            products > 1,
            bool(said & TRANSPOSES),
            any("softmax" in name.lower() or name == "exp" for name in said),
        ]
        telling = [takes_root, bool(said & HIDING), has_layers and usual[-1]]  # no plain network has one of these
        if products and any(telling) and sum(usual + telling) > 2 and getattr(function, "name", "") != "backward":
            return True
    return False


def looks_additive(definition: Definition) -> bool:
    said = {name.lower() for name in words(definition.node)}
    scored = "tanh" in said and any("softmax" in name for name in said) and not mentions(definition, "heads")
    return scored and not said & {"gru", "lstm", "rnn", "embedding", "sqrt"}


def mentions(definition: Definition, role: str) -> bool:
    return any(names.setting_role(name) == role for name in words(definition.node))


def has_waves(outline: Outline, definition: Definition) -> bool:
    """A table may have two sines, of which one was meant to be a cosine."""
    said = outline.vocabulary(definition)
    if {"sin", "cos"} <= said or said & {"polar", "view_as_complex"}:
        return True
    calls = outline.find(outline.closure(definition), lambda n: isinstance(n, ast.Call) and word(n) in ("sin", "cos"))
    return "arange" in said and bool(said & {"sin", "cos"}) and len(list(calls)) > 1


def rotary_step(outline: Outline, definition: Definition) -> int:
    """The smallest head of which the share that the code turns is a whole number of pairs."""
    settings = (node for node in outline.everything if isinstance(node, ast.AnnAssign | ast.arguments))
    own = [pair for node in settings for pair in defaults_in(node)]
    shares = [*((name, getattr(value, "value", None)) for name, value in own), *outline.literals.items()]
    said = outline.vocabulary(definition)
    for name, share in shares:
        if type(share) is float and name in said and names.matches(names.ROTARY_SHARES, name):
            return next((size for size in range(2, 22, 2) if share * size % 2 == 0), 2)
    return 2


def cuts_patches(outline: Outline, definition: Definition) -> bool:
    """Or else it may be handed them ready-made."""
    return any(name == "Conv2d" or names.setting_role(name) == "patch" for name in outline.vocabulary(definition))


def takes_images(outline: Outline, definition: Definition) -> bool:
    """It cuts patches, or has a convolution over pixels, and looks up no tokens."""
    said = outline.vocabulary(definition)
    cuts = cuts_patches(outline, definition) or any(
        names.setting_role(name) == "patches" for name in said - {"patches"}
    )
    return cuts and not any(mentions(used, "vocabulary") for used in outline.closure(definition))


def only_drives(outline: Outline, definition: Definition) -> bool:
    """Whether it trains, tests or samples from a model, and computes nothing itself."""
    own = methods(definition.node).keys()
    if not definition.is_class or attends(definition) or names.role_in(names.KINDS, definition.name):
        return False
    bases = outline.ancestry(definition)
    inherited = {name for base in bases if (found := outline.named(base, definition)) for name in methods(found.node)}
    is_module = any(outline.named(base, definition) is None for base in bases - {"object", "ABC"})
    is_layer = (own | inherited) & {"forward", "__call__", "encode", "attend"} or (is_module and not definition.problem)
    return not is_layer or bool(own & DRIVER_METHODS or names.matches(DRIVERS, definition.name))


def guess_kind(outline: Outline, definition: Definition, factory: Definition | None = None) -> str | None:
    if not definition.is_class:
        return _function_kind(outline, definition)
    if names.matches(f"{names.CONFIGS}|{WRAPPERS}|.*(cache|dataset|tokenizer|trainer)", definition.name):
        return None
    bases = outline.ancestry(definition)
    is_record = not methods(definition.node) and any(isinstance(node, ast.AnnAssign) for node in definition.node.body)
    if bases & {"TestCase", "Function"} or definition.name.startswith("Test") or is_record:
        return None
    if only_drives(outline, definition) and all(outline.named(base, definition) for base in bases - {"object", "ABC"}):
        return None
    named = names.role_in(names.KINDS, definition.name)
    if looks_additive(definition) and names.matches(".*(attention|attn|bahdanau).*", definition.name):
        return "additive"
    if named is None and "Sequential" in bases and "forward" not in methods(definition.node):
        layers = [word(node) for node in nodes(definition.node) if isinstance(node, ast.Call)]
        named = "feed_forward" if layers.count("Linear") == 2 and len(outline.closure(definition)) == 1 else None
    if named in ("feed_forward", "moe", "norm") and "Embedding" in words(definition.node):
        return None
    if named == "moe" and any(map(attends, outline.closure(definition))):
        named = None
    maker = factory or definition
    said, parts = words(definition.node), [part for part in outline.closure(maker) if part not in (maker, definition)]
    inner = {names.role_in(names.KINDS, part.name) for part in parts}
    inner |= _handed_in(definition) | {names.role_in(names.KINDS, name) for name in outline.undefined(definition)}
    holds_attention = any(map(attends, (definition, *parts))) or bool(inner & {"attention", "head", "multi_head"})
    library = bool(outline.vocabulary(definition) & LIBRARY_BLOCKS) or _uses_library_model(definition)
    holds_blocks = library or holds_attention or "block" in inner
    modules = [maker, *(part for part in parts if "forward" in methods(part.node))]
    embeds = "Embedding" in outline.vocabulary(maker) or any(mentions(module, "vocabulary") for module in modules)
    if holds_blocks and named not in ("attention", "head", "multi_head", "block") and takes_images(outline, definition):
        return "vision"
    if named == "gpt" or (
        holds_blocks and embeds and named not in ("attention", "head", "multi_head", "block", "rope")
    ):
        return "gpt"
    if named == "attention" or (named is None and attends(definition) and not _has_feed_forward(definition, inner)):
        return "multi_head" if mentions(definition, "heads") else "head"
    if named is None and holds_blocks:
        return "block" if library or _has_feed_forward(definition, inner) or "block" in inner else "multi_head"
    empty = all(is_stub(method) for name, method in methods(definition.node).items() if name != "__init__")
    if named is None and (empty or said & {"query", "key"}):
        return {"head": "head", "block": "block"}.get(names.plain(definition.name))
    return named


def _handed_in(definition: Definition) -> set[str | None]:
    """The kinds of part that its constructor takes, built or as a class, and that it calls."""
    constructor = methods(definition.node).get("__init__")
    taken = [argument.arg for argument in constructor.args.args] if constructor else []
    called = (name.removesuffix("_cls").removesuffix("_class") for name in taken if calls_of(definition.node, name))
    return {names.role_in(names.SUBMODULES, name) for name in called} & {"multi_head", "feed_forward"}


def _uses_library_model(definition: Definition) -> bool:
    return any(
        isinstance(n, ast.Attribute) and n.attr == "Transformer" and word(n.value) == "nn"
        for n in nodes(definition.node)
    )


def _has_feed_forward(definition: Definition, inner: set[str | None]) -> bool:
    activations = ".*(relu|gelu|silu)"
    return bool({"feed_forward", "moe"} & inner) or any(
        names.matches(activations, name) for name in words(definition.node)
    )


def _function_kind(outline: Outline, definition: Definition) -> str | None:
    assert isinstance(definition.node, ast.FunctionDef | ast.AsyncFunctionDef)
    arguments = [argument.arg for argument in definition.node.args.args]
    named = names.role_in(names.KINDS, definition.name)
    derivative = names.matches(".*(backward|bwd|backprop|grad|gradient|derivative).*", definition.name)
    if not arguments or derivative or words(definition.node) & SCRIPT_WORDS or product_of(outline, definition):
        return None
    if names.matches(names.CHORES, definition.name) or outline.vocabulary(definition) & KERNEL_WORDS:
        return None
    if named != "positions" and all(names.setting_role(name) for name in arguments) and len(arguments) > 1:
        return None  # it takes only sizes, so it makes a part and is none
    if named in ("softmax", "rope", "positions", "norm"):
        return named
    streams = {names.role_in(names.ARGUMENTS, name) for name in arguments} >= {"query", "key", "value"}
    attending = any(map(attends, outline.closure(definition)))
    if named in ("attention", "head") or (named is None and ((attending and streams) or _is_shaped_so(definition))):
        return "attention" if len(arguments) > 2 else None
    is_activation = named == "feed_forward" and len(arguments) - len(definition.node.args.defaults) < 2
    return named if len(arguments) > 1 and not is_activation else None


def halves(outline: Outline, definition: Definition) -> bool:
    """Whether it cuts some size in two, and so was not written for odd ones."""
    every = (node for used in outline.closure(definition) for node in nodes(used.node))
    divisors = [node.right for node in every if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv)]
    return any(isinstance(part, ast.Constant) and part.value == 2 for divisor in divisors for part in nodes(divisor))
