"""When `headcheck check` points to `headcheck run`."""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from headcheck.reports import words
from headcheck.results import Report

_STEP = re.compile(rb"\.backward\(")
_LOOP = re.compile(rb"\b(for|while)\b")
_MOST_FILES = 500


def suggestion(report: Report) -> str:
    """Empty unless a model could not be built, or the code trains."""
    script = _training_script(Path(report.path))
    command = words.command(["headcheck", "run", str(script or "train.py")])
    if any(component.builder for component in report.components):
        return f"To check the model that your training script builds, as it is: {command}"
    return f"The training loop was not run. To check it too: {command}" if script else ""


def _training_script(path: Path) -> Path | None:
    near = (file for pattern in ("*.py", "*.ipynb", "*/*.py", "*/*.ipynb") for file in sorted(path.glob(pattern)))
    files = list(islice(near, _MOST_FILES)) if path.is_dir() else [path]
    for file in sorted(files, key=lambda file: "train" not in file.name.lower()):
        with suppress(OSError):
            text = file.read_bytes() if file.is_file() and not file.name.startswith(("test_", ".")) else b""
            if _STEP.search(text) and _LOOP.search(text) and (b"step" in text or b".grad" in text):
                return file
    return None
