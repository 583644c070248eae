"""Whether the loss asks for the right thing."""

from __future__ import annotations

from headcheck.loop.code import Code
from headcheck.loop.record import Record

from .verdict import Slip, Unseen, Verdict, innermost

NO_LOSS = Unseen("a cross-entropy, so the targets were not judged")
_WRONG_SHIFTS = {
    0: ("targets-not-shifted", "the input at the same position"),
    -1: ("targets-not-shifted", "the input one position earlier, as when inputs and targets are swapped"),
    2: ("targets-shifted-twice", "the input two positions later"),
}


def targets_are_the_next_tokens(record: Record, code: Code) -> Verdict:
    """Where the targets are the model's own inputs, each is the token after its position."""
    batches = record.batches
    if not batches:
        return NO_LOSS if record.backwards else Unseen("a loss", matters=False)
    if 2 * sum(each.scrambled for each in batches) > len(batches):
        evidence = "The targets are the next tokens, but not once they are paired with the logits."
        return Slip("loss-misaligned", innermost(batches[-1].loss), evidence)
    if record.shift == 1:
        return None
    if record.shift is None:
        return Unseen("targets that are the model's own inputs", matters=False)
    batch = next(each for each in reversed(batches) if each.shift == record.shift)
    fault, which = _WRONG_SHIFTS[record.shift]
    evidence = f"The target of each position is {which}."
    spot = innermost(batch.cuts, batch.handed_twice, batch.loss)
    if others := [str(code.place(cut)) for cut in batch.cuts if cut != spot and record.shift == 2]:
        evidence += f" The targets are also cut at {others[-1]}."
    if batch.causal:
        return Slip(fault, spot, evidence)
    if batch.causal is False and batch.drawn:
        message = "The model is asked to copy random tokens that it can see, which is taken to be an exercise."
        return Slip(None, spot, evidence, message, "note")
    guess = "This is a guess: the model was not seen to hide later tokens, so copying may be what you meant."
    return Slip(fault, spot, f"{evidence} {guess}", severity="warning")


def loss_takes_logits(record: Record, code: Code) -> Verdict:
    """The loss applies softmax once, over the vocabulary."""
    if not record.batches:
        return Unseen("a cross-entropy", matters=False)
    if all(batch.wrong_axis for batch in record.batches):
        message = "The loss normalises over positions or samples, and not over the vocabulary."
        evidence = "`cross_entropy` takes axis 1 for the classes, so flatten the logits to (positions, vocabulary)."
        return Slip("softmax-wrong-axis", innermost(record.batches[-1].loss), evidence, message)
    if not all(batch.probabilities for batch in record.batches):
        return None
    evidence = "Every row that `cross_entropy` was given is positive and sums to 1."
    return Slip("softmax-before-loss", innermost(record.batches[-1].loss), evidence)


def loss_is_finite(record: Record, code: Code) -> Verdict:
    """The loss is a finite number."""
    if not record.backwards:
        return Unseen("a loss", matters=False)
    if any(each.finite for each in record.backwards[-3:]):
        return None
    first = next(at for at, each in enumerate(record.backwards) if not each.finite)
    evidence = f"It is first so at backward pass {first + 1}." if first else "It is so from the first batch."
    return Slip("loss-not-finite", innermost(record.backwards[-1].stack), evidence)


def padding_does_not_count(record: Record, code: Code) -> Verdict:
    """Padding adds nothing to the loss."""
    if not record.batches:
        return Unseen("a cross-entropy", matters=False)
    padded = [(batch, batch.padding) for batch in record.batches if batch.padding]
    if len(padded) < min(2, len(record.batches)):
        return None
    batch, (token, counted, total) = padded[0]
    evidence = f"In one batch, {counted} of the {total} targets that count are the padding id, {token}."
    return Slip("padding-in-loss", innermost(batch.criterion, batch.loss), evidence)
