"""Faults that stop code from running, and faults of the small parts."""

from headcheck.faults.fault import Fault, group

RUNNING = group(
    "Getting it to run",
    Fault(
        "crash",
        headline="The code stops with an error on valid input, or Python cannot read it.",
        why="Nothing that depends on this code can be checked, or trained, until it runs.",
        fix="Start from the line shown and the last line of the error. For a shape error, write down the shape of "
        "each tensor on that line, using sizes that all differ so that no two axes can be confused.",
        confirmed="reading or running it ended in the error shown",
    ),
    Fault(
        "not-written",
        headline="Not written yet: this part is still a placeholder.",
        why="A placeholder computes nothing, so it cannot pass, and whatever is built on it has to wait.",
        fix="Write the smallest parts first and check after each one. If you think this one is finished, make "
        "sure that the method is spelled `forward` and that every path through it ends in `return`.",
        confirmed="it has no working body, raises NotImplementedError or returns None",
    ),
    Fault(
        "global-state-changed",
        headline="The code changes one of PyTorch's settings for the whole program.",
        why="Every model and library in the same process inherits the setting, so results come to depend on what "
        "happened to run first.",
        fix="Keep calls such as `torch.set_default_dtype` in the script that trains, under `if __name__ == "
        '"__main__":`. Inside a layer, pass `dtype=` or `device=`, or use a `with` block that undoes the '
        "change.",
        confirmed="the setting was different after your code ran, and had to be put back",
        severity="warning",
    ),
)

SOFTMAX = group(
    "Softmax",
    Fault(
        "softmax-wrong-axis",
        headline="Softmax runs along the wrong axis. Each query's weights should sum to 1 over the keys.",
        why="The output is no longer an average of the values. Normalising over queries also lets later tokens "
        "affect earlier ones, even behind a causal mask, so the loss can look too good.",
        fix="Scores have the shape (..., queries, keys), so the keys are the last axis, however many come before. "
        "Use -1. In a hand-written softmax, keep the summed axis (`keepdims=True`) so that the division lines "
        "up with rows.",
    ),
    Fault(
        "softmax-overflow",
        headline="Softmax gives NaN or infinity on large scores: it does not subtract each row's own maximum first.",
        why="In float32, exp overflows above about 88. Scores grow as a model trains, so a healthy run turns to "
        "NaN without warning.",
        fix="Adding a constant to a row does not change its softmax. Subtract each row's maximum, and the largest "
        "term becomes exactly 1. One maximum for the whole tensor is not enough: a row far below it becomes 0 "
        "/ 0.",
        confirmed="your output is finite on ordinary scores, and NaN or infinite on large ones",
    ),
)

NORMS = group(
    "Norms and feed-forward",
    Fault(
        "norm-wrong-axis",
        headline="The norm takes its statistics across tokens or samples. Each token should be normalised over its own "
        "features.",
        why="A token's output then depends on other tokens, future ones included, or on whatever shares its "
        "batch. Training and generation see different numbers.",
        fix="For x of shape (batch, length, width), take the mean and variance over the last axis only, with "
        "`keepdim=True`: one pair of numbers for each token.",
        confirmed="changing the other tokens changed one token's output from the norm",
    ),
    Fault(
        "rmsnorm-wrong-statistic",
        headline="RMSNorm divides by the wrong quantity. It should be the root of the mean of the squares.",
        why="Activations leave the norm at the wrong size, often one that depends on the width, and published "
        "weights will not work.",
        fix="Read the name backwards: square, mean, root. No mean is subtracted, so `var` and `std` do not fit, "
        "and `sum` or `norm` grow with the width. `rsqrt` is one over the root, so multiply by it.",
    ),
    Fault(
        "norm-unbiased-variance",
        headline="The norm divides the variance by n - 1, where LayerNorm divides by n.",
        why="It still trains, because the learned gain absorbs the difference. But its outputs differ from "
        "PyTorch's, most at small widths, and so will those of any published weights that you load.",
        fix="`torch.var` and `torch.std` divide by n - 1 unless told otherwise. Pass `correction=0`, or take the "
        "mean of the squared deviations yourself.",
        severity="warning",
    ),
    Fault(
        "norm-eps-outside-sqrt",
        headline="The norm adds epsilon after the square root. PyTorch adds it to the variance, under the root.",
        why="It usually trains. On nearly constant rows the result differs from PyTorch's, and the gradient of a "
        "bare square root is unbounded near zero.",
        fix="Divide by `sqrt(variance + eps)`, so that the root never sees a zero.",
        severity="warning",
    ),
    Fault(
        "norm-eps-missing",
        headline="The norm has no epsilon, so a row with no spread gives NaN.",
        why="One such row, for example an all-zero padding vector, puts NaN in the loss and from there in every "
        "weight.",
        fix="Add a small number, such as 1e-5, under the square root.",
        confirmed="a row of zeros makes your output NaN or infinite",
        severity="warning",
    ),
    Fault(
        "ffn-activation-missing",
        headline="The feed-forward has no activation between its layers, so the two act as a single linear layer.",
        why="A linear map of a linear map is still linear. The wide hidden layer costs time and memory, and can "
        "learn nothing that one small matrix could not.",
        fix="Widen, bend, narrow: put ReLU or GELU between the two layers, and check that its result is what the "
        "second layer receives.",
    ),
    Fault(
        "ffn-activation-last",
        headline="The feed-forward's activation comes after its second layer. It belongs between the two.",
        why="Two layers with nothing between them collapse into one, and an output that is hardly ever negative "
        "can only push the residual stream one way.",
        fix="The order is linear, activation, linear. Leave the last layer's output as it is, so that it can both "
        "add and take away.",
        confirmed="your second layer gets the first one's output unchanged, and a further step follows it",
    ),
)

POSITIONS = group(
    "Position encodings",
    Fault(
        "sinusoid-wrong-frequency",
        headline="The sinusoidal table uses the wrong frequencies, or one wave where the other belongs.",
        why="The wavelengths no longer cover the range from neighbours to the whole context, or a sine and its "
        "cosine no longer form a pair, so distances are harder to learn.",
        fix="Pair number i has the angle `position / base ** (2 * i / width)`, for both its sine and its cosine. "
        "If your index already steps by 2, do not double it again, and divide with `/`, not `//`.",
        confirmed="your table holds waves of the position, and not the formula's sine and cosine of each frequency",
    ),
    Fault(
        "rope-wrong-axis",
        headline="Rotary angles follow the head's index, not the token's position.",
        why="Every token in a head is turned by the same angle, which cancels in the scores. The model learns "
        "nothing about order from it.",
        fix="Find the length axis at the moment you rotate: (batch, length, heads, head size) and (batch, heads, "
        "length, head size) need the angles shaped differently.",
    ),
    Fault(
        "rope-pairing-mixed",
        headline="The rotary angles are laid out for one way of pairing channels, and the channels are paired the "
        "other way.",
        why="The two channels of a pair get different angles, so the step is not a rotation: lengths change, and "
        "scores stop depending only on distance.",
        fix="Choose one pairing. Neighbours (0 with 1) need the angles a, a, b, b. Halves (0 with head size / 2) "
        "need a, b, a, b.",
    ),
)
