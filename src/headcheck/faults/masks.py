"""Faults of causal masks, padding masks and windows."""

from headcheck.faults.fault import Fault, group

MASKS = group(
    "Masks",
    Fault(
        "mask-ignored",
        headline="A mask has no effect: tokens attend to positions that should be hidden.",
        why="Without its causal mask a model reads the answer, so the loss drops very fast and the generated text "
        "is nonsense. Without a padding mask, results depend on how much padding there is.",
        fix="Follow the mask from where it is made to the scores. Every call on the way must pass it on, and "
        "`masked_fill` returns a new tensor, which you must keep.",
        confirmed="the formula without that mask reproduces your output",
    ),
    Fault(
        "causal-inverted",
        headline="The causal mask is the wrong way round: it hides the past and shows the future.",
        why="Each token sees the very tokens that it must predict, and none of those that it will have when "
        "generating.",
        fix="Rows are queries and columns are keys. Print a 3 by 3 mask: the lower triangle and the diagonal must "
        "stay, and the rest must go.",
    ),
    Fault(
        "causal-leaks-next",
        headline="The causal mask is off by one: each token can also see the next token.",
        why="The next token is the answer. The model learns to copy it, reaches a very low loss, and cannot generate.",
        fix="Query i may see keys 0 to i. Keep `tril(diagonal=0)`, or hide `triu(diagonal=1)`.",
    ),
    Fault(
        "causal-excludes-self",
        headline="The causal mask hides the diagonal too, so a token cannot attend to itself.",
        why="The first token is left with nothing to look at. Its row becomes NaN or, with a finite fill, spreads "
        "evenly over the future.",
        fix="Hide only the keys that come strictly later: `triu(diagonal=1)`, not `triu(diagonal=0)`.",
    ),
    Fault(
        "causal-only-in-training",
        headline="The causal mask is applied in training mode, but not in eval mode.",
        why="The validation loss is measured with the answers in view, and generation runs a different model from "
        "the one that was trained.",
        fix="Dropout depends on `self.training`. Causality does not: apply the mask in both modes.",
        confirmed="the causal formula reproduces your output after train(), and the unmasked one after eval()",
    ),
    Fault(
        "causal-lost-with-padding",
        headline="The causal mask and the padding mask do not work together: using one switches the other off.",
        why="The model is right on simple inputs, then sees the future, or the padding, as soon as real batches "
        "arrive.",
        fix="A key is visible only if both masks allow it. Combine them, or apply one after the other, with no "
        "`else` between them.",
        confirmed="one mask works alone, and when both are given the formula without it reproduces your output",
    ),
    Fault(
        "mask-fill-near-zero",
        headline="Hidden scores are set to zero, or nearly zero. They should be set to minus infinity.",
        why="exp(0) is 1, so a hidden key still gets a fair share of the weight, and its value leaks through.",
        fix='Softmax gives no weight only to a very negative score. Fill with `float("-inf")`. Note that -1e-9 is '
        "tiny, while -1e9 is huge.",
    ),
    Fault(
        "softcap-after-mask",
        headline="The soft cap is applied after the mask, so hidden keys get a weight again.",
        why="`tanh` turns minus infinity into -1, so a hidden score becomes only minus the cap. Once real scores sink "
        "that low, the model reads the tokens that it must not see.",
        fix="Cap the scores first, and hide keys last, just before the softmax.",
        confirmed="the cap follows the mask in the trace, and the hidden scores are finite",
    ),
    Fault(
        "distance-bias-inverted",
        headline="The bias by distance has the wrong sign: it favours far tokens over near ones.",
        why="A penalty such as ALiBi's is the model's only sense of order. Turned round, it draws every head to the "
        "start of the text, and more strongly the longer the text is.",
        fix="The bias should be 0 for the token itself, and fall as the key gets further away. Check which way round "
        "the positions are subtracted, and whether the result is added or taken off.",
        confirmed="with all products at zero, the scores rise with the distance in every head",
    ),
    Fault(
        "mask-binary-added",
        headline="A mask of zeros and ones is added to the scores, which nudges them and hides nothing.",
        why="Adding 1 changes a weight by a factor of less than 3, so every hidden key is still seen.",
        fix="A mask that is added must hold 0 and minus infinity. A mask of True and False is for `masked_fill`. "
        "PyTorch's own attention adds any mask of floats, so give it booleans.",
    ),
    Fault(
        "mask-after-softmax",
        headline="The mask is applied after softmax, so the remaining weights no longer sum to 1.",
        why="The hidden keys have already taken their share of the total, so they still affect the output, "
        "through the size of the other weights.",
        fix="Mask the scores with minus infinity first. Softmax then shares all the weight among the visible keys.",
    ),
    Fault(
        "mask-not-cropped",
        headline="A stored mask or position table is not cut to the length of the input.",
        why="Training on full-length windows works, but shorter inputs fail, and generation starts with a short input.",
        fix="Read the length from the input on every call, and slice: `mask[:length, :length]` or `table[:length]`.",
        confirmed="it runs at the full context length, and stops with an error on shorter inputs",
    ),
    Fault(
        "padding-mask-on-queries",
        headline="The padding mask hides rows (queries). It should hide columns (keys).",
        why="Real tokens still read the padding, so a sentence's result depends on how much it was padded.",
        fix="Line the mask up with the last axis of the scores: from (batch, keys) to (batch, 1, 1, keys).",
        confirmed="the formula without the mask reproduces your output for real tokens, and not for padding",
    ),
    Fault(
        "padding-mask-wrong-ids",
        headline="The padding mask is made from the wrong tokens, or looks for the wrong pad id.",
        why="Padding is read and real tokens are hidden. It goes unseen for as long as both sequences happen to have "
        "the same length and the same pad id.",
        fix="A mask hides keys. Make it from the ids of the sequence that the keys come from, compared with that "
        "sequence's own pad id.",
        confirmed="a trace of the run follows the mask back to that comparison",
    ),
    Fault(
        "padding-in-pooling",
        headline="The classifier pools its padding together with the real tokens.",
        why="A sentence's result depends on how long the others in its batch are.",
        fix="Multiply the vectors by the mask, sum them, and divide by the number of real tokens.",
        confirmed="the real tokens' vectors do not change with the padding, and the result does",
        severity="warning",
    ),
    Fault(
        "mask-wrong-sample",
        headline="One sample's mask is applied to another sample, or is lined up with the heads.",
        why="Real tokens are hidden and padding is seen. When the batch size equals the number of heads, there is "
        "not even an error.",
        fix="Broadcasting matches axes from the right. Against scores of (batch, heads, queries, keys), give the "
        "mask four axes, with a 1 for the heads.",
    ),
    Fault(
        "window-ignored",
        headline="The sliding window has no effect: tokens attend further back than it allows.",
        why="The model comes to rely on distant tokens, and changes its behaviour once a cache keeps only the window.",
        fix="A key is visible when it is not in the future and is also close enough. Build both conditions from "
        "`query position - key position`.",
        confirmed="the formula without the window reproduces your output",
    ),
    Fault(
        "mask-fill-too-weak",
        headline="Hidden scores are filled with a number that is not negative enough: large scores overcome it.",
        why="It works while scores are small. If they grow during training, hidden tokens start to leak with no "
        "sign of it.",
        fix='Fill with `float("-inf")`, or with `torch.finfo(scores.dtype).min`.',
        confirmed="the fill is -1e4 or nearer zero, and on large scores your output differs from PyTorch's",
        severity="warning",
    ),
    Fault(
        "mask-fill-half-overflow",
        headline="The number that fills hidden scores does not fit in float16.",
        why="It is fine in float32. In half precision, whose range ends at 65,504, it raises an error or turns "
        "into infinity.",
        fix='`torch.finfo(scores.dtype).min` and `float("-inf")` fit every floating-point type.',
        confirmed="the fill lies outside the range of float16",
        severity="note",
    ),
    Fault(
        "fully-masked-row-nan",
        headline="A mask that hides every key from a query gives NaN.",
        why="This is common, and harmless until such a row occurs, as it does with left padding under a causal "
        "mask. Then the NaN spreads to the loss.",
        fix="Softmax over nothing is 0 / 0. If your data can hold such rows, let each token always see itself, or "
        "set those rows' weights to zero.",
        confirmed="hiding a whole row made your output NaN",
        severity="note",
    ),
)
