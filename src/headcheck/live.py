"""`headcheck.check()`: the checks, from inside a running notebook or script.

The code is loaded again from its text, like any file. So the objects in the kernel are never run or changed.
"""

from __future__ import annotations

import html
import inspect
import math
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from headcheck.checking import Examination, Options
from headcheck.folders import keep_caches_away
from headcheck.guard import diverted, guarded
from headcheck.loading import Program, load, load_cells
from headcheck.reports import terminal
from headcheck.results import Report

_NOTEBOOK = "this notebook"
_FRAME = '<iframe title="headcheck" sandbox srcdoc="{}" style="width:100%;height:36em;border:0"></iframe>'


@dataclass(repr=False)
class Results:
    """What `check` found. It shows itself as a page in a notebook, and as text elsewhere."""

    reports: list[Report]

    @property
    def passed(self) -> bool:
        return all(report.status == "passed" for report in self.reports)

    def __bool__(self) -> bool:
        return self.passed  # so that `assert headcheck.check()` can fail

    def __repr__(self) -> str:
        return "\n\n".join(terminal.render(report) for report in self.reports)

    def _repr_html_(self) -> str:
        from headcheck.reports.html import page

        return _FRAME.format(html.escape(page(self.reports)))  # in a frame, so that its styles stay out of the notebook


def check(*things: object, strict: bool = False) -> Results:
    """Check the given classes, functions or models, or with no argument everything defined so far.

    In a notebook, make it the last line of a cell. In a script, it prints the results and returns them.
    """
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    caller = sys._getframe(1).f_globals
    wanted: dict[str | None, list[str]] = {} if things else {_file_of(caller, shell): []}
    for thing in things:
        name, home = _origin(thing, caller)
        wanted.setdefault(_file_of(home, shell), []).append(name)
    keep_caches_away()
    with diverted(), guarded(math.inf):
        # Whatever the kernel has set, check under torch's defaults and then put it back.
        torch.set_default_dtype(torch.float32)
        torch.set_default_device(None)
        torch.set_grad_enabled(True)
        torch.set_num_threads(1)  # the tensors are tiny, and on a busy machine more threads are far slower
        results = Results([_examine(_program(file, shell), names, strict) for file, names in wanted.items()])
    if shell is None:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        print(repr(results).encode(encoding, "replace").decode(encoding))
    return results


def _origin(thing: Any, caller: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The name of the class or function behind a thing, and the globals of the module that defined it."""
    thing = getattr(thing, "_orig_mod", thing)  # what torch.compile wrapped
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
    return load(file) if file else load_cells(shell.history_manager.input_hist_raw[1:], _NOTEBOOK)


def _examine(program: Program, names: list[str], strict: bool) -> Report:
    absent = [name for name in names if all(name != definition.name for definition in program.definitions)]
    if absent and not program.problems:
        raise ValueError(f"Cannot find the text of {absent[0]}. Define it at the top level of a cell or file.")
    examination = Examination(program, Options(strict=strict), only=names)
    for each in examination.checks:
        examination.run(each)
    report = examination.report()
    if program.path == _NOTEBOOK:
        for finding in report.findings:
            finding.snippet = ""  # it would replay a file, and there is none
    return report
