"""Faults of the other kinds of attention: rotary, cross, tiled and cached."""

from headcheck.faults.fault import Fault, group

VARIANTS = group(
    "Rotary, cross and tiled attention",
    Fault(
        "rope-one-sided",
        headline="Only the queries, or only the keys, are rotated. Rotary positions need both.",
        why="The two rotations are meant to cancel, leaving only the distance between tokens. With one, a score "
        "depends on where in the text a token stands.",
        fix="Rotate q and k with the same function, each by its own position, and use both results in the scores.",
    ),
    Fault(
        "rope-on-values",
        headline="The values are rotated too. Rotary positions are only for queries and keys.",
        why="Nothing undoes the values' rotation, so the same words give a different output when they are moved "
        "along the text.",
        fix="Position should affect where a token looks, not what it receives. Leave v as it comes from its "
        "projection.",
    ),
    Fault(
        "cross-attn-wrong-source",
        headline="Cross-attention takes its queries, keys or values from the wrong sequence.",
        why="The decoder cannot look things up in the source, so it writes fluent text that has little to do with "
        "its input.",
        fix="The decoder asks and the encoder answers: queries come from the target, and both keys and values "
        "from the encoder's output. Check the order of the arguments at the call.",
        confirmed="its queries, keys and values were each traced back to the sequence that they come from",
    ),
    Fault(
        "cross-attn-wrong-mask",
        headline="Cross-attention uses the target's mask over the source's keys.",
        why="Early target tokens cannot see the end of the source, the source's padding is visible, and unequal "
        "lengths may crash.",
        fix="A mask describes the keys. In cross-attention the keys are the source, so use the source's padding "
        "mask, and no causal mask.",
    ),
    Fault(
        "cross-attn-assumes-square",
        headline="Attention only works when there are as many queries as keys.",
        why="A source and its target rarely have the same length, and during generation the target grows at every "
        "step.",
        fix="Keep two lengths. Reshape q with its own, and k and v with theirs. The scores are (queries, keys).",
        confirmed="it runs at equal lengths, and stops with an error at unequal ones",
    ),
    Fault(
        "online-rescale-wrong",
        headline="Tiled attention does not rescale its running sum or its running output when the maximum changes.",
        why="Tiles are added up in different units, so the result depends on the tile size. A test with a single "
        "tile cannot show it.",
        fix="All that you have gathered so far is relative to the old maximum. Multiply both the sum and the "
        "output by `exp(old_max - new_max)` before adding the new tile.",
        confirmed="the tiled formula without that rescaling reproduces your output",
    ),
    Fault(
        "online-ragged-tail",
        headline="Tiled attention mishandles the last tile when the tile size does not divide the length.",
        why="The last few tokens are dropped, or padding is counted as keys, at most lengths other than the ones "
        "that you tried.",
        fix="Step with `range(0, length, tile)`, and take each tile's size from the slice itself, since the last "
        "may be shorter.",
        confirmed="the tiled formula reproduces your output when the tiles fit exactly, and not otherwise",
    ),
)

CACHE = group(
    "The key-value cache",
    Fault(
        "cache-position-restarts",
        headline="With a cache, new tokens are given positions that start again from zero.",
        why="Training never uses the cache, so the loss is fine. In generation every new token seems to be the "
        "first, and the text falls apart.",
        fix="A new token's position is the number of tokens already cached. Read that number before you add the "
        "new keys.",
        confirmed="the new tokens get the queries or keys that they get with an empty cache",
    ),
    Fault(
        "cache-causal-top-left",
        headline="With a cache, the causal mask is lined up with the first key. It should be lined up with the last.",
        why="A single new token is treated as row 0, so it sees only the first token of the prompt.",
        fix="With `past` cached tokens, new query i may see keys 0 to `past + i`. PyTorch's `is_causal=True` "
        "assumes that `past` is 0, so build this mask yourself.",
        confirmed="the new tokens put all their weight on the first keys",
    ),
    Fault(
        "cache-window-wrong",
        headline="With a cache, the sliding window is not the one of a full pass.",
        why="The model is trained with one window and generates with another, so its text worsens once it is longer "
        "than the window.",
        fix="Measure the window from each query's true position, which is the number of cached tokens plus its row. "
        "Both edges of the band need that offset.",
        confirmed="a new token sees more or fewer keys through the cache than it does in a full pass",
    ),
    Fault(
        "cache-keys-rerotated",
        headline="Keys in the cache are rotated again at every step.",
        why="Old keys drift further from their true positions with each token, so generation starts well and then "
        "decays.",
        fix="Rotate each key once. Either rotate the new keys and then store them, or store plain keys and rotate "
        "a copy.",
        confirmed="the cached keys change between two calls, and keep their length",
    ),
)

EXPERTS_AND_IMAGES = group(
    "Experts and images",
    Fault(
        "moe-expert-overwritten",
        headline="Each token picks several experts, and one expert's output replaces the others'.",
        why="Only the expert that runs last counts, at a fraction of its weight. The others cost time and learn "
        "nothing from that token.",
        fix="Add each expert's share to the result, with `+=` or `index_add_`. Do not assign it.",
        confirmed="each token gets a share of exactly one of the experts that it picked",
    ),
    Fault(
        "moe-gate-mismatched",
        headline="An expert's output is weighted by the gate of another expert, or of another token.",
        why="The router learns only through the gates. With the wrong gate, it is rewarded for choices that it did "
        "not make.",
        fix="Pick the gates with the same indices that pick the experts, and keep the two in the same order through "
        "every sort and reshape.",
        confirmed="the measured shares of the experts are the router's numbers for other experts or tokens",
    ),
    Fault(
        "patches-scrambled",
        headline="The image is reshaped straight into patches, so a patch is not a square of it.",
        why="Each token is a strip of rows from one colour. The model still trains, but neighbouring pixels are no "
        "longer together, and it needs far more data.",
        fix="Split the height and the width each into two axes, permute so that a patch's own axes stand last, and "
        "only then flatten. A convolution whose stride is its size does all of that.",
        confirmed="numbered pixels show that the first patch is no whole rectangle of the image",
    ),
)
