"""Reads and writes the TOML file of a homework."""

from __future__ import annotations

import ast
import json
import re
from pathlib import Path
from typing import Any

from headcheck.grading import fields
from headcheck.grading.errors import AssignmentError
from headcheck.grading.files import read_text
from headcheck.grading.homework import causes
from headcheck.grading.homework.bank import FORMAT, Bank
from headcheck.grading.homework.model import Homework, Question
from headcheck.grading.vocabulary import FEEDBACK, spelled

FILE, CASES = "assignment.toml", "cases.json"
READY_MADE = ("F.scaled_dot_product_attention", "F.multi_head_attention_forward", "nn.MultiheadAttention")
_SHARED: dict[str, Any] = {"forbid": [], "open": [], "deductions": {}}  # for all questions, or for one
_TOP: dict[str, Any] = {
    "format": FORMAT,
    "title": "",
    "solution": "",
    "starter": "",
    "given": [],
    "cases": CASES,
    "feedback": "full",
    "hand_written": False,
    "late_penalty": 0,
    "packages": [],
    "questions": {},
    **_SHARED,
}
_QUESTION: dict[str, Any] = {"points": None, "hidden": False, "calls": [], "tests": "", **_SHARED}
_PACKAGE = re.compile(r"[A-Za-z0-9][\w.-]*(\[[\w,.-]+\])?\s*([<>=!~]=?\s*[\w.*+!-]+\s*,?\s*)*")


def parse(given: dict[str, Any], path: Path) -> Homework:
    fields.choices("the top level", list(given), list(_TOP))
    data, folder = _TOP | given, path.resolve().parent
    bank = Bank.read(folder / fields.typed("cases", data["cases"], str))
    solution, starter = (fields.typed(key, data[key], str) for key in ("solution", "starter"))
    if not solution and not any(call.expected for calls in bank.calls.values() for call in calls):
        raise AssignmentError('solution is missing. Name its file, as in solution = "solution.py".')
    shared = _rules(data, "")
    shared["forbid"] += READY_MADE * fields.typed("hand_written", data["hand_written"], bool)
    tables = _tables(fields.typed("questions", data["questions"], dict), bank)
    questions = tuple(_question(name, table, shared, bank) for name, table in tables.items())
    files = [
        ("solution", solution),
        ("starter", starter),
        *(("given", x) for x in fields.texts("given", data["given"])),
    ]
    files += [(f"{header(each.name)}.tests", each.tests.partition("::")[0]) for each in questions]
    homework = Homework(
        fields.typed("title", data["title"], str) or folder.name,
        folder,
        solution,
        starter,
        questions,
        bank,
        {name: _content(key, folder, name) for key, name in files if name},
        feedback=fields.choices("feedback", [data["feedback"]], FEEDBACK)[0],
        late_penalty=fields.amount("late_penalty, in per cent,", data["late_penalty"], 100),
        packages=tuple(map(_package, fields.texts("packages", data["packages"]))),
    )
    if not homework.points:
        raise AssignmentError("No question has any points. Add a table such as [questions.NAME], with points = 10.")
    for question in questions:
        if solution and not question.tests and not homework.calls(question):
            raise AssignmentError(
                f"{header(question.name)} has no stored call. Give it some, as in "
                f'calls = ["{question.name}(randn(2, 3))"], or a file of tests, as in tests = "tests.py".'
            )
    return homework


def _tables(questions: dict[str, Any], bank: Bank) -> dict[str, dict[str, Any]]:
    """TOML reads an unquoted [questions.GPT.generate] as a table inside that of GPT."""
    found: dict[str, dict[str, Any]] = {}
    for name, table in questions.items():
        if name in _TOP and not isinstance(table, dict):
            raise AssignmentError(f"{name} stands under [questions]. Move it above the first [table].")
        table = fields.typed(header(name), table, dict)
        inner = {key: own for key, own in table.items() if isinstance(own, dict) and key not in _QUESTION}
        if len(inner) < len(table) or not inner:
            found[name] = {key: value for key, value in table.items() if key not in inner}
        for key, own in inner.items():
            if f"{name}.{key}" not in bank.names and "points" not in own:
                fields.choices(f"[{header(name)}]", key, list(_QUESTION))
            if f"{name}.{key}" in questions:
                raise AssignmentError(f"{name}.{key} has two tables. Keep one.")
            found[f"{name}.{key}"] = own
    return found


def _question(name: str, table: dict[str, Any], shared: dict[str, Any], bank: Bank) -> Question:
    where = header(name)
    if misplaced := [key for key in table if key in _TOP and key not in _QUESTION]:
        raise AssignmentError(f"{misplaced[0]} stands under [{where}]. Move it above the first [table].")
    fields.choices(f"[{where}]", list(table), list(_QUESTION))
    data = _QUESTION | table
    tests = fields.typed(f"{where}.tests", data["tests"], str)
    if not tests:
        fields.choices("[questions], unless it has tests", name, bank.names)
    if data["points"] is None:
        raise AssignmentError(f"[{where}] has no points. Add a line such as points = 10, or points = 0.")
    own = _rules(data, f"{where}.")
    return Question(
        name,
        fields.amount(f"{where}.points", data["points"]),
        fields.typed(f"{where}.hidden", data["hidden"], bool),
        tuple(dict.fromkeys(shared["forbid"] + own["forbid"])),
        tuple(dict.fromkeys(shared["open"] + own["open"])),
        shared["deductions"] | own["deductions"],
        tuple(_call(f"{where}.calls", code) for code in fields.texts(f"{where}.calls", data["calls"])),
        tests,
    )


def _rules(data: dict[str, Any], prefix: str) -> dict[str, Any]:
    from headcheck.faults import FAULTS

    key = f"{prefix}deductions"
    deductions = fields.typed(key, data["deductions"], dict)
    named = [cause for cause in deductions if not causes.STAGE.fullmatch(cause)]
    fields.choices(key, named, list(dict.fromkeys([*causes.KINDS, *FAULTS])))
    return {
        "forbid": fields.texts(f"{prefix}forbid", data["forbid"]),
        "open": fields.choices(f"{prefix}open", data["open"], causes.CHOICES),
        "deductions": {cause: fields.amount(f"{key}.{cause}", cost) for cause, cost in deductions.items()},
    }


def _call(key: str, code: str) -> str:
    try:
        last = ast.parse(code).body[-1:]
    except (SyntaxError, ValueError) as error:
        raise AssignmentError(f"{spelled(code)} in {key} is not Python: {error}.") from None
    if not last or not isinstance(last[0], ast.Expr):
        raise AssignmentError(f"{spelled(code)} in {key} must end in the expression whose value is compared.")
    return code


def _package(text: str) -> str:
    if not _PACKAGE.fullmatch(text):
        raise AssignmentError(f'{spelled(text)} is not valid in packages. Write it like "einops" or "scipy>=1.11".')
    return text


def _content(key: str, folder: Path, name: str) -> bytes:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise AssignmentError(f"{key} names {spelled(name)}, which is outside {folder}. Copy it into that folder.")
    if not (folder / name).is_file():
        there = sorted(path.name for path in folder.iterdir() if path.suffix in (".py", ".ipynb"))
        raise AssignmentError(f"{key} names {spelled(name)}, which is not in {folder}. It holds: {spelled(*there)}.")
    return (folder / name).read_bytes()


def header(name: str) -> str:
    return f"questions.{name if re.fullmatch(r'[A-Za-z0-9_-]+', name) else _value(name)}"


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_value(key)} = {_value(item)}" for key, item in value.items()) + " }"
    return f"{value:.10g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def starter_in(folder: Path) -> Path | None:
    """The skeleton that a folder's rubric names, even if its calls are out of date."""
    found = re.search(r"""(?m)^\s*starter\s*=\s*["'](.+?)["']""", read_text(folder / FILE, AssignmentError))
    return folder / found[1] if found and (folder / found[1]).is_file() else None


def given_files(homework: Homework) -> list[str]:
    """The modules that the solution imports, and that students have too."""
    tests = {question.tests.partition("::")[0] for question in homework.questions}
    return [name for name in homework.contents if name not in (homework.solution, homework.starter, *tests)]


def text(homework: Homework, advice: str = "", remarks: dict[str, str] | None = None) -> str:
    """`advice` stands above the questions, and each of `remarks` under its own."""
    top = {"format": FORMAT, "title": homework.title, "solution": homework.solution, "starter": homework.starter}
    top |= {"given": given_files(homework), "feedback": homework.feedback, "late_penalty": homework.late_penalty}
    top |= {"packages": homework.packages}
    lines = [
        f"{key} = {_value(value)}" for key, value in top.items() if (value and value != _TOP[key]) or key == "format"
    ]
    lines += ["", advice.strip()] * bool(advice)
    for question in homework.questions:
        lines += ["", f"[{header(question.name)}]", f"points = {_value(question.points)}"]
        lines += [f"{key} = {_value(value)}" for key in list(_QUESTION)[1:] if (value := getattr(question, key))]
        lines += [f"# {line}" for line in (remarks or {}).get(question.name, "").splitlines()]
    return "\n".join(lines) + "\n"


def files(homework: Homework) -> dict[str, str | bytes]:
    """The whole of it, by name, to stand alone in any folder."""
    return {FILE: text(homework), CASES: homework.bank.text(), **homework.contents}
