"""The other checks leave a component's options as they are. These try each one."""

from headcheck.suite import (
    ATTENTIONS,
    BLOCKS,
    EVERY_KIND,
    WHOLE,
    Case,
    Subject,
    invariant,
    require,
)
from headcheck.suite.heeding import ignored, worth_changing
from headcheck.suite.options import only_once
from headcheck.suite.switching import first_flaw, worth_switching


@invariant(
    of=["norm", "positions", "feed_forward", "moe", *ATTENTIONS, *BLOCKS, *WHOLE],
    when=worth_switching,
    needs=["matches_pytorch", "matches_sdpa"],
)
def test_holds_with_each_option_on(subject: Subject, case: Case) -> None:
    """With an option switched on, such as rotary positions, each stage is still a valid form.

    A branch that is off by default is the one that nobody has run. A window that defaults to None is also left at that.
    """
    only_once(subject, case)
    flaw = first_flaw(subject)
    require(flaw is None, f"With {flaw.option}: {flaw.message}" if flaw else "")


@invariant(of=EVERY_KIND, when=worth_changing, fault="argument-ignored")
def test_each_option_has_an_effect(subject: Subject, case: Case) -> None:
    """Each switch, rate of dropout, epsilon, rotary base, axis and list of positions that it takes is used.

    Whoever sets one that is ignored gets no error, and a model other than the one that they asked for.
    """
    only_once(subject, case)
    idle = [f"`{option.name}`" for option in ignored(subject)]
    require(not idle, f"Another value of {' or '.join(idle)} gives exactly the same result.")
