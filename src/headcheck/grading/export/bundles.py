"""The zips that an instructor hands out: a kit for students, and an autograder for Gradescope."""

from __future__ import annotations

import base64
import hashlib
import io
import zipfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

from headcheck import folders
from headcheck.grading.assignment import Assignment
from headcheck.grading.export import starter

_TEMPLATES = Path(__file__).parent / "templates"


def kit(assignment: Assignment) -> bytes:
    wheel_name, wheel = _checker()
    return _zip(
        {
            "README.md": _template("kit.md", wheel=wheel_name, title=assignment.title),
            "pytest.ini": _template("kit.ini"),
            f"implementations/{starter.FILE_NAME}": starter.starter(assignment),
            wheel_name: wheel,
            **assignment.files(),
        }
    )


def autograder(assignment: Assignment) -> bytes:
    wheel_name, wheel = _checker()
    torch = metadata.version("torch").partition("+")[0]
    scripts = {name: _template(name, wheel=wheel_name, torch=torch) for name in ("setup.sh", "run_autograder")}
    return _zip({**scripts, wheel_name: wheel, **assignment.files()})


def _checker() -> tuple[str, bytes]:
    """A wheel of the headcheck that is running, without reference/. It needs no build tools and no network."""
    package, installed = Path(folders.__file__).resolve().parent, metadata.distribution("headcheck")
    files = {
        f"{prefix}/{path.relative_to(root).as_posix()}": path.read_bytes()
        for root, prefix in ((package, "headcheck"), (folders.PROPERTIES, "headcheck/properties"))
        for path in sorted(root.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts and not _is_withheld(path)
    }
    info = f"headcheck-{installed.version}.dist-info"
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        if text := installed.read_text(name):
            files[f"{info}/{name}"] = text.encode()
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nGenerator: headcheck\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    return f"headcheck-{installed.version}-py3-none-any.whl", _zip(files)


def _is_withheld(path: Path) -> bool:
    return path.is_relative_to(folders.REFERENCE) or path.is_relative_to(folders.BENCHMARKS)


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()


def _template(name: str, **values: str) -> str:
    text = (_TEMPLATES / name).read_text("utf-8")  # with Unix line ends, also from a checkout on Windows
    for key, value in values.items():
        text = text.replace(f"@{key}@", value)
    return text


def _zip(files: Mapping[str, str | bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3  # Unix, so that the mode is read
            entry.external_attr = (0o100755 if content[:2] == "#!" else 0o100644) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
