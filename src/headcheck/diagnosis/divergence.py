"""For a slip that has no name: says how far the numbers are right, and where they first are not.

With random weights, numbers are fingerprints. Each stage's right values are looked for in the trace, in any order.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ..anatomy import Anatomy
from ..anatomy.ops import EXPONENTIALS, factor
from ..binding.observing import Seen
from ..oracle import agree
from ..oracle.fitting import Fit
from ..tracing import Op, Spot, tensor
from .cause import Scene


def first_divergence(scene: Scene, anatomy: Anatomy | None, seen: Seen) -> tuple[Spot | None, str]:
    part = seen.part
    if anatomy is None or part is None or len(part.sites) > 1 or part.sites[0].weights is None:
        return (
            part and scene.outside_parts(part.sites[0].scores)
        ) or scene.own_spot, "Its attention does not compute what PyTorch's does."
    site, right = part.sites[0], seen.observation.stages(Fit(scene.subject.choices.styles[seen.role]))
    scaling = next((op for op in site.between if factor(op) is not None), site.scores)
    softmax = next((op for op in reversed(site.between) if op.name in EXPONENTIALS), site.mix)
    stages = [  # its name, its right values, and the step that should make them
        ("query-key products", right.products, site.scores),
        ("scaled scores", right.scores, scaling),
        ("attention weights", right.weights, softmax),
        ("mixed values", right.mixed, site.mix),
    ]
    found = [_holding(part.ops, values, seen.observation.tolerance) for _, values, _ in stages]
    last = max((at for at, op in enumerate(found) if op is not None), default=-1)
    name, _, op = [*stages, ("outputs", None, part.ops[-1])][last + 1]
    spot = scene.outside_parts(op)
    wrong = f"the {name} at {_line(scene, spot)} do not"
    matched = found[last] if last >= 0 else None
    if matched is None:
        return spot, f"The numbers leave the right ones at the first stage: {wrong} match PyTorch's."
    return spot, f"The {stages[last][0]} match PyTorch's at {_line(scene, scene.outside_parts(matched))}; {wrong}."


def _holding(ops: list[Op], values: Tensor, tolerance: float) -> Op | None:
    wanted = values.detach().flatten().sort().values
    for op in ops:
        if op.outputs[0].size == len(wanted) and "complex" not in str(op.outputs[0].data.dtype):
            held = tensor(op.outputs[0].data).detach().double().flatten()
            if agree(torch.sort(held).values, wanted, tolerance):
                return op
    return None


def _line(scene: Scene, spot: Spot | None) -> str:
    return f"line {scene.outline.program.place(*(spot or scene.own_spot)).line}"
