"""Faults of a block's wiring, and of how layers hold their parameters."""

from headcheck.faults.fault import BY_WIRING, Fault, group

PARAMETERS = group(
    "Parameters and modes",
    Fault(
        "module-built-in-forward",
        headline="A layer is created inside `forward`, so it gets new random weights on every call.",
        why="The optimiser never sees those weights, and they are thrown away after each step. That layer stays "
        "noise for ever.",
        fix="Build each layer once, in `__init__`, and keep it on `self`. `forward` should only call it.",
        confirmed="new weights were made while your forward pass ran",
    ),
    Fault(
        "modules-in-plain-list",
        headline="Layers are kept in a plain Python list, where PyTorch cannot find them.",
        why="They run, but they are not trained, saved, counted, moved by `.to()` or switched by `.eval()`.",
        fix="Wrap the list in `nn.ModuleList`. For bare parameters there is `nn.ParameterList`.",
        confirmed="layers that your code holds are missing from parameters()",
    ),
    Fault(
        "dropout-in-eval",
        headline="Dropout stays on in eval mode, so the same input gives different outputs.",
        why="Validation is noisy and looks worse than it is, and generation runs on a damaged model.",
        fix="Only an `nn.Dropout` made in `__init__` follows `.eval()` by itself. Give `F.dropout` the argument "
        "`training=self.training`, and give fused attention a `dropout_p` of 0 unless training.",
        confirmed="after eval(), dropout still ran, and two calls on the same input gave different outputs",
    ),
    Fault(
        "input-mutated",
        headline="The caller's tensor is changed in place.",
        why="Whoever still holds that tensor, such as a residual shortcut, gets the changed values. The backward "
        "pass may also refuse to run.",
        fix="`x += y` and methods that end in an underscore overwrite x. Write `x = x + y`, which makes a new tensor.",
        confirmed="the input held different numbers after the call",
    ),
    Fault(
        "gradient-cut",
        headline="The values are right, but gradients cannot flow back through part of the computation.",
        why="Whatever lies before the cut gets no learning signal by that path. The rest still trains, which "
        "hides the problem.",
        fix="Stay in torch operations from input to output. Look for `.detach()`, `.data`, `.item()`, `.numpy()`, "
        "`torch.tensor(x)` and `no_grad`.",
        confirmed="a gradient is missing or wrong, and this step's result carries none although its input does",
    ),
    Fault(
        "parameter-unused",
        headline="A layer is built, but never affects the output.",
        why="It is counted and saved, and never learns. Usually it means that a step of the computation was left out.",
        fix="Go through `__init__` and find each layer in `forward`. Check that it is called and that its result "
        "is used. Delete it if it is a leftover.",
        confirmed="a trace of the run shows no path from its weights to the output",
    ),
    Fault(
        "argument-ignored",
        headline="An argument or a setting has no effect.",
        why="Its default may happen to agree with what the code does. Whoever passes another value gets no error, and "
        "not what they asked for.",
        fix="Follow the name from the signature to the line that should use it. Look there for a number that was typed "
        "in its place. Delete it if it is a leftover.",
        confirmed="no line that was left out could use it, and another value gives exactly the same result",
        severity="warning",
    ),
    Fault(
        "weights-not-initialised",
        headline="A weight is made with `torch.empty` and never filled.",
        why="It starts from whatever was in memory: zeros on one run, huge numbers or NaN on the next.",
        fix="Fill it in `__init__`, with `nn.init.normal_` for example. If you only ever load it from a checkpoint, "
        "no harm is done.",
        confirmed="the weight still holds the mark that headcheck put in its memory",
        severity="warning",
    ),
    Fault(
        "buffer-not-registered",
        headline="A mask or table is stored as a plain attribute, so it does not follow the model in `.to()`.",
        why="All is well on the CPU. On a GPU the weights move and this tensor stays behind, which raises a "
        "device error.",
        fix='Store it with `self.register_buffer("name", tensor)`, or make it in `forward` on the input\'s device.',
        confirmed="the tensor is held by the module, but is neither a parameter nor a buffer",
        severity="warning",
    ),
)

WIRING = group(
    "Blocks",
    Fault(
        "residual-missing",
        headline="A sublayer has no residual shortcut: its output replaces its input, and should be added to it.",
        why="The shortcut carries each token, and its gradient, through the stack. Without it, a model of more "
        "than a few layers barely trains.",
        fix="Each sublayer proposes a change to x. A block has one `x + ...` for each sublayer.",
        confirmed=BY_WIRING,
    ),
    Fault(
        "residual-from-normed",
        headline="The shortcut carries the normalised tensor. In a pre-norm block it should carry x untouched.",
        why="The residual stream is rescaled at each step, so the clear path from the loss to the early layers is "
        "lost.",
        fix="Normalise only what goes into the sublayer: `x = x + sublayer(norm(x))`. Do not overwrite x with "
        "`norm(x)` first.",
        confirmed=BY_WIRING,
    ),
    Fault(
        "residual-stale-input",
        headline="The second shortcut adds the block's original input, not the result of the first step.",
        why="What attention found reaches the output only through the feed-forward, and drops out of the residual "
        "stream.",
        fix="There is one running x. Update it after attention, and add the feed-forward's output to that updated x.",
        confirmed=BY_WIRING,
    ),
    Fault(
        "norm-instance-shared",
        headline="One norm, with one set of learned weights, serves two sublayers in a row.",
        why="The two sublayers need different gains and biases, and are forced to pull on the same ones.",
        fix="Create one norm for each sublayer, and check that `forward` calls each of them once.",
        confirmed="the norms of two sublayers were traced back to the same weights",
    ),
    Fault(
        "norm-placement-mixed",
        headline="One sublayer has its norm before it, and the other has its norm after the shortcut.",
        why="It can train, but it is neither standard design. It loses pre-norm's clear gradient path, and fits "
        "no published weights.",
        fix="Use one form for both steps: pre-norm is `x + f(norm(x))`, and post-norm is `norm(x + f(x))`.",
        confirmed=BY_WIRING,
        severity="warning",
    ),
    Fault(
        "table-test-rows-leak",
        headline="Rows that are to be predicted influence other rows of the table.",
        why="A row's prediction then depends on which other rows are asked about at the same time, so test scores "
        "cannot be trusted.",
        fix="In attention across rows, the keys that everyone may see are the labelled rows. Hide the rows to be "
        "predicted as keys, not as queries.",
        confirmed="changing a row to be predicted changed the output for another row",
    ),
)
