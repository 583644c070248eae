"""One step of generation: the output at the last position, from code whose cache holds all the earlier ones."""

from __future__ import annotations

from typing import Any

from headcheck.bench import bound
from headcheck.bench.devices import Cpu
from headcheck.bench.work import Job, Work
from headcheck.forms import agree
from headcheck.harness import Harness
from headcheck.harness.calling.arguments import arguments
from headcheck.harness.calling.signature import LAYOUTS
from headcheck.harness.errors import RUN_FAILURES
from headcheck.harness.probing.caches import find_cache
from headcheck.harness.using.caching import empty_cache, fed, in_pieces, piece_of, reset


def with_cache(subject: Harness) -> Harness | None:
    """The subject, if it has a cache that can be driven alone. Some need their model to move a table along for them."""
    try:
        subject = subject if subject.cache else find_cache(subject)  # the checks drive only the outermost component's
        if subject.cache is None:
            return None
        unit = subject.build(subject.probe.but(causal=True, masked=False))
        inputs, length = unit.input(), unit.case.length
        in_steps = in_pieces(unit, inputs, [length - 1, length])
        return subject if agree(in_steps, unit(inputs), subject.tolerance) else None
    except RUN_FAILURES:
        return None


def job(subject: Harness, work: Work, device: Cpu) -> Job:
    """A step uses the cache up, so before each one it is filled again, in the code's own way."""
    unit, last = bound.built(subject, work, device), work.shape.length - 1
    inputs = unit.at(length=2).input().but(x=work.inputs[0])
    function, given = unit.instance.function, dict[str, Any]()

    def prefill() -> None:
        reset(unit)
        _, cache = fed(unit, inputs, 0, last, empty_cache(unit))
        given.update(arguments(unit, piece_of(unit, inputs, last, last + 1, cache))[0])
        if subject.signature.numpy:
            bound.plain_numpy(unit.instance.owner, given)

    to_theirs = LAYOUTS[subject.signature.layout][0]
    return Job(
        lambda: function(**given), {}, [], lay_out=lambda x: to_theirs(x[:, last:], unit.heads), prefill=prefill,
        result=subject.signature.result, tolerance=subject.tolerance, owns=subject.recipe.outline.program.owns,
    )  # fmt: skip
