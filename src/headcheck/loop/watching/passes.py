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
from .models import Models, has_dropout_rate, module_calls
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

    @property
    def _drops(self) -> bool:
        """Dropout that stays on in eval mode is a fault of the model, and none of the loop."""
        return bool(self._forward.dropping and self._models.latest is not None and self._models.latest.training)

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
            self._attended()
        else:
            self._learned(weight, call.result)

    def dropout(self, call: Call) -> None:
        if call.name != "dropout":
            self._attended()
        if call.dropping is not None:
            self._forward.dropping, self._record.has_dropout = call.dropping, True

    def softmax(self, call: Call) -> None:
        if call.result.ndim > 2:
            self._attended()

    def noise(self, call: Call) -> None:
        """Random numbers are a hand-written dropout if a module of that name draws them."""
        if "drop" in type(call.caller.f_locals.get("self")).__name__.lower():
            self._forward.dropping = self._record.has_dropout = True

    def metric(self, call: Call) -> None:
        """Predictions that are compared with targets make an accuracy, which is reported as a loss is."""
        operands = [each for each in call.args if isinstance(each, torch.Tensor) and each.dtype in IDS]
        is_prediction = any(trail and trail.predicted for trail in map(self._trails.of, operands))
        if self._forward.ungraphed and is_prediction and len(operands) == 2 and min(map(torch.numel, operands)) > 1:
            self._only_reported(Evaluation(here(call.caller), True, self._drops, False))

    def pick(self, call: Call) -> None:
        """Ids that pick from the model's output, as in a hand-written loss, are its targets."""
        given = [*call.args, *call.kwargs.values()]
        parts = [part for each in given for part in (each if isinstance(each, tuple) else [each])]
        if trail := next(filter(None, map(self._trails.of, reversed(parts))), None):
            self._forward.targets = trail
            if self._forward.output is not None and self._is_in_model():
                self._only_reported(self._forward.output)

    def loss(self, call: Call) -> None:
        is_stock = call.name in STOCK_LOSSES
        if not isinstance(call.result, torch.Tensor) or (call.name == "log" and call.result.numel() == 1):
            return
        stack = here(call.caller)
        seen = Evaluation(stack, is_stock, self._drops, call.result.requires_grad)
        if call.result.grad_fn is None:
            if call.name == "log_softmax" and self._is_in_model():
                self._forward.output = seen
            elif self._forward.ungraphed:  # and not a second look at the pass that is being trained on
                self._only_reported(seen)
            return
        loss = Loss(stack, number_of(call.result.grad_fn), self._forward.latest, seen)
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
        if model is not None and not model.training and not self._forward.dropping:
            backward.dropout_off = self._forward.dropping is False or has_dropout_rate(model)
            self._record.has_dropout |= backward.dropout_off
        self._models.join(leaves)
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

    def _attended(self) -> None:
        model = self._models.latest
        if model is not None and id(model) not in self._models.attending and self._is_in_model():
            self._models.attending.add(id(model))
            self._record.attends = True

    def _learned(self, weight: torch.Tensor, output: torch.Tensor) -> None:
        self._models.note(weight)
        self._forward.output, self._forward.ungraphed = None, not torch.is_grad_enabled()
        self._forward.latest = None if output.grad_fn is None else number_of(output.grad_fn)
        if self._read < READ and output.grad_fn is not None:
            notes_on(output.grad_fn)["learned"] = True
            self._forward.maps.append(output)

    def _report_unused(self, nodes: set[int]) -> None:
        for loss in self._forward.losses:
            if loss.node not in nodes and loss.source not in nodes:
                self._count(loss.evaluation)
        self._forward = Forward()

    def _is_in_model(self) -> bool:
        return any(next(frame.f_locals["self"].parameters(), None) is not None for frame in module_calls())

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
