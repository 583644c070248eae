"""Reading and writing the files that must outlast a crash and open in every later release."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from headcheck.grading.errors import GradingError

FORMAT = 1


def write_atomically(path: Path, content: str | bytes) -> None:
    """Afterwards `path` holds all of the old content or all of the new."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(content.encode("utf-8", "replace") if isinstance(content, str) else content)
        os.replace(partial, path)
    except OSError as error:
        if partial.exists():
            partial.unlink()
        raise GradingError(
            f"Cannot write {path}: {error.strerror}. Free some space, or close the program that has it open, "
            "and run the same command again. Finished work is kept."
        ) from error


def read_text(path: Path, error: type[GradingError] = GradingError) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except OSError as cause:
        raise error(f"Cannot read {path}: {cause.strerror}.") from cause
    except UnicodeDecodeError as cause:
        raise error(f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel: "CSV UTF-8") and try again.') from cause


def require_known_format(
    version: Any, path: Path, error: type[GradingError] = GradingError, newest: int = FORMAT
) -> None:
    if type(version) is not int or version < 1:
        raise error(f"{path}: format must be {newest}, not {json.dumps(version, default=str)}.")
    if version > newest:
        raise error(f"{path} has format {version}, and this headcheck reads up to {newest}. Upgrade headcheck.")
