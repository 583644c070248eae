"""`headcheck.check()` and `headcheck.compare()`, from inside a running notebook or script.

A class or function is loaded again from its text, like any file, and a model is copied. So the objects in the kernel
are never run or changed.
"""

from __future__ import annotations

import html
import inspect
import math
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from headcheck.checking import Examination, Options, examine_live
from headcheck.folders import keep_caches_away
from headcheck.guard import diverted, guarded
from headcheck.loading import Program, load, load_cells
from headcheck.loading.live import NOTEBOOK
from headcheck.reports import parity, terminal
from headcheck.results import Finding, Report

_FRAME = '<iframe title="headcheck" sandbox srcdoc="{}" style="width:100%;height:36em;border:0"></iframe>'


@dataclass(repr=False)
class Results:
    """What `check` found. It shows itself as a page in a notebook, and as text elsewhere."""

    reports: list[Report]
    _shown_in: int | None = field(default=None, init=False)  # the cell that has shown it

    @property
    def passed(self) -> bool:
        return all(report.status == "passed" for report in self.reports)

    def __bool__(self) -> bool:
        return self.passed  # so that `assert headcheck.check()` can fail

    def __repr__(self) -> str:
        style = terminal.Style(width=min(shutil.get_terminal_size((101, 24)).columns - 1, 120))
        return "\n\n".join(terminal.render(report, style=style) for report in self.reports)

    def _repr_html_(self) -> str:
        from headcheck.reports.html import page

        return _FRAME.format(html.escape(page(self.reports)))  # in a frame, so that its styles stay out of the notebook

    def _ipython_display_(self) -> None:
        """Once for each cell, so that a call on a cell's last line does not show it twice."""
        from IPython.display import display

        cell = _shell().execution_count
        if self._shown_in != cell:
            self._shown_in = cell
            display({"text/plain": repr(self), "text/html": self._repr_html_()}, raw=True)

    def _show(self, shell: Any) -> None:
        if shell is None:
            encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
            print(repr(self).encode(encoding, "replace").decode(encoding))
        else:
            self._ipython_display_()


@dataclass(repr=False)
class Comparison(Results):
    """What `compare` found."""

    map: str = ""  # the text of a plain PyTorch function that copies the trusted model's weights into yours

    def __repr__(self) -> str:
        return parity.render(self.reports[0])


def check(*things: object, strict: bool = False) -> Results:
    """Check the given classes, functions or models, or with no argument everything defined so far.

    A model is checked as it is, with its hooks and wrappers, and is left unchanged. The report is shown, and returned.
    """
    shell, caller = _shell(), sys._getframe(1).f_globals
    things = tuple(getattr(thing, "_orig_mod", thing) for thing in things)  # what torch.compile wrapped
    models = [
        thing for thing in things if isinstance(thing, torch.nn.Module) and next(thing.parameters(), None) is not None
    ]
    wanted: dict[str | None, list[str]] = {} if things else {_file_of(caller, shell): []}
    for thing in (thing for thing in things if not any(thing is model for model in models)):
        name, home = _origin(thing, caller)
        wanted.setdefault(_file_of(home, shell), []).append(name)
    with _at_defaults():
        reports = [_examine_model(model, shell, strict) for model in models]
        results = Results(reports + [_examine(_program(file, shell), names, strict) for file, names in wanted.items()])
    results._show(shell)
    return results


def compare(mine: torch.nn.Module, trusted: torch.nn.Module) -> Comparison:
    """Find where one model parts from another of the same size: a whole model, a block or a single attention.

    Copies of both are given the same random weights, by a map that is found from what they compute. Neither is changed.
    """
    from headcheck.comparing import compare_live, source_of

    for name, model in (("mine", mine), ("trusted", trusted)):
        if not isinstance(model, torch.nn.Module) or next(model.parameters(), None) is None:
            raise TypeError(
                f"headcheck.compare takes two built modules with weights, and `{name}` is not one. "
                "To compare files, run: headcheck compare MINE TRUSTED"
            )
    shell = _shell()
    cells = getattr(getattr(shell, "compile", None), "_filename_map", {})
    with _at_defaults():
        own, other = (getattr(model, "_orig_mod", model) for model in (mine, trusted))
        report, weights = compare_live(own, other, cells.get)
    result = Comparison([report])
    result.map = source_of(weights, type(mine).__name__, type(trusted).__name__) if weights.pieces else ""
    result._show(shell)
    return result


@contextmanager
def _at_defaults() -> Iterator[None]:
    """Whatever the kernel has set, work under torch's defaults and then put it back."""
    keep_caches_away()
    with diverted(), guarded(math.inf):
        torch.set_default_dtype(torch.float32)
        torch.set_default_device(None)
        torch.set_grad_enabled(True)
        torch.set_num_threads(1)  # the tensors are tiny, and on a busy machine more threads are far slower
        yield


def _shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def _examine_model(model: torch.nn.Module, shell: Any, strict: bool) -> Report:
    cells = getattr(getattr(shell, "compile", None), "_filename_map", {})
    report = examine_live(model, Options(strict=strict), cells.get)
    if stale := _redefined(model):
        message = (
            f"This model is stale: {', '.join(stale)} has been defined again since it was built. It still runs the old "
            "code, and that is what was checked. Build the model again to check the new code."
        )
        report.findings.insert(0, Finding(None, "warning", report.path, None, message))
    return report


def _redefined(model: torch.nn.Module) -> list[str]:
    """The classes of its modules whose names now stand for other classes."""
    kinds = dict.fromkeys(type(module) for module in model.modules())
    now = {kind: getattr(sys.modules.get(kind.__module__), kind.__qualname__, None) for kind in kinds}
    return [
        kind.__name__
        for kind in kinds
        if isinstance(now[kind], type) and now[kind] is not kind and kind.__module__ != "torch.nn.utils.parametrize"
    ]


def _origin(thing: Any, caller: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The name of the class or function behind a thing, and the globals of the module that defined it."""
    definition = inspect.unwrap(thing) if inspect.isclass(thing) or inspect.isfunction(thing) else type(thing)
    if definition.__module__.partition(".")[0] in ("torch", "numpy", *sys.stdlib_module_names):
        raise TypeError(
            f"headcheck.check takes a class, function or model that you wrote, and {definition.__name__} is not one. "
            "To check a file, run: headcheck check FILE"
        )
    module = sys.modules.get(definition.__module__)
    return definition.__name__, vars(module) if module else caller


def _file_of(names: dict[str, Any], shell: Any) -> str | None:
    """The file that a module's globals came from, or None for the cells of this notebook."""
    if shell is not None and names.get("__name__") == "__main__" and names is shell.user_global_ns:
        return None
    if not Path(names.get("__file__") or "").is_file():
        raise ValueError("Python keeps no text of code typed at this prompt. Put it in a file or a notebook.")
    return str(names["__file__"])


def _program(file: str | None, shell: Any) -> Program:
    # Entry n of the history is the cell that shows In [n], so reports number cells as the notebook does.
    return load(file) if file else load_cells(shell.history_manager.input_hist_raw[1:], NOTEBOOK)


def _examine(program: Program, names: list[str], strict: bool) -> Report:
    absent = [name for name in names if all(name != definition.name for definition in program.definitions)]
    if absent and not program.problems:
        raise ValueError(f"Cannot find the text of {absent[0]}. Define it at the top level of a cell or file.")
    report = Examination(program, Options(strict=strict), only=names).finish()
    if program.path == NOTEBOOK:
        for finding in report.findings:
            finding.snippet = ""  # it would replay a file, and there is none
    return report
