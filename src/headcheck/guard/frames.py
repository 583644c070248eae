"""Tells whose code a frame of the stack is running."""

from __future__ import annotations

import os
from collections.abc import Iterator
from types import FrameType

_DEBUGGERS = ("bdb", "pdb", "cmd", "ipdb", "pydevd", "_pydevd_bundle")
_PYTHON = os.path.dirname(os.__file__) + os.sep
# They keep caches and start compilers of their own accord, and would break if they were diverted.
_TOOLS = (
    *("torch._inductor", "torch._dynamo", "torch.utils.cpp_extension", "triton", "ctypes.util", "platform"),
    *("huggingface_hub.file_download", "huggingface_hub._snapshot_download", "hypothesis", "_pytest.assertion"),
    *("multiprocessing.util", "multiprocessing.heap", "multiprocessing.popen_", "coverage"),
)


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_import(frame: FrameType) -> bool:
    """The learner's own files are never imported, so this is a package, and its time is not theirs."""
    return frame.f_code.co_name == "_find_and_load" and "importlib" in frame.f_code.co_filename


def is_debugger(frame: FrameType) -> bool:
    """Whether a frame is a debugger at work, and not merely the launcher at the bottom of a debugged program."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package in _DEBUGGERS and frame.f_code.co_name.lstrip("_") not in ("run", "exec", "main", "<module>")


def is_installed(path: str) -> bool:
    return path.startswith((_PYTHON, "<frozen")) or "site-packages" in path or "dist-packages" in path


def is_library(frame: FrameType) -> bool:
    """Whether it belongs to Python or to a package, other than headcheck."""
    return is_installed(frame.f_code.co_filename) and not _module(frame).startswith(
        ("headcheck.", "learner_", "__main__")
    )


def is_housekeeping(frame: FrameType) -> bool:
    """Whether a package is looking after its own files: while it is imported, or as one of the known tools."""
    for caller in stack(frame):
        if _module(caller).startswith(__package__):
            continue
        if not is_library(caller):
            break
        if caller.f_code.co_name == "<module>" or _module(caller).startswith(_TOOLS):
            return True
    return False


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
