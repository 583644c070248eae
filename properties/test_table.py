"""In a table, rows and columns have no order, and the rows to be predicted must not inform any other."""

from headcheck.suite import Case, Subject, assert_apart, assert_same, cases, invariant


@invariant(of="table_block", cases=cases(min_keys=2))
def test_shuffling_columns_shuffles_the_output(subject: Subject, case: Case) -> None:
    """The order of the columns carries no meaning."""
    unit = subject.build(case)
    inputs = unit.input()
    assert_same(unit(inputs.but(x=inputs.x.roll(1, dims=2))), unit(inputs).roll(1, dims=2), "unshuffled")


@invariant(of="table_block", cases=cases(min_length=4))
def test_shuffling_rows_shuffles_the_output(subject: Subject, case: Case) -> None:
    """The order of the labelled rows carries no meaning, nor that of the others."""
    unit = subject.build(case)
    inputs = unit.input()
    order = [*reversed(range(case.cut)), *reversed(range(case.cut, case.length))]
    assert_same(unit(inputs.but(x=inputs.x[:, order])), unit(inputs)[:, order], "unshuffled")


@invariant(
    of="table_block",
    when=lambda subject: subject.signature.having("n_train"),
    cases=cases(min_length=3),
    fault="table-test-rows-leak",
)
def test_rows_to_predict_influence_no_other(subject: Subject, case: Case) -> None:
    """Changing a row that is to be predicted changes no other row.

    Otherwise a prediction depends on which other questions were asked with it.
    """
    unit, row = subject.build(case), case.cut
    inputs = unit.input()
    others = [at for at in range(case.length) if at != row]
    assert_same(unit(inputs.changed(row))[:, others], unit(inputs)[:, others], "before that row changed")


@invariant(of="table_block", cases=cases(min_length=2))
def test_labelled_rows_inform_the_others(subject: Subject, case: Case) -> None:
    """Changing the last labelled row changes the rows to be predicted."""
    unit = subject.build(case)
    inputs = unit.input()
    changed = inputs.changed(case.cut - 1)
    assert_apart(unit(changed)[:, -1], unit(inputs)[:, -1], "The last labelled row makes no difference.", 1e-12, 0)
