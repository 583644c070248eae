"""Makes a homework's folder from a solution and a skeleton."""

from __future__ import annotations

import hashlib
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import torch

from headcheck.grading.errors import AssignmentError
from headcheck.grading.homework import Homework, Question, rubric
from headcheck.grading.homework.bank import Bank, Standing, target
from headcheck.grading.questions import laws, splicing
from headcheck.grading.questions.drafts import Draft
from headcheck.grading.questions.key import Key
from headcheck.grading.setting import choosing, skeletons
from headcheck.grading.setting.drawing import Drawing
from headcheck.grading.setting.shapes import SIZES, Sizes
from headcheck.guard import diverted
from headcheck.harness.text import names

POINTS = 100
_ADVICE = """
# For all questions here, or for one under its own heading:
# forbid = ["F.layer_norm", "nn.MultiheadAttention"]   # a question that makes such a call earns nothing
# open = ["activation", "norm_placement"]              # any valid choice of these earns full marks
# deductions = { scale-missing = 2 }                   # your own price for a fault
# Here only:
# feedback = "hint"                                    # or "verdict": tell students less than "full"
# late_penalty = 10                                    # per cent of the score
# packages = ["einops"]                                # for Gradescope to install
# Under one question:
# hidden = true                                        # not shown until grades are out
# calls = ["softmax(randn(2, 3), axis=0)"]             # further calls, on which it must equal your solution
# tests = "tests.py"                                   # in a new question: mark it by your own pytest file
"""


@dataclass
class Drafted:
    files: dict[str, str | bytes] = field(default_factory=dict)
    points: dict[str, float] = field(default_factory=dict)
    bank: Bank = field(default_factory=Bank)
    remarks: list[str] = field(default_factory=list)


def draft(solution: Path, starter: Path | None, title: str) -> Drafted:
    """Nothing is written outside a scratch folder."""
    torch.set_num_threads(1)
    made = Drafted({solution.name: solution.read_bytes()})
    text = Draft.read(solution)
    has_skeleton = starter is not None or skeletons.has_markers(text)
    name = starter.name if starter and starter.name != solution.name else f"starter{(starter or solution).suffix}"
    name = f"student_{name}" if name == solution.name else name
    with tempfile.TemporaryDirectory() as scratch:
        handed = Path(scratch, name)
        if has_skeleton:
            handed.write_bytes(starter.read_bytes() if starter else skeletons.at_markers(solution))
        with diverted():
            key, settings, fixed = _key(solution, handed if has_skeleton else None)
            asked = choosing.asked_for(key.draft, key.starter)
            _draw(made, key, asked, settings, fixed)
        questions = choosing.questions_in(key.draft, asked, has_skeleton)
        name = name if has_skeleton else str(Path(name).with_suffix(".py"))
        made.files[name] = handed.read_bytes() if has_skeleton else skeletons.of_stubs(key.draft, asked)
    made.files |= (given := _given(key, solution))
    made.remarks += [f"The solution imports {file}. The kit hands it out, so keep answers out of it." for file in given]
    contents = {file: content for file, content in made.files.items() if isinstance(content, bytes)}

    def homework(points: dict[str, float]) -> Homework:
        listed = tuple(Question(*pair) for pair in points.items())
        return Homework(title, solution.parent, solution.name, name, listed, made.bank, contents)

    everything = homework(dict.fromkeys(questions, 1))
    callable_ = [question.name for question in everything.questions if everything.calls(question)]
    lost = [question for question in questions if question not in callable_]
    if not callable_:
        raise AssignmentError(_why_none(solution, starter, lost))
    made.points = _shared(callable_)
    made.remarks += [f"No call was found that {question} accepts, so it is no question yet." for question in lost]
    waiting = "".join(f'\n# [questions."{q}"]\n# points = 10\n# calls = ["{q}(...)"]   # fill this in\n' for q in lost)
    made.files |= {rubric.FILE: rubric.text(homework(made.points), _ADVICE) + waiting, rubric.CASES: made.bank.text()}
    return made


def _key(solution: Path, starter: Path | None) -> tuple[Key, dict[str, str], Sizes]:
    """Where the code takes its sizes from globals, those are made small."""
    key = Key.read(solution, starter, {})
    for problem in key.loaded.program.problems[:1]:
        raise AssignmentError(f"The solution does not load. {problem.place or solution}: {problem.message}")
    unknown = set(key.loaded.names.get("__unknown_names__", ()))
    numbers = {name for name, value in key.loaded.names.items() if type(value) in (int, float)}
    roles = {name: names.setting_role(name) for name in sorted(key.draft.reach(key.used) & (numbers | unknown))}
    roles = {name: role for name, role in roles.items() if name in key.used or _derives(key, name)}
    fixed = {role: SIZES[0][role] for role in roles.values() if role in SIZES[0]}
    if fixed.keys() & {"width", "heads", "head_size"}:
        fixed |= {role: SIZES[0][role] for role in ("width", "heads", "head_size", "kv_heads")}
    fixed |= {"length": SIZES[0]["length"]} if "context" in fixed else {}
    settings = {name: str(fixed.get(role or "", 0.25)) for name, role in roles.items() if role in (*fixed, "dropout")}
    data = (name for name in sorted(unknown & key.used) if names.matches(".*data", name))
    settings |= dict.fromkeys(data, f"tokens(60, below={SIZES[0]['vocabulary']})")
    return Key.read(solution, starter, settings) if settings else key, settings, fixed


def _derives(key: Key, name: str) -> bool:
    """Whether a global that the code reads is worked out from this one."""
    return name in key.draft.reach(key.used - key.draft.nodes.keys(), stop=key.draft.nodes)


def _draw(made: Drafted, key: Key, asked: list[str], settings: dict[str, str], fixed: Sizes) -> None:
    seed = 1 + int(hashlib.sha256(key.draft.sources[0].text.encode()).hexdigest()[:7], 16)
    drawing = Drawing(key, seed, fixed)
    calls = {
        name: list(drawing.calls[name].values())
        for name in dict.fromkeys(map(target, key.draft.nodes))
        if name in drawing.calls
    }
    unreached = {name: lines for name in asked if target(name) in calls and (lines := drawing.unreached(name))}
    made.bank = Bank(
        2,
        seed,
        sorted(key.draft.nodes, key=lambda n: key.draft.nodes[n].lineno),
        asked,
        list(unreached),
        settings,
        {},
        calls,
    )
    for name, lines in unreached.items():
        places = "; ".join(str(key.draft.sources[0].place(line)) for line in lines[:3])
        made.remarks.append(
            f"No stored call runs all of {name} ({places}). Only the laws hold there, unless you add calls."
        )
    made.remarks += [
        f"Nothing states the shape of {argument} in {name}, so students are held to a guess: {value}. "
        "If you meant another, state it in the docstring."
        for (name, argument), value in drawing.guessed.items()
        if name in asked
    ]
    for name in (name for name in asked if target(name) in calls and not name.endswith("__init__")):
        made.remarks += [
            f"No stored call tries the argument {key} of {name}. Add one." for key in drawing.untried(name)
        ]
    owners = list(dict.fromkeys(name.partition(".")[0] for name in asked))
    for owner in owners:  # alone, as a student's will be
        lent = {name for name in owners if name != owner and name in key.loaded.names}
        program = splicing.in_full(key.draft, key.draft, key.loaded, lent, key.draft.reach([owner], lent))
        ruling = laws.judge(program, key.loaded, owner, 20.0)
        if ruling.valid or ruling.findings:
            made.bank.laws[owner] = Standing(ruling.design, sorted(set(map(laws.label, ruling.findings))))


def _given(key: Key, solution: Path) -> dict[str, str | bytes]:
    """The instructor's own modules that the solution imports."""
    files = [Path(file) for file in key.loaded.program.trees if Path(file).is_file()]
    folder = key.draft.path.parent
    if outside := [file for file in files if not file.is_relative_to(folder)]:
        raise AssignmentError(f"The solution imports {outside[0]}. Copy that file beside {solution}, and run again.")
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files if file != key.draft.path}


def _shared(questions: list[str]) -> dict[str, float]:
    """To the hundredth of a point, and so that they add up."""
    each, spare = divmod(100 * POINTS, len(questions))
    return {name: (each + (at < spare)) / 100 for at, name in enumerate(questions)}


def _why_none(solution: Path, starter: Path | None, lost: list[str]) -> str:
    if lost:
        return f"No call was found that {' or '.join(lost[:3])} accepts. Add a small example of its use to {solution}."
    if starter:
        return (
            f"No function in {solution} differs from {starter}. Give the solution first, and the skeleton as --starter."
        )
    return f"{solution} defines no function or class that does any work. Put the code for students to write in one."
