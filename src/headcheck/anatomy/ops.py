"""What kinds of operation there are."""

from __future__ import annotations

from collections.abc import Collection
from numbers import Real

from ..tracing import Op, Value

RESHAPES = {"view", "reshape", "flatten", "unflatten", "view_as", "reshape_as", "ravel"}
REPEATS = {"repeat", "repeat_interleave", "tile", "expand", "expand_as", "broadcast_to"}
# These move or copy numbers and compute nothing.
LAYOUT = RESHAPES | REPEATS | {
    "transpose", "permute", "t", "T", "mT", "swapaxes", "swapdims", "moveaxis", "movedim", "squeeze", "unsqueeze",
    "expand_dims", "split", "chunk", "tensor_split", "array_split", "hsplit", "unbind", "narrow", "select", "getitem",
    "setitem", "alias", "cat", "stack", "hstack", "vstack", "contiguous", "clone", "copy", "to", "type", "type_as",
    "astype", "float", "double", "half", "bfloat16", "long", "cpu", "detach", "data", "numpy", "from_numpy", "tensor",
    "as_tensor", "asarray", "array", "dropout", "index_copy",
}  # fmt: skip
CONTRACTIONS = {"matmul", "bmm", "mm", "mv", "dot", "einsum", "tensordot", "linear", "addmm", "baddbmm", "conv1d"}
LOOKUPS = {"embedding", "getitem", "index_select", "take"}
LIBRARY_NORMS = {"layer_norm", "rms_norm", "batch_norm", "group_norm", "instance_norm"}
STATISTICS = {
    "mean", "var", "std", "sum", "var_mean", "std_mean", "norm", "normalize", "linalg_norm", "linalg_vector_norm",
}  # fmt: skip
EXPONENTIALS = {"softmax", "exp", "log_softmax", "logsumexp", "exp2"}
TRIANGLES = {"tril", "triu", "tri", "triu_indices", "tril_indices"}
COMPARISONS = {"lt", "le", "gt", "ge", "less", "less_equal", "greater_equal"}
RANDOM = {"uniform", "normal", "randn", "rand", "randn_like", "rand_like", "kaiming_uniform", "bernoulli"}
RARE_ACTIVATIONS = {"rrelu", "relu6", "hardtanh", "celu", "softsign", "log_sigmoid", "hardsigmoid", "tanhshrink"}


def is_projection(op: Op) -> bool:
    """An input times a weight matrix."""
    return op.name in CONTRACTIONS and _reads_weights(op) and not is_lookup(op)


def is_product(op: Op) -> bool:
    """An input times an input: queries by keys, or weights by values."""
    return op.name in CONTRACTIONS and len(op.live_inputs) == 2 and op.outputs[0].size > 0


def is_lookup(op: Op) -> bool:
    """Rows of a table, picked by index or by a product with one-hot vectors."""
    if op.name in CONTRACTIONS and _reads_weights(op):
        maker = before_layout(op.live_inputs[0]).op
        return maker is not None and maker.name == "one_hot"
    return op.name in LOOKUPS and _reads_weights(op)


def is_bias(op: Op) -> bool:
    return op.name == "add" and _reads_weights(op)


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


def before_layout(value: Value, stop: Collection[Value] = ()) -> Value:
    """The value that was only moved about to make this one."""
    while value not in stop and value.op is not None and value.op.name in LAYOUT:
        sources = [source for source in value.op.live_inputs if source.size]
        if value.op.name in ("alias", "setitem"):
            sources = sources[-1:]
        if len(set(sources)) != 1:
            break
        value = sources[0]
    return value
