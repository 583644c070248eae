"""Notes the operations of forward and backward passes: what goes in, what is asked for, and in which mode."""

from __future__ import annotations

from dataclasses import replace

import torch

from headcheck.loop.code import Stack, here
from headcheck.loop.record import Backward, Batch, Evaluation, Record

from . import batches
from .builders import Builders
from .forward import Forward, Lookup, Loss, graph_of, notes_on, number_of
from .ledger import Ledger
from .models import Models, module_calls
from .operations import CROSS_ENTROPIES, STOCK_LOSSES, Call, weight_among
from .shortcut import Shortcut
from .trails import IDS, Trails

READ = 4  # batches


class Passes:
    def __init__(self, record: Record, ledger: Ledger, trails: Trails, models: Models, builders: Builders) -> None:
        self._record, self._ledger, self._trails = record, ledger, trails
        self._models, self._builders = models, builders
        self.shortcut = Shortcut(record)
        self._forward = Forward()
        self._backward: Backward | None = None  # under way
        self._read = 0

    @property
    def _is_reading(self) -> bool:
        return self._read < READ and torch.is_grad_enabled()

    def lookup(self, call: Call) -> None:
        table, ids = call.args[:2] if call.name == "__getitem__" else (call.argument(1, "weight"), call.args[0])
        is_table = call.name == "embedding" or (table.requires_grad and table.is_leaf and table.ndim == 2)
        if not is_table and table.is_floating_point():
            self.pick(call)
        elif is_table and isinstance(ids, torch.Tensor) and ids.dtype in IDS:
            self._learned(table, call.result)
            if self._is_reading:
                copy = torch.atleast_2d(ids.to("cpu", torch.long, copy=True))
                lookup = Lookup(copy, call.result, len(table), self._trails.of(ids), _handed_twice(ids))
                self._forward.lookups[id(table)].append(lookup)

    def product(self, call: Call) -> None:
        weight = call.argument(1, "weight") if call.name == "linear" else weight_among(call.args)
        if weight is None:
            self._record.attends = True
        else:
            self._learned(weight, call.result)

    def dropout(self, call: Call) -> None:
        self._record.attends |= call.name != "dropout"
        if call.dropping is not None:
            self._forward.dropping, self._record.has_dropout = call.dropping, True

    def pick(self, call: Call) -> None:
        """Ids that pick from the model's output, as in a hand-written loss, are its targets."""
        given = [*call.args, *call.kwargs.values()]
        parts = [part for each in given for part in (each if isinstance(each, tuple) else [each])]
        if trail := next(filter(None, map(self._trails.of, reversed(parts))), None):
            self._forward.targets = trail
            if self._forward.output is not None and self._is_in_model():
                self._only_reported(self._forward.output)

    def loss(self, call: Call) -> None:
        model, is_stock = self._models.latest, call.name in STOCK_LOSSES
        if not isinstance(call.result, torch.Tensor) or (call.name == "log" and call.result.numel() == 1):
            return
        dropout_on = bool(self._forward.dropping and model is not None and model.training)
        stack = here(call.caller)
        seen = Evaluation(stack, is_stock, dropout_on, call.result.requires_grad)
        if call.result.grad_fn is None:
            if call.name == "log_softmax" and self._is_in_model():
                self._forward.output = seen
            elif model is not None and not torch.is_grad_enabled():
                self._only_reported(seen)
            return
        loss = Loss(stack, number_of(call.result.grad_fn), seen)
        if self._is_reading and is_stock:
            self.pick(call)
            built = (self._builders.criteria.get(id(frame.f_locals["self"])) for frame in module_calls())
            loss.criterion = next(filter(None, built), ())
            targets = call.argument(1, "target")
            if call.name in CROSS_ENTROPIES and targets.dtype in IDS:
                loss.scores, loss.takes_logits = call.args[0].detach(), call.name == "cross_entropy"
                loss.targets = targets.long().masked_fill(targets == call.kwargs.get("ignore_index", -100), -1)
        self._forward.losses.append(loss)

    def before_backward(self, call: Call) -> None:
        loss, model = call.loss, self._models.latest
        assert loss is not None
        nodes, leaves, hides_weights = graph_of(call.subjects)
        if model is not None and hides_weights:
            leaves += [weight for weight in model.parameters() if weight.requires_grad]
        self._ledger.before_backward({id(leaf): leaf for leaf in leaves}.values())
        self._backward = backward = Backward(here(call.caller), bool(loss.isfinite().all()))
        backward.dropout_off = self._forward.dropping is False and model is not None and not model.training
        backward.switched = self._builders.switched
        if self._read < READ and loss.numel() == 1 and backward.finite:
            backward.batch = self._batch(loss, nodes)
            self._read += bool(backward.batch) or len(self._record.steps) > READ
        self._report_unused(nodes)
        self.shortcut.end()

    def after_backward(self, call: Call) -> None:
        if self._backward is not None:
            returned = zip(map(id, call.argument(1, "inputs")), call.result, strict=True) if call.name == "grad" else ()
            self._ledger.after_backward(self._backward, dict(returned))
            self._backward = None

    def close(self) -> None:
        self._forward = Forward()

    def _batch(self, loss: torch.Tensor, nodes: set[int]) -> Batch | None:
        try:
            return batches.read(loss, self._forward, nodes)
        except RuntimeError:  # autograd's objection, which the script's own backward pass is about to meet
            return None

    def _learned(self, weight: torch.Tensor, output: torch.Tensor) -> None:
        self._models.note(weight)
        self._forward.output = None
        if self._read < READ and output.grad_fn is not None:
            notes_on(output.grad_fn)["learned"] = True
            self._forward.maps.append(output)

    def _report_unused(self, nodes: set[int]) -> None:
        for loss in self._forward.losses:
            if loss.node not in nodes:
                self._count(loss.evaluation)
        self._forward = Forward()

    def _is_in_model(self) -> bool:
        return any(frame.f_locals["self"] is self._models.latest for frame in module_calls())

    def _only_reported(self, seen: Evaluation) -> None:
        self._count(seen)
        self._forward.output = None
        self.shortcut.evaluating(self._models.latest)

    def _count(self, seen: Evaluation) -> None:
        record = self._record
        evaluation = record.evaluations.setdefault((seen.stack, seen.dropout_on), replace(seen))
        evaluation.count += 1
        if not record.evaluated_at and record.is_evaluation(evaluation):
            record.evaluated_at = len(record.steps)


def _handed_twice(ids: torch.Tensor) -> Stack:
    """The call that gave the model these ids for two of its arguments, unless it takes labels to shift them itself."""
    for frame in module_calls()[::-1]:
        if frame.f_code.co_name == "forward":
            names = [name for name, value in frame.f_locals.items() if value is ids]
            return here(frame.f_back) if len(names) > 1 and "labels" not in names else ()
    return ()
