"""Detours for the libraries with which training scripts prepare their data. They open their files in compiled code."""

from __future__ import annotations

import os
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .detours import ADD, REPLACE, Real, opening

if TYPE_CHECKING:
    from .diversion import Diversion


def _found(diversion: Diversion, value: Any) -> Any:
    """Where to read an argument, if it names files. Any other stays as it is."""
    if isinstance(value, list):
        return [_found(diversion, each) for each in value]
    if not isinstance(value, str | os.PathLike) or "\0" in str(value):
        return value
    place = diversion.place(value)
    return place if os.path.exists(place) else value


def _reading(diversion: Diversion, real: Real, /, *args: Any, **kwargs: Any) -> Any:
    return real(*(_found(diversion, each) for each in args), **{k: _found(diversion, v) for k, v in kwargs.items()})


def _hand_over(diversion: Diversion, scratch: str, folder: str) -> list[str]:
    """Let the files that were written to `scratch` seem to be in `folder`."""
    names = sorted(os.listdir(scratch), reverse=True)
    for name in names:
        shutil.move(Path(scratch, name), diversion.place(os.path.join(folder, name), REPLACE))
    return [os.path.join(folder, name) for name in names]


def _save_vocabulary(diversion: Diversion, real: Real, /, model: Any, folder: Any, *args: Any, **kwargs: Any) -> Any:
    real(model, scratch := tempfile.mkdtemp(dir=diversion.overlay.root), *args, **kwargs)
    return _hand_over(diversion, scratch, folder)


def _train_pieces(diversion: Diversion, real: Real, /, arg: Any = None, **options: Any) -> Any:
    """Its options come as keywords, or as one string of flags."""
    if isinstance(arg, str):
        flags = (flag.removeprefix("--").partition("=") for flag in shlex.split(arg, posix=False))
        arg, options = None, {name: value or "true" for name, _, value in flags}
    if isinstance(files := options.get("input"), str | list):
        options["input"] = _found(diversion, files.split(",") if isinstance(files, str) else files)
    if "model_prefix" not in options:
        return real(arg, **options)
    folder, name = os.path.split(options["model_prefix"])
    scratch = tempfile.mkdtemp(dir=diversion.overlay.root)
    result = real(arg, **options | {"model_prefix": os.path.join(scratch, name)})
    _hand_over(diversion, scratch, folder)
    return result


def _open_hdf5(
    diversion: Diversion, real: Real, /, file: Any, name: Any, mode: Any = "r", *args: Any, **kwargs: Any
) -> Any:
    flags = {"w": REPLACE, "a": ADD, "r+": os.O_RDWR, "x": os.O_CREAT | os.O_EXCL, "w-": os.O_CREAT | os.O_EXCL}
    return real(file, diversion.place(name, flags.get(mode, 0)), mode, *args, **kwargs)


def _write_parquet(diversion: Diversion, real: Real, /, writer: Any, where: Any, *args: Any, **kwargs: Any) -> Any:
    return real(writer, where if "://" in str(where) else diversion.place(where, REPLACE), *args, **kwargs)


_TOKENIZERS = ("ByteLevelBPE", "CharBPE", "SentencePieceBPE", "BertWordPiece")
LIBRARIES: dict[str, dict[str, Real]] = {
    "tokenizers": {
        "Tokenizer.save": opening(REPLACE, at=1),
        "models.Model.save": _save_vocabulary,
        **dict.fromkeys(("Tokenizer.from_file", "Tokenizer.train"), _reading),
        **dict.fromkeys(("models.BPE.read_file", "models.WordPiece.read_file"), _reading),
        **dict.fromkeys((f"{name}Tokenizer.__init__" for name in _TOKENIZERS), _reading),
    },
    "sentencepiece": {"SentencePieceTrainer._Train": _train_pieces, "SentencePieceProcessor.LoadFromFile": _reading},
    "pandas": dict.fromkeys(("DataFrame.to_parquet", "DataFrame.to_feather"), opening(REPLACE, at=1)),
    "h5py": {"File.__init__": _open_hdf5},
    "pyarrow.parquet": {
        "ParquetWriter.__init__": _write_parquet,
        "ParquetFile.__init__": _reading,
        "read_table": _reading,
    },
}
