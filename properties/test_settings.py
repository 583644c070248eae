"""The other checks choose the settings themselves. These look at the ones that the code chooses."""

from torch import nn

from headcheck.suite import BLOCKS, WHOLE, Case, Subject, invariant, require, some
from headcheck.suite.uses import modules_in, names, parameters

NORM_FIRST = "(use)?prenorm|norm(alize)?(first|before)"


def default_rates(subject: Subject) -> list[float]:
    owner = subject.build(subject.probe).instance.owner
    taken = parameters(type(owner)) if isinstance(owner, nn.Module) else {}
    defaults = (given.default for name, given in taken.items() if names.setting_role(name) == "dropout")
    return [rate for rate in defaults if type(rate) is float]


def norm_switches(subject: Subject) -> dict[str, bool]:
    held = getattr(subject.build(subject.probe).instance.owner, "__dict__", {})
    return {name: on for name, on in held.items() if type(on) is bool and names.matches(NORM_FIRST, name)}


@invariant(of=["feed_forward", "moe", "head", "multi_head", *BLOCKS, *WHOLE], when=default_rates)
def test_default_dropout_keeps_some(subject: Subject, case: Case) -> None:
    """Built with its own default rate of dropout, it does not drop everything.

    PyTorch's rate is the share to drop, not the share to keep. At 1, eval mode is right and training learns nothing.
    """
    for rate in (rate for rate in default_rates(subject) if not 0 <= rate < 1):
        built = subject.recipe.make(subject.untouched(case).size, {"dropout": rate}).root
        rates = [module.p for module in modules_in(built) if isinstance(module, nn.Dropout)]
        require(
            max(some(rates, "it may use the rate in a way of its own")) < 1, f"Yours is {rate}, expected less than 1."
        )


@invariant(of=BLOCKS, when=norm_switches, needs="is_wired_right")
def test_norm_switch_does_what_it_says(subject: Subject, case: Case) -> None:
    """With a switch such as `pre_norm` on, the block is not post-norm, and with it off, it is not pre-norm.

    Both designs are valid, so nothing else shows that the two branches have changed places.
    """
    found = subject.build(case).wiring.main.placement
    for name, on in norm_switches(subject).items():
        require(found != ("post" if on else "pre"), f"`{name}` is {on}, and the block is {found}-norm.")
