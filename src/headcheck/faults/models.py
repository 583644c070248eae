"""Faults of whole models: the stack, the loss and generation."""

from headcheck.faults.fault import Fault, group

MODELS = group(
    "Whole models",
    Fault(
        "position-never-added",
        headline="The model has a position table, but never adds it to the tokens.",
        why="Attention by itself does not know about order. The model is left with only the weak hints that a "
        "causal mask gives, if it has one.",
        fix="Add the position vectors to the token vectors, and check that this sum is what the first block receives.",
        confirmed="nothing is added to the tokens' embeddings",
    ),
    Fault(
        "position-on-batch-axis",
        headline="The position table is indexed by sample, not by position in the sequence.",
        why="All tokens of a sample get the same vector, so order is lost, and the output depends on a sample's "
        "place in the batch.",
        fix="Tokens are (batch, length), so the length is `shape[1]`. The position vectors should have the shape "
        "(length, width) or (1, length, width).",
        confirmed="what is added is the same for every token of a sample, and differs between samples",
    ),
    Fault(
        "position-index-not-slice",
        headline="Every token gets the same row of the position table.",
        why="A vector that is the same everywhere says nothing about order, and at the full context the index "
        "runs off the table.",
        fix="`table[length]` is one row. You want the first `length` rows: `table[:length]`, or a look-up of "
        "`arange(length)`.",
        confirmed="what is added is the same for every token of every sample",
    ),
    Fault(
        "layers-not-chained",
        headline="Every block reads the embeddings, not the output of the block before it.",
        why="However many layers you pay for, the model is one layer deep.",
        fix="The loop must feed its own result back in: `x = block(x)`, with the same name on both sides.",
        confirmed="a trace of the run shows two blocks reading one input, and the first one's result unused",
    ),
    Fault(
        "layers-share-instance",
        headline="The stack repeats one block object, so all its layers have the same weights.",
        why="The model has one layer's parameters, and far less capacity than its depth suggests.",
        fix="`[block] * n` lists the same object n times. Call the constructor once for each layer, inside the "
        "loop or comprehension.",
        confirmed="the same weights are used at more than one depth",
    ),
    Fault(
        "final-norm-missing",
        headline="The pre-norm stack has no norm between its last block and the output head.",
        why="Pre-norm blocks only ever add to the residual stream, so it grows with depth. The logits grow with "
        "it, and training is less stable.",
        fix="Apply one more norm after the last block. Post-norm blocks end in a norm already, and need none.",
        confirmed="a trace of the run shows the head reading the last pre-norm block's output directly",
    ),
    Fault(
        "weight-tying-broken",
        headline="The embedding and the output head start out equal, but they are two parameters, not one.",
        why="Each gets only its own gradient. Copies drift apart from the first step, and two parameters over the "
        "same memory are counted and updated twice.",
        fix="Share the parameter itself: `head.weight = embedding.weight`, with no `.data`, `.clone()` or new "
        "`nn.Parameter`.",
        confirmed="in a freshly built model the two matrices are equal, yet are separate parameters",
    ),
    Fault(
        "init-units-alike",
        headline="Every weight of this layer starts at the same number.",
        why="Units that start alike compute the same thing and get the same gradient, so they never come apart. From "
        "all zeros, a hidden layer gets no gradient at all.",
        fix="Draw each weight at random, with a standard deviation near 1 over the root of the number of inputs.",
        confirmed="a new layer's matrix holds one number, and nothing sets its units apart",
    ),
    Fault(
        "init-logits-too-large",
        headline="The untrained model's loss is far above the log of the vocabulary size.",
        why="A new model should guess about evenly. This one starts out confidently wrong, and spends its first "
        "steps unlearning that.",
        fix="Start with small output weights, such as a standard deviation of 0.02. `nn.Embedding` starts at 1, "
        "which is far too large for a tied head.",
        confirmed="on random tokens, a new model's loss is more than 2 above the log of the vocabulary size",
        severity="warning",
    ),
)

USING = group(
    "Loss and generation",
    Fault(
        "softmax-before-loss",
        headline="Probabilities are passed to a loss that expects logits, so softmax is applied twice.",
        why="Numbers between 0 and 1 make a nearly flat second softmax. The loss stalls near its starting value, "
        "however good the model is.",
        fix="`cross_entropy` does its own softmax. Give it the head's raw output, and take softmax only when you "
        "sample.",
    ),
    Fault(
        "loss-misaligned",
        headline="Logits and targets are flattened in different orders, so predictions are scored against the wrong "
        "targets.",
        why="The model is rewarded for unrelated tokens, and can learn little more than which tokens are common.",
        fix="Flatten (batch, length, vocabulary) to (batch * length, vocabulary) and the targets to (batch * "
        "length), with no transpose on just one of them.",
    ),
    Fault(
        "generate-crop-wrong",
        headline="Generation does not keep the latest tokens once the text is longer than the context.",
        why="Short samples look fine. Longer ones crash, or keep continuing the same old prefix.",
        fix="Give the model the end of the text, `tokens[:, -context:]`, and append the new token to the whole text.",
        confirmed="beyond the context length, generation stops with an error or goes on from the oldest tokens",
    ),
    Fault(
        "generate-wrong-position",
        headline="Generation does not read its prediction from the last position.",
        why="Every other position predicts a token that you already have, so a well-trained model repeats itself.",
        fix="Position i predicts token i + 1. The new token comes from `logits[:, -1]`.",
        confirmed="your generated tokens follow the logits of another position",
    ),
)
