"""Each property of properties/test_claims.py holds of right code, and fails on code that breaks its claim."""

import pytest

from headcheck.labs.workshop import Workshop
from headcheck.suite import Mismatch, catalogue
from headcheck.suite.driving import Trial
from headcheck.suite.lessons import best_accuracy
from headcheck.suite.strategies import EXAMPLES

CLAIMS = {item.short: item for item in catalogue() if item.function.__code__.co_filename.endswith("test_claims.py")}
SCORES = "q @ k.transpose(-2, -1)"
# The claim, the file and the component, and an edit that breaks it.
BROKEN = {
    "no_question_gets_the_plain_average": (
        "attention.py",
        "attention",
        {"weights @ v, weights": "2 * weights @ v, weights"},
    ),
    "sharpness_is_the_same_at_every_head_size": ("attention.py", "attention", {" / math.sqrt(q.shape[-1])": ""}),
    "tokens_stay_apart": ("switched.py", "Block", {"residual=True": "residual=False"}),
    "can_tell_which_came_first": (
        "switched.py",
        "SwitchedGPT",
        {"torch.ones(length, length, dtype=torch.bool).triu(1)": "torch.eye(length) == 0"},
    ),
    "learns_where_to_look": ("attention.py", "Head", {"softmax(scores)": "softmax(scores.detach())"}),
    "learns_which_came_first": ("switched.py", "SwitchedGPT", {"self.blocks(x)": "self.blocks(x).detach()"}),
    "learns_when_deep": ("switched.py", "SwitchedGPT", {"residual=True": "residual=False"}),
}


def attempt(claim, path, component):
    (subject,) = Workshop(path, component).subjects
    item = CLAIMS[claim]
    return Trial(item, subject, 3000).replay([subject.probe, *(() if item.marks else EXAMPLES[1:])])


def test_every_claim_is_broken_here():
    assert BROKEN.keys() == CLAIMS.keys()


@pytest.mark.parametrize("claim", BROKEN)
def test_a_claim_holds_until_it_is_broken(claim, edited, monkeypatch):
    file, component, edits = BROKEN[claim]
    right = attempt(
        claim, edited(file="gpt.py" if component == "SwitchedGPT" else file), component.removeprefix("Switched")
    )
    assert right.error is None and right.examples

    def briefly(task, goal, most_steps):
        """Code that cannot learn would use up every step."""
        return best_accuracy(task, goal, 150)

    monkeypatch.setitem(CLAIMS[claim].function.__globals__, "best_accuracy", briefly)
    assert isinstance(attempt(claim, edited(edits, file), component).error, Mismatch)
