"""What a user asked for, on the command line or of pytest, in values that need no torch until they become Options."""

from __future__ import annotations

import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from headcheck.running.job import SetupError

if TYPE_CHECKING:
    from headcheck.checking import Options


@dataclass(frozen=True)
class Request:
    strict: bool = False
    thorough: bool = False
    training: bool = False
    seed: int | None = None
    device: str = "cpu"
    laws: tuple[str, ...] = ()

    def options(self, path: str | Path, cache: Path | None) -> Options:
        """The options for one implementation, whose failures are kept in a folder of its own under `cache`."""
        from headcheck.checking import Options
        from headcheck.suite.laws import LawError, laws_in

        _try_device(self.device)
        try:
            laws_in(self.laws)
        except LawError as error:
            raise SetupError(str(error)) from None
        name = hashlib.sha256(bytes(Path(path).resolve())).hexdigest()[:16]
        return Options(**asdict(self), database=str(cache / name) if cache else None)


def path_objection(path: Path) -> str | None:
    """Why a path given by the user is no implementation."""
    if not path.exists():
        return f"There is no file or folder {path}. Check its spelling, and which folder you are in."
    if not path.is_dir() and path.suffix.lower() not in (".py", ".ipynb"):
        return f"{path} is not a .py file, a notebook or a folder. Name the file that holds your code."
    return None


def laws_objection(path: Path) -> str | None:
    return (
        None if path.is_file() and path.suffix == ".py" else f"There is no .py file {path}. Name the file of your laws."
    )


def _try_device(name: str) -> None:
    import torch

    try:
        torch.zeros(1, device=name).item()
    except Exception as error:  # a missing backend raises anything from AssertionError to ImportError
        cause = str(error).split("\n")[0].split(". ")[0]
        raise SetupError(f"The device {name!r} cannot be used ({cause}). Leave out --device to use the CPU.") from None
