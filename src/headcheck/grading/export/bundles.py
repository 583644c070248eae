"""The zips that an instructor hands out: a kit for students, and an autograder for Gradescope."""

from __future__ import annotations

import base64
import hashlib
import io
import shlex
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from headcheck import folders
from headcheck.grading.assignment import AnyAssignment
from headcheck.grading.errors import AssignmentError
from headcheck.grading.export import starter
from headcheck.grading.homework import Homework, rubric
from headcheck.reports import words

_TEMPLATES = Path(__file__).parent / "templates"
_ANSWERS = (b"softmax", b"sqrt", b"sigmoid", b".exp(")  # code that has none of these holds no formula to copy
_SEALED = """\
# A part of the checker that works out answers. It is packed, so that nobody reads one by accident.
def _unpacked(packed):
    import base64, linecache, zlib

    text = zlib.decompress(base64.b85decode(packed)).decode()
    linecache.cache[__file__] = (len(text), None, text.splitlines(True), __file__)
    return compile(text, __file__, "exec", dont_inherit=True)


exec(globals().pop("_unpacked")({packed!r}))
"""


def kit(assignment: AnyAssignment) -> bytes:
    wheel_name, wheel = _checker(sealed=True)
    if isinstance(assignment, Homework):
        return _zip({wheel_name: wheel, **_for_students(assignment, wheel_name)})
    return _zip(
        {
            "README.md": _template("kit.md", wheel=wheel_name, title=assignment.title),
            "pytest.ini": _template("kit.ini"),
            f"implementations/{starter.FILE_NAME}": starter.starter(assignment),
            wheel_name: wheel,
            **assignment.files(),
        }
    )


def _for_students(homework: Homework, wheel_name: str) -> dict[str, str | bytes]:
    """The skeleton to work in, and beside it a copy of the assignment without its solution or its hidden questions."""
    from headcheck.grading.questions.key import key_of
    from headcheck.grading.questions.practice import public_bank
    from headcheck.grading.setting.rehearsal import rehearse

    rehearse(homework)
    key, shown = key_of(homework), homework.without_hidden()
    assert key is not None
    if not homework.starter or homework.contents[homework.starter] == homework.contents[homework.solution]:
        raise AssignmentError('A kit needs a skeleton that is not the solution. Name it, as in starter = "starter.py".')
    bank = public_bank(homework, key)
    questions = tuple(replace(question, calls=(), deductions={}) for question in shown.questions)
    handed = [homework.starter, *rubric.given_files(homework)]
    kept = [homework.starter, *(question.tests.partition("::")[0] for question in questions if question.tests)]
    secret = {question.tests.partition("::")[0] for question in homework.questions if question.hidden}
    if shared := secret.intersection(kept):
        raise AssignmentError(f"{min(shared)} holds hidden tests and open ones. Move the hidden ones to another file.")
    public = replace(
        shown, solution="", questions=questions, bank=bank, contents={n: homework.contents[n] for n in kept}
    )
    hidden = round(homework.points - shown.points, 2)
    readme = _template(
        "homework.md",
        title=homework.title,
        starter=homework.starter,
        command=words.command(["headcheck", "check", homework.starter, "--assignment", "assignment"]),
        install=words.command(["python", "-m", "pip", "install", wheel_name, *homework.packages]),
        hidden=f"{hidden:g} of the {homework.points:g} points are for hidden questions."
        if hidden
        else "There are no hidden questions.",
        late=f"Late work loses {homework.late_penalty:g}%."
        if homework.late_penalty
        else "Your instructor may adjust it.",
    )
    files = {f"assignment/{name}": content for name, content in rubric.files(public).items()}
    return {"README.md": readme, **{name: homework.contents[name] for name in handed}, **files}


def autograder(assignment: AnyAssignment) -> bytes:
    wheel_name, wheel = _checker()
    torch = metadata.version("torch").partition("+")[0]
    values = {"packages": "".join(f"{shlex.quote(name)} " for name in getattr(assignment, "packages", ()))}
    scripts = {
        name: _template(name, wheel=wheel_name, torch=torch, **values) for name in ("setup.sh", "run_autograder")
    }
    files = rubric.files(assignment) if isinstance(assignment, Homework) else assignment.files()
    return _zip({**files, **scripts, wheel_name: wheel})


def _checker(sealed: bool = False) -> tuple[str, bytes]:
    """A wheel of the headcheck that is running, without reference/. It needs no build tools and no network."""
    package, installed = Path(folders.__file__).resolve().parent, metadata.distribution("headcheck")
    files = {
        f"{prefix}/{path.relative_to(root).as_posix()}": path.read_bytes()
        for root, prefix in ((package, "headcheck"), (folders.PROPERTIES, "headcheck/properties"))
        for path in sorted(root.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts and not _is_withheld(path)
    }
    files |= {name: _sealed(text) for name, text in files.items() if sealed and name.endswith(".py")}
    info = f"headcheck-{installed.version}.dist-info"
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        if text := installed.read_text(name):
            files[f"{info}/{name}"] = text.encode()
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nGenerator: headcheck\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    return f"headcheck-{installed.version}-py3-none-any.whl", _zip(files)


def _sealed(source: bytes) -> bytes:
    """Python needs the text to run it, so this keeps it from the eye and from a search, and is no secret."""
    if not any(word in source.lower() for word in _ANSWERS):
        return source
    return _SEALED.format(packed=base64.b85encode(zlib.compress(source, 9))).encode()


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
