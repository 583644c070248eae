"""What kinds of operation there are."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from numbers import Real

from ..tracing import Op, Value, ancestors

RESHAPES = {"view", "reshape", "flatten", "unflatten", "view_as", "reshape_as", "ravel"}
REPEATS = {"repeat", "repeat_interleave", "tile", "expand", "expand_as", "broadcast_to"}
# These leave every number where it is.
CASTS = {
    "contiguous", "clone", "copy", "to", "type", "type_as", "astype", "float", "double", "half", "bfloat16", "long",
    "cpu", "cuda", "detach", "data", "numpy", "from_numpy", "tensor", "as_tensor", "asarray", "array", "dropout",
    "ascontiguousarray", "nan_to_num",
}  # fmt: skip
JOINS = {"cat", "stack", "hstack", "vstack"}
WRITES = {"setitem", "alias", "index_copy", "index_put"}
# These move or copy numbers and compute nothing.
LAYOUT = RESHAPES | REPEATS | CASTS | JOINS | WRITES | {
    "transpose", "permute", "t", "T", "mT", "swapaxes", "swapdims", "moveaxis", "movedim", "squeeze", "unsqueeze",
    "expand_dims", "split", "chunk", "tensor_split", "array_split", "hsplit", "unbind", "narrow", "select", "getitem",
    "split_with_sizes", "index_select", "unfold",
}  # fmt: skip
CONTRACTIONS = {
    "matmul", "bmm", "mm", "mv", "dot", "einsum", "tensordot", "linear", "addmm", "baddbmm", "grouped_mm",
}  # fmt: skip
CONVOLUTIONS = {"conv1d", "conv2d"}
LOOKUPS = {"embedding", "getitem", "index_select", "take"}
LIBRARY_NORMS = {"layer_norm", "rms_norm", "batch_norm", "group_norm", "instance_norm"}
LENGTHS = {"norm", "normalize", "linalg_norm", "linalg_vector_norm"}
STATISTICS = LENGTHS | {"mean", "var", "std", "sum", "var_mean", "std_mean"}
EXPONENTIALS = {"softmax", "exp", "log_softmax", "logsumexp", "exp2"}
MAXIMA = {"max", "amax", "maximum"}
ARITHMETIC = {
    "add", "sub", "rsub", "mul", "div", "rdiv", "neg", "pow", "square", "sqrt", "rsqrt", "reciprocal", "floor_divide",
    "abs", "remainder",
}  # fmt: skip
ACTIVATIONS = {"relu", "gelu", "silu", "sigmoid", "tanh"}
RANKINGS = {"topk", "max", "argmax", "sort", "argsort"}
TRIANGLES = {"tril", "triu", "tri", "triu_indices", "tril_indices"}
COMPARISONS = {"lt", "le", "gt", "ge", "less", "less_equal", "greater_equal"}
RANDOM = {"uniform", "normal", "randn", "rand", "randn_like", "rand_like", "kaiming_uniform", "bernoulli"}


def is_projection(op: Op) -> bool:
    """An input times a weight matrix. A convolution counts where it reads one token at a time."""
    if op.name == "conv1d":
        return _reads_weights(op) and op.inputs[1].data.shape[-1] == 1
    return op.name in CONTRACTIONS and _reads_weights(op) and not is_lookup(op)


def is_product(op: Op) -> bool:
    """An input times an input: queries by keys, or weights by values."""
    return op.name in CONTRACTIONS and len(op.live_inputs) > 1 and op.outputs[0].size > 0


def is_lookup(op: Op) -> bool:
    """Rows of a table, picked by index or by a product with one-hot vectors."""
    if op.name in CONTRACTIONS and _reads_weights(op):
        maker = op.live_inputs[0].op
        while maker is not None and maker.name in LAYOUT and maker.live_inputs:
            maker = maker.live_inputs[0].op
        return maker is not None and maker.name == "one_hot"
    picks = op.name in LOOKUPS and len(op.live_inputs) == 1 and not op.live_inputs[0].is_real
    return picks and op.outputs[0].is_real


def is_bias(op: Op) -> bool:
    return op.name == "add" and _reads_weights(op)


def is_gain(op: Op) -> bool:
    """A product with one learned number, or with one for each channel."""
    learned = [value for value in op.inputs if value.learned]
    return op.name == "mul" and _reads_weights(op) and learned[0].size in (1, *learned[0].data.shape[-1:])


def is_affine(op: Op) -> bool:
    """Whether it keeps an affine map affine."""
    adds = op.name in ("add", "sub", "sum", "index_add", "scatter_add")
    return (
        adds
        or op.name in LAYOUT
        or is_projection(op)
        or (op.name == "mul" and len(op.live_inputs) == 1)
        or (factor(op) is not None)
    )


def _reads_weights(op: Op) -> bool:
    return len(op.live_inputs) == 1 and any(value.learned for value in op.inputs)


def number(operand: object) -> float | None:
    """An operand that is one fixed number."""
    if isinstance(operand, Value):
        fixed = (
            operand.size == 1 and not operand.live and not operand.learned and "complex" not in str(operand.data.dtype)
        )
        return float(operand.data.item()) if fixed else None
    return float(operand) if isinstance(operand, Real) else None


def factor(op: Op) -> float | None:
    """The number by which an operation multiplies its one input, if that is all it does."""
    if op.name == "neg":
        return -1.0
    if op.name not in ("mul", "div") or len(op.args) != 2 or op.kwargs.get("rounding_mode"):
        return None
    first, second = map(number, op.args)
    if op.name == "mul":
        return second if second is not None else first
    return 1 / second if second else None


def constants(op: Op) -> list[Value]:
    """The fixed tables among an operation's inputs: masks, sines and cosines."""
    return [value for value in op.inputs if not value.live and not value.learned and value.size > 1]


def reads_of(op: Op) -> list[Value]:
    """The inputs that carry the caller's numbers. An empty cache carries none."""
    return [value for value in op.inputs if value.origins and value.size]


def in_order(ops: Iterable[Op]) -> list[Op]:
    return sorted(set(ops), key=lambda op: op.index)


def flowing_into(values: Iterable[Value], stop: Collection[Value] = ()) -> list[Op]:
    """The operations whose numbers reach these values. Those that only make a mask or a ranking are left out."""
    return ancestors(values, stop, reads_of)


def before_layout(value: Value, stop: Collection[Value] = ()) -> Value:
    """The value that was only moved about to make this one."""
    while value not in stop and value.op is not None and value.op.name in LAYOUT:
        sources = reads_of(value.op)
        if value.op.name in ("alias", "setitem"):
            sources = sources[-1:]
        if len(set(sources)) != 1 or sources[0].is_real != value.is_real:
            break
        value = sources[0]
    return value
