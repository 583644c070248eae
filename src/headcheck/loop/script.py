"""Runs a script or a notebook as `python` or Jupyter would, and says how it ended."""

from __future__ import annotations

import ast
import linecache
import os
import re
import sys
import textwrap
import traceback
import types
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from headcheck.guard import current_diversion
from headcheck.loading.sources import Source
from headcheck.loop.code import Code, Stack, is_theirs, spot_of
from headcheck.loop.record import Ending
from headcheck.running.mishaps import describe

_MAGIC = re.compile(r"^(\s*)(?:(?:\w+ *= *)?[!%][\w%.]|(?:pip|conda|cd|ls) +[a-z]).*")
_NO_KEYBOARD = (
    "The script waits here for the keyboard, and nobody is there. Take the answer from an argument, or ask only "
    "after training."
)


class Stop(BaseException):
    """Raised inside the script, to end it."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending


class NeedsProcesses(PermissionError):
    def __str__(self) -> str:
        return "headcheck cannot watch another process, and lets none start"


class OurFault(BaseException):
    """Carries an error of headcheck's own past the script's `except Exception`."""


class Script:
    """Its module stays `__main__`, since its classes are still to be checked."""

    def __init__(self, code: Code, arguments: Sequence[str] = (), last_words: Callable[[], str] = str) -> None:
        self._file, self._last_words = str(code.script), last_words
        body = code.main.tree.body
        self._futures = [node for node in body if getattr(node, "module", "") == "__future__"]
        self._waiting = deque(body)
        self._module = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(self._module).update(__file__=self._file, __doc__=ast.get_docstring(code.main.tree, clean=False))
        sys.argv = [self._file, *arguments]
        sys.path.insert(0, str(code.script.parent))
        if code.main.cells:
            os.chdir(code.script.parent)
            vars(self._module).update(display=print, __unknown__=lambda: None)
            linecache.cache[self._file] = (0, None, _python_lines(code.main), self._file)
        elif code.script.is_relative_to(Path.cwd()):  # so that one written for `python -m package.train` runs too
            sys.path.append(os.getcwd())
            self._module.__package__ = ".".join(code.script.parent.relative_to(Path.cwd()).parts)

    @property
    def trains_again(self) -> bool:
        """Whether what is left of it defines another model, or has a loop of its own."""
        left = [node for statement in self._waiting for node in ast.walk(statement)]
        return any(isinstance(node, ast.ClassDef) or getattr(node, "attr", "") == "backward" for node in left)

    def run(self) -> Ending:
        """Called again, it goes on with the top-level statement after the one that was stopped."""
        try:
            while self._waiting:
                statement = ast.Module([*self._futures, self._waiting.popleft()], [])
                exec(compile(statement, self._file, "exec", dont_inherit=True), vars(self._module))
        except Stop as stop:
            return stop.ending
        except OurFault as fault:
            return Ending("prevented", describe(fault.__cause__ or fault))
        except SystemExit as error:
            return _exited(error, self._last_words())
        except BaseException as error:
            return _raised(error)
        finally:
            sys.settrace(None)
        return Ending("finished")


def insist(stop: Stop, frames: list[types.FrameType]) -> None:
    """For a script that catches everything: raise it again at the next of its lines, which is in its handler."""

    def trace(frame: types.FrameType, event: str, _: object) -> object:
        if event == "line":
            raise stop
        return trace

    sys.settrace(lambda *_: None)
    for frame in frames:
        frame.f_trace = trace


def _python_lines(notebook: Source) -> list[str]:
    """Its text without what is no Python, and with every line where it was, for whatever asks for a class's source."""
    lines = notebook.text.split("\n")
    kept = ["\n"] * len(lines)
    for node in notebook.tree.body:
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        for at in range(first - 1, node.end_lineno or first):
            kept[at] = _MAGIC.sub(r"\1pass", lines[at]) + "\n"
    return kept


def _stack(error: BaseException) -> Stack:
    frames = traceback.walk_tb(error.__traceback__)
    return tuple(spot_of(frame, line) for frame, line in frames if is_theirs(frame.f_code.co_filename))


def _exited(error: SystemExit, last_words: str) -> Ending:
    if not error.code:
        return Ending("finished", stack=_stack(error))
    said = last_words if isinstance(error.code, int) else str(error.code)
    message = f"The script gave up here{f', saying: {said!r}' if said else ''}. Its own arguments go after `--`."
    return Ending("prevented", message, _stack(error))


def _raised(error: BaseException) -> Ending:
    """An error that may come from this machine, or from being watched, is not held against the script."""
    what = f"{type(error).__name__}: {textwrap.shorten(str(error), 400, placeholder=' ...')}".rstrip(": .")
    if isinstance(error, EOFError) and ("reading a line" in str(error) or not str(error)):
        return Ending("prevented", _NO_KEYBOARD, _stack(error))
    if advice := _outside_cause(error):
        return Ending("prevented", f"The script could not go on ({what}). {advice}", _stack(error))
    return Ending("crashed", f"The script raises {what}. Fix that, and run again.", _stack(error))


def _outside_cause(error: BaseException) -> str:
    text = str(error).lower()
    if isinstance(error, NeedsProcesses):
        return "Call the function that trains directly, for one device."
    if isinstance(error, ImportError):
        return "Install what it imports, in the Python that runs headcheck."
    if isinstance(error, MemoryError) or "out of memory" in text or "allocate memory" in text:
        return "Give it a smaller model or batch."
    if "cuda" in text or "nvidia" in text or "nccl" in text:
        return "It needs a GPU that this machine does not have. Give it the CPU."
    if current_diversion().refusals:
        return f"It may have needed what it was refused. {current_diversion().summary(is_theirs)}"
    if not isinstance(error, OSError) and "no such file" in text and current_diversion().changes(is_theirs):
        return "A library may not see a file that the script saved, as that went to a scratch folder. Make it first."
    if isinstance(error, FileNotFoundError):
        return "Run headcheck from the folder in which you run the script, with its data in place."
    if isinstance(error, OSError):
        return "Check that it can reach its data."
    return ""
