"""Keeps account of each weight: when it gets a gradient, when that is used or cleared, and how far the weight moves."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import nn

from headcheck.loop.code import Stack, here
from headcheck.loop.record import Backward, Record, Step, Weight

from . import rates

MEASURED = 5  # steps whose sizes are kept


@dataclass(eq=False)
class Account:
    tensor: torch.Tensor
    weight: Weight = field(default_factory=Weight)
    # An update leaves a gradient spent. If a backward pass then adds to it, it is carried.
    gradient: Literal["fresh", "spent", "carried"] = "fresh"
    returned: torch.Tensor | None = None  # its gradient, if `autograd.grad` gave that to the script
    before: torch.Tensor | None = None  # the values, when last looked at


class Ledger:
    def __init__(self, record: Record) -> None:
        self.record = record
        self.accounts: dict[int, Account] = {}
        self.by_values: dict[int, Account] = {}  # by address, which `.data` shares
        self.by_gradient: dict[int, Account] = {}
        self.step: Step | None = None  # under way
        self._reached: list[Account] = []  # by the latest backward pass
        self._pending = False  # whether it left a gradient that nothing has used
        self._passes = 0
        self._updating: tuple[Stack, dict[Account, float]] = (), {}
        self._sees_updates = False

    def before_backward(self, leaves: Iterable[torch.Tensor]) -> None:
        self.settle()
        self._reached = [self._account(leaf) for leaf in leaves]
        spent = [account for account in self._reached if account.gradient != "fresh"]
        for account, norm in zip(spent, _gradient_norms(spent), strict=True):
            account.gradient = "carried" if norm else "fresh"

    def after_backward(self, backward: Backward, returned: dict[int, torch.Tensor]) -> None:
        for key, account in self.accounts.items():
            account.returned = returned.get(key)
            account.gradient = "fresh" if key in returned else account.gradient
        norms = _gradient_norms(self._reached)
        for account, norm in zip(self._reached, norms, strict=True):
            account.weight.passes += 1
            account.weight.has_gradient |= norm != 0
        self._pending = any(norms) and all(map(math.isfinite, norms))  # a scaler rightly drops the others
        self._passes += 1
        self.by_values = {account.tensor.data_ptr(): account for account in self._reached} | self.by_values
        self.by_gradient = {address(a.tensor.grad): a for a in self.accounts.values() if address(a.tensor.grad)}
        self.record.backwards.append(backward)
        self.record.mark("backward", backward.stack)

    def replaced(self, tensor: torch.Tensor) -> None:
        """Its gradient was set to another, or to None."""
        if account := self.accounts.get(id(tensor)):
            account.gradient = "fresh"

    def update(self, tensors: Sequence[torch.Tensor], optimiser: torch.optim.Optimizer | None = None) -> Stack:
        """These weights are about to be changed."""
        stack = here()
        self._sees_updates = True
        step = self.step
        if step is None or (optimiser is not None and not self.record.backwards):
            step = self._begin_step(stack)
            step.computed, step.rates = rates.computed(optimiser), [] if optimiser else rates.of_hand_written()
        step.rates += rates.of_optimiser(optimiser) if optimiser else ()
        self.record.mark("update", stack)
        accounts = [self.accounts.get(id(tensor)) or Account(tensor) for tensor in tensors]
        # A line that updates one weight goes on to the others, and their norms cost less together.
        self._updating = stack, _gradient_norms_of(accounts if optimiser else list(self.accounts.values()))
        self.apply(accounts)
        return stack

    def apply(self, accounts: list[Account]) -> None:
        """These are changed by the line that `update` was last told of."""
        assert self.step is not None
        (stack, norms), is_measuring = self._updating, self._is_measuring()
        for account in accounts:
            account.weight.updated = True
            if account.gradient != "spent" and (norm := norms.get(account)):
                self.step.fed, self._pending = True, False
                self.step.stale = stack if account.gradient == "carried" else self.step.stale
                account.gradient = "spent"
                if is_measuring:
                    account.weight.gradients[len(self.record.steps)] = norm

    def settle(self) -> None:
        """Close the books on all that was done since the latest backward pass."""
        if self.step is None and not self._sees_updates:
            self._look_for_unseen_update()
        if self._pending and not any(_gradient_norms(self._reached)):
            self.record.backwards[-1].cleared = self._clearing()
        self._pending = False
        if self.step is not None and self._is_measuring():
            self._measure([a for a in self.accounts.values() if a.before is not None and a.weight.updated])
        self.step = None

    def close(self) -> None:
        self.settle()
        for account in self.accounts.values():
            account.weight.moved |= account.before is not None and _has_moved(account)
            account.before = None

    def _account(self, tensor: torch.Tensor) -> Account:
        if id(tensor) not in self.accounts:
            self.accounts[id(tensor)] = Account(tensor, before=tensor.detach().clone())
            self.record.weights.append(self.accounts[id(tensor)].weight)
        return self.accounts[id(tensor)]

    def _begin_step(self, stack: Stack) -> Step:
        self.step = Step(stack, self._passes)
        self.record.steps.append(self.step)
        self._passes = 0
        return self.step

    def _look_for_unseen_update(self) -> None:
        """Weights can also be changed through NumPy, or replaced by new tensors."""
        moved = [account for account in self._reached if _has_moved(account)]
        if 2 * len(moved) > len(self._reached):
            stack = self.record.backwards[-1].stack
            self._begin_step(stack).fed, self._pending = True, False
            self.record.mark("update", stack)
            self._updating = stack, _gradient_norms_of(moved)
            self.apply(moved)
            self._measure(moved)
            self.step = None

    def _clearing(self) -> Stack:
        for mark in reversed(self.record.marks):
            if mark.kind in ("clear", "backward"):
                return mark.stack if mark.kind == "clear" else ()
        return ()

    def _is_measuring(self) -> bool:
        return len(self.record.steps) <= MEASURED

    def _measure(self, accounts: list[Account]) -> None:
        accounts = [a for a in accounts if a.before is not None and _is_like(a.before, a.tensor)]
        if not accounts:
            return
        before, now = [a.before for a in accounts if a.before is not None], [a.tensor.detach() for a in accounts]
        sizes = _norms(before)
        torch._foreach_sub_(before, now)
        for account, size, change in zip(accounts, sizes, _norms(before), strict=True):
            account.weight.size = size
            account.weight.changes[len(self.record.steps)] = change
            account.weight.moved |= change != 0
        torch._foreach_copy_(before, now)


def address(tensor: object) -> int:
    return tensor.data_ptr() if type(tensor) in (torch.Tensor, nn.Parameter) and not tensor.is_sparse else 0  # type: ignore[attr-defined]


def _is_like(one: torch.Tensor, other: torch.Tensor) -> bool:
    return (one.shape, one.device, one.dtype) == (other.shape, other.device, other.dtype)


def _has_moved(account: Account) -> bool:
    before = account.before
    return before is not None and not (_is_like(before, account.tensor) and torch.equal(before, account.tensor))


def _gradient_norms(accounts: Sequence[Account]) -> list[float]:
    gradients = [account.tensor.grad if account.returned is None else account.returned for account in accounts]
    norms = iter(
        _norms([each._values() if each.is_sparse else each.detach() for each in gradients if each is not None])
    )
    return [0.0 if gradient is None else next(norms) for gradient in gradients]


def _gradient_norms_of(accounts: Sequence[Account]) -> dict[Account, float]:
    return dict(zip(accounts, _gradient_norms(accounts), strict=True))


def _norms(tensors: list[torch.Tensor]) -> list[float]:
    norms = torch._foreach_norm(tensors) if len(tensors) > 1 else map(torch.linalg.vector_norm, tensors)
    return [norm.item() for norm in norms]
