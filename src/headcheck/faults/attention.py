"""Faults of attention's scores and heads."""

from headcheck.faults.fault import Fault, group

SCORES = group(
    "Attention scores",
    Fault(
        "key-reshaped",
        headline="The keys are reshaped where they need to be transposed.",
        why="The shapes fit, but each column holds pieces of several tokens, so a score no longer compares one "
        "query with one key.",
        fix="`view` and `reshape` keep the numbers in order and only cut them up differently. To swap two axes, "
        "use `transpose(-2, -1)`.",
    ),
    Fault(
        "weights-transposed",
        headline="The attention weights are transposed before they weight the values.",
        why="Each token then gathers from those that looked at it. Its shares no longer sum to 1, and under a causal "
        "mask they all come from the future.",
        fix="A row of weights belongs to one query and runs over the keys, as the values do. So it is "
        "`weights @ values`, with no transpose.",
    ),
    Fault(
        "softmax-missing",
        headline="The scores weight the values directly, without going through softmax.",
        why="Weights can be negative or huge and do not sum to 1, so the output grows with the length and "
        "training is unstable.",
        fix="Scores, softmax, then values. If you do call softmax, check that its result is the tensor that "
        "multiplies the values.",
    ),
    Fault(
        "scale-missing",
        headline="The attention scores are not scaled. They should be divided by the square root of the head size.",
        why="A dot product of n terms has a spread of about the root of n. Unscaled, softmax puts nearly all its "
        "weight on one key and passes back almost no gradient.",
        fix="Divide the scores by `sqrt(q.shape[-1])` before softmax, and keep the result.",
    ),
    Fault(
        "scale-by-model-width",
        headline="The scores are divided by the square root of the model width. It should be the square root of the "
        "head size.",
        why="The scores come out too small, so attention starts blurred and sharpens slowly. The loss still "
        "falls, which is why this slip so often goes unnoticed.",
        fix="The scale makes up for the number of terms in each dot product, and a head's dot product has only "
        "head size terms. Read it from the last axis of q, after the heads are split.",
    ),
    Fault(
        "scale-by-head-count",
        headline="The scores are divided by the square root of the number of heads. It should be the square root of "
        "the head size.",
        why="The scale no longer follows the size of the dot product. With a few large heads, softmax saturates "
        "and gradients fade.",
        fix="After the split, q is (batch, heads, length, head size). The scale comes from the last of those axes.",
    ),
    Fault(
        "scale-no-sqrt",
        headline="The scores are divided by the head size itself, not by its square root.",
        why="The scores shrink towards zero, so every token attends almost evenly and the model is slow to learn "
        "where to look.",
        fix="A dot product's variance grows with the head size, so its spread grows with the root. Divide by "
        "`head_size ** 0.5`, and check that you do so only once.",
    ),
    Fault(
        "scale-inverted",
        headline="The scores are multiplied by the square root of the head size. They should be divided by it.",
        why="Scores that were already too large get larger. Softmax picks one key, and almost no gradient reaches "
        "the queries and keys.",
        fix="Either divide by `head_size ** 0.5` or multiply by `head_size ** -0.5`. Dividing by the negative "
        "power turns it upside down.",
    ),
    Fault(
        "scale-after-softmax",
        headline="The scale is applied after softmax, so the weights no longer sum to 1.",
        why="Softmax still sees the large scores that the scale was meant to tame, and the output is shrunk as well.",
        fix="Scale the scores, then take softmax. Look at where the closing bracket falls.",
    ),
    Fault(
        "dropout-before-softmax",
        headline="Dropout is applied to the scores. It belongs on the weights, after softmax.",
        why="A score of 0 does not drop a key: it gives it a middling weight. Dropout on a masked score of minus "
        "infinity can also give NaN.",
        fix="Take softmax first, then drop some of the weights, then multiply by the values.",
        confirmed="a trace of the run shows dropout between the scores and the softmax",
    ),
)

HEADS = group(
    "Heads and shapes",
    Fault(
        "qkv-projection-reused",
        headline="One projection is used for two of the three roles: query, key and value.",
        why="What a token looks for, what it is found by and what it hands over can no longer be learned separately.",
        fix="Read the three lines that make q, k and v side by side. Each needs its own layer, or its own third "
        "of a fused one.",
        confirmed="two of the three were traced back to the same weights",
    ),
    Fault(
        "split-heads-no-transpose",
        headline="The heads are split by reshaping straight to (batch, heads, length, head size), which mixes up the "
        "tokens.",
        why="Each head receives pieces of the wrong tokens. A causal mask then hides the wrong things, and the "
        "future leaks.",
        fix="It takes two steps. Cut the last axis to get (batch, length, heads, head size), then swap the length "
        "and heads axes with `transpose`.",
    ),
    Fault(
        "merge-heads-no-transpose",
        headline="The heads are joined without first moving the length axis back, which mixes up the tokens.",
        why="Each output row is made from several tokens of one head, not from all heads of one token, so later "
        "tokens leak into earlier rows.",
        fix="Undo the split in reverse order: transpose to (batch, length, heads, head size), then reshape to "
        "(batch, length, width).",
    ),
    Fault(
        "samples-mixed",
        headline="One sample's output depends on another sample in the batch.",
        why="Predictions change with whatever shares the batch, so what is learned in batches does not hold for a "
        "single prompt.",
        fix="Follow the batch axis through each reshape, transpose and sum. Look also for a PyTorch layer that "
        "expects the length first and needs `batch_first=True`.",
        confirmed="changing one sample changed the output for another",
    ),
    Fault(
        "squeeze-drops-axis",
        headline="The code breaks when an axis has size 1: one sample, one token or one head.",
        why="Training on full batches works. Then a last short batch, or generating from a single token, fails or "
        "is silently wrong.",
        fix="A bare `squeeze()` removes every axis of size 1, also the ones that you need. Name the axis, as in "
        "`squeeze(-1)`.",
        confirmed="a `squeeze` drops more axes on the failing input than when every size is above 1",
    ),
    Fault(
        "size-hard-coded",
        headline="The code takes a size as an argument, but is only right for one value of it.",
        why="It works until you change the width or the heads. Then it crashes or, worse, computes something else.",
        fix="Look for a number or a global variable standing where the argument should be. Work out every size "
        "from the arguments or from the input's shape.",
        confirmed="it keeps to one size whatever it is given, and that number is typed in your code",
    ),
    Fault(
        "heads-do-not-divide",
        headline="A width that the number of heads does not divide is accepted, and then computed wrongly.",
        why="Whole-number division drops the remainder, so features are lost or land in the wrong head, with no "
        "message to tell you.",
        fix="Raise a ValueError in `__init__` when `width % heads` is not 0. Or project to `heads * head_size` "
        "features and back again.",
        confirmed="it accepted such a width, and its output is not attention at the inner width",
    ),
    Fault(
        "gqa-groups-mismatched",
        headline="The shared keys and the shared values are repeated in different orders.",
        why="A head chooses where to look using one group's keys, then reads another group's values.",
        fix="`repeat` gives a, b, a, b and `repeat_interleave` gives a, a, b, b. Either works, if keys and values "
        "both use it.",
        confirmed="the heads that share their key weights are not those that share their value weights",
    ),
    Fault(
        "heads-share-projection",
        headline="The input is split into heads first, and one small projection then serves every head.",
        why="It trains, but each head sees only its own slice of the features and all heads have the same "
        "weights, so they can specialise far less.",
        fix="Project first, from the whole width to the whole width, and split afterwards.",
        confirmed="the queries of several heads were traced back to the same weights",
        severity="warning",
    ),
)
