"""`hand_written = true`: notice, as the code runs, attention or a part of training that the student did not write.

Every torch operation passes through a TorchFunctionMode whatever alias reached it. headcheck's oracle uses the same
operations, so the call stack decides: a use counts only if the student's code, and none of ours, led to it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from headcheck import folders
from headcheck.grading.vocabulary import HAND_WRITTEN, KINDS
from headcheck.results import Finding, Report

_READY_MADE = ("scaled_dot_product", "multi_head_attention", "flex_attention", "transformer_encoder_layer")
_TELLING = ("softmax", "exp", "linear", "rsqrt", "sqrt", "cos", "layer_norm")  # each of our own parts uses one
# These are ready-made only in a component of one kind: a model may call the loss, and a feed-forward a linear layer.
_OPERATIONS = {
    **dict.fromkeys(("cross_entropy", "nll_loss"), "loss"),
    **dict.fromkeys(("gelu", "relu", "silu", "mish"), "activation"),
    **{name: name for name in ("linear", "embedding", "dropout")},
}
_FILES = {"clip_grad": "clip", **dict.fromkeys(("adam", "adamw", "sgd", "rmsprop", "adagrad"), "optimizer")}
_PACKAGE = Path(folders.__file__).resolve().parent


class ReadyMade(TorchFunctionMode):
    """Watches while it is entered. `annotate` adds a finding for each component that was caught."""

    def __init__(self, path: str | Path) -> None:
        super().__init__()
        self._theirs = Path(path).resolve()
        # What was used, by the kind that it counts in and by the student's callers, innermost first.
        self._uses: dict[tuple[str, tuple[str, ...]], str] = {}

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if (used := _what_is(name)) is not None:
            self._trace(sys._getframe(1), used)
        if kind := _OPERATIONS.get(name) or _kind_of_file(sys._getframe(1).f_code.co_filename):
            self._trace(sys._getframe(1), f"PyTorch's ready-made {KINDS[kind]}", kind)
        return func(*args, **(kwargs or {}))

    def annotate(self, report: Report) -> Report:
        places = {component.name: component.place for component in report.components}
        kinds = {component.name: component.kind for component in report.components}
        caught: dict[str, str] = {}
        for (kind, callers), used in reversed(self._uses.items()):
            name = next(filter(places.__contains__, callers), "")
            caught |= {name: used} if kind in ("", kinds.get(name)) else {}
        findings = [
            Finding(None, "error", name, places[name], _message(name, used), check=HAND_WRITTEN)
            for name, used in sorted(caught.items())
            if name
        ]
        return replace(report, findings=findings + report.findings)

    def _trace(self, frame: FrameType | None, used: str, kind: str = "") -> None:
        callers: list[str] = []
        while frame:
            zone = _zone(frame.f_code.co_filename, self._theirs)
            if zone == "engine" and frame.f_code.co_name != "__torch_function__":
                break
            if zone == "borrowed" and not callers:
                used = used or "headcheck's own code"
            if zone == "theirs" and not used:
                return
            if used and zone != "engine":
                callers += _names(frame, zone)
            frame = frame.f_back
        if callers:
            self._uses.setdefault((kind, tuple(callers)), used)


def _names(frame: FrameType, zone: str) -> list[str]:
    """What the student calls the code in this frame. A subclass may have no frame of its own."""
    code = frame.f_code
    owner = type(frame.f_locals.get("self")) if code.co_varnames[:1] == ("self",) else None
    if zone == "theirs":
        return [owner.__name__ if owner else code.co_name]
    if owner and issubclass(owner, torch.nn.Module | torch.optim.Optimizer) and not _is_ours_or_torchs(owner):
        return [owner.__name__]
    return []


def _is_ours_or_torchs(owner: type) -> bool:
    return owner.__module__.startswith(("torch.", "headcheck.")) and owner.__module__ in sys.modules


@cache
def _what_is(operation: str) -> str | None:
    """Words for a ready-made operation, "" for one whose caller is worth a look, and None for the rest."""
    if any(name in operation for name in _READY_MADE):
        return f"PyTorch's ready-made attention ({operation.partition('.')[0]})"
    return "" if operation in _TELLING else None


@cache
def _kind_of_file(filename: str) -> str | None:
    path = Path(filename)
    return _FILES.get(path.stem) if path.is_relative_to(Path(torch.__file__).parent) else None


@cache
def _zone(filename: str, theirs: Path) -> str:
    if not os.path.isabs(filename):  # a notebook's cell, or text given to exec
        return "theirs"
    zones = (
        (Path(torch.__file__).resolve().parent, "torch"),
        (theirs if theirs.is_relative_to(folders.REFERENCE) else None, "theirs"),
        (folders.REFERENCE, "borrowed"),
        (_PACKAGE / "oracle", "borrowed"),
        (_PACKAGE, "engine"),
        (folders.PROPERTIES, "engine"),
        (Path(os.__file__).resolve().with_name("contextlib.py"), "torch"),
    )
    path = Path(filename).resolve()
    return next((zone for root, zone in zones if root and path.is_relative_to(root)), "theirs")


def _message(name: str, used: str) -> str:
    return f"{name} uses {used}. This assignment asks for it to be written by hand, so it earns no marks."
