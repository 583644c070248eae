"""Whether dropout is on for the steps, and off for the losses that are only reported.

The slip is a missing line, so the place given is where that line belongs.
"""

from __future__ import annotations

import ast

from headcheck.loop.code import Code, Spot, Stack, holds
from headcheck.loop.record import Record
from headcheck.reports.words import count

from .verdict import NO_STEPS, Slip, Unseen, Verdict, innermost

NO_DROPOUT = Unseen("any dropout", matters=False)


def trains_with_dropout(record: Record, code: Code) -> Verdict:
    """A model with dropout is in training mode when it is trained."""
    if not record.has_dropout or not record.steps or not record.backwards:
        return NO_STEPS if record.has_dropout else NO_DROPOUT
    off = [each for each in record.backwards if each.dropout_off and each.stack == record.backwards[-1].stack]
    if not off:
        return None
    evidence = f"Dropout was off in {len(off)} of {len(record.backwards)} backward passes"
    switch = innermost(off[0].switched)
    evidence += f", after the call of `eval` at {code.place(switch)}." if switch else "."
    return Slip("trained-in-eval-mode", _where_train_belongs(off[0].switched, record, code), evidence)


def evaluates_without_dropout(record: Record, code: Code) -> Verdict:
    """A loss that is only reported is measured in eval mode."""
    if not record.has_dropout:
        return NO_DROPOUT
    seen = list(filter(record.is_evaluation, record.evaluations.values()))
    if on := [each for each in seen if each.dropout_on]:
        training = record.backwards[-1].stack if record.backwards else ()
        evidence = f"Such a loss was worked out with dropout on {count(sum(each.count for each in on), 'time')}."
        return Slip("evaluated-in-training-mode", _where_eval_belongs(on[0].stack, training, code), evidence)
    return None if seen else Unseen("an evaluation, so the switch to eval mode and back was not judged")


def _where_train_belongs(switched: Stack, record: Record, code: Code) -> Spot | None:
    """After an evaluation that runs between steps. Otherwise, before the loop of steps."""
    step = record.steps[-1].stack
    loops = code.loops(step)
    if not loops:
        return innermost(switched, step)
    spot, loop = loops[-1]
    if not any(each.file == spot.file and holds(loop, each.line) for each in switched):
        return spot._replace(line=loop.lineno)
    switch = switched[-1]
    *outer, _ = code.around(switch)
    if not outer or outer[-1] is loop:
        return switch
    return switch._replace(line=outer[-1].end_lineno or switch.line)


def _where_eval_belongs(evaluation: Stack, training: Stack, code: Code) -> Spot | None:
    """At the start of the function that evaluates, or of the statement if it has no function of its own."""
    parting = next((at for at, spot in enumerate(evaluation) if spot not in training[at : at + 1]), None)
    if parting is None:
        return innermost(evaluation)
    spot, below = evaluation[parting], evaluation[parting + 1 :]
    other = training[parting].line if parting < len(training) else 0
    own = [node for node in code.around(spot) if not holds(node, other) and not isinstance(node, ast.FunctionDef)]
    if not any(isinstance(node, ast.With) for node in own):
        for inner in below[:1]:
            function = code.around(inner)[0]
            if isinstance(function, ast.FunctionDef) and function.name != "forward":
                return inner._replace(line=function.body[ast.get_docstring(function) is not None].lineno)
    first = next((node for node in own if isinstance(node, ast.With)), own[0] if own else None)
    return spot._replace(line=first.lineno) if first else spot
