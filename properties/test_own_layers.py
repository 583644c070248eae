"""A hand-written `Linear`, `Embedding`, dropout or activation does what PyTorch's does."""

from torch import Tensor

from headcheck.suite import Case, assert_finite, assert_same, finite, invariant, require
from headcheck.suite.training import Activation, Dropout, Embedding, Linear


def scaled_like(expected: Tensor, yours: Tensor) -> Tensor:
    """A layer may multiply its result by a positive constant, such as the root of its width."""
    times = float((yours * expected).sum() / expected.square().sum()) if yours.shape == expected.shape else 1.0
    return expected * (times if times > 1e-3 else 1.0)


@invariant(of="linear")
def test_matches_linear(linear: Linear, case: Case) -> None:
    """The output is the input times its matrix, plus its bias."""
    layer, x = linear.build(case), linear.input(case)
    matrix, bias = linear.matrix(layer).normal_(), linear.bias(layer)
    if bias is not None:
        bias.zero_()
    product = linear.call(layer, x)
    assert_same(product, scaled_like(x @ matrix, product), "PyTorch's")
    if bias is not None:
        bias.normal_()
        added = linear.call(layer, x) - product
        assert_same(added, scaled_like(bias.expand_as(added), added), "its bias")


@invariant(of="embedding")
def test_matches_embedding(embedding: Embedding, case: Case) -> None:
    """Each token gets its own row of the table."""
    layer, tokens = embedding.build(case), embedding.input(case)
    table = embedding.matrix(layer).normal_()
    yours = embedding.call(layer, tokens)
    assert_same(yours, scaled_like(table[tokens], yours), "that row")


@invariant(of="linear", when=lambda linear: linear.starts_hidden_layers, fault="init-units-alike")
def test_units_start_apart(linear: Linear, case: Case) -> None:
    """Its weights do not all start at one number.

    Units that start alike get the same gradient, and so stay alike. This is not tried if other code sets the weights,
    or if the layer may be only a model's last.
    """
    matrix = linear.matrix(linear.build(case))
    require(len(finite(matrix).unique()) > 1, f"Every weight is {float(matrix[0, 0]):g}.")


@invariant(of="activation")
def test_matches_its_name(activation: Activation, case: Case) -> None:
    """It equals PyTorch's function of that name. For GELU, the tanh and sigmoid forms pass too."""
    x, yours = activation.input(case), activation.run(case)
    nearest = min((form(x) for form in activation.forms), key=lambda right: float((right - yours).abs().max()))
    assert_same(yours, nearest, "PyTorch's", slack=0.4)


@invariant(of="dropout", when=lambda dropout: dropout.knows_its_mode, fault="dropout-in-eval")
def test_drops_nothing_in_evaluation(dropout: Dropout, case: Case) -> None:
    """In evaluation no number is dropped."""
    dropped = float((finite(dropout.run(case, training=False)) == 0).double().mean())
    require(not dropped, f"It drops {dropped:.0%} of them.")


@invariant(of="dropout", needs="drops_nothing_in_evaluation")
def test_keeps_the_mean(dropout: Dropout, case: Case) -> None:
    """In training it drops some numbers, and on average gives what it gives in evaluation.

    The next layer would otherwise meet numbers of another size once training is over.
    """
    yours = dropout.run(case)
    assert_finite(yours)
    require((yours == 0).any(), "It drops none.")
    if dropout.knows_its_mode:
        mean, expected = float(yours.mean()), float(dropout.run(case, training=False).mean())
        require(abs(mean - expected) < 0.15 * abs(expected), f"Yours {mean:.2f}, in evaluation {expected:.2f}.")
