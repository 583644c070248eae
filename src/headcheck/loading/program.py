"""A loaded implementation: its definitions, its problems, and a way to run its slice again with other sizes."""

from __future__ import annotations

import ast
import linecache
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from headcheck.results import Ignored, Place, source_key

from . import skipped
from .execution import Choose, Namespace, Run, key_of
from .files import entry_files
from .loops import open_loops
from .modules import Gathering
from .plan import Plan
from .problems import Problem, Refused
from .scope import Scope
from .sources import notebook_source
from .steps import DefinitionNode, Module, Step

SECONDS = 5.0  # for one top-level statement


@dataclass(eq=False)
class Definition:
    """A top-level class or function; where a name is defined twice, the last."""

    key: str
    name: str
    place: Place
    node: DefinitionNode
    is_class: bool
    primary: bool  # False in a sibling file that was only imported
    problem: Problem | None = None  # why it could not be defined


class Program:
    def __init__(self, path: str, modules: list[Module], seconds: float = SECONDS, probes: bool = True) -> None:
        self.path = path  # as it was given
        self._plan = plan = Plan(modules, probes)
        self.coverage = plan.coverage
        self._steps: dict[str, Step] = {}
        self._slices: dict[frozenset[str], set[Step]] = {}
        self.trees: dict[str, ast.Module] = {name: source.tree for name, source in plan.files.items()}
        self.sources: dict[str, str] = {
            k: text for m in modules if m.source.text for k, text in m.source.texts().items()
        }
        for name, source in plan.files.items():
            if source.cells:  # so that tracebacks and pdb show code, and not the notebook's JSON
                linecache.cache[name] = (len(source.text), None, [f"{x}\n" for x in source.text.split("\n")], name)
        run = Run(plan, plan.kept, lambda name, value, derived: value, seconds)
        self.problems: list[Problem] = _one_per_cause(self._problems(run))
        self.definitions: list[Definition] = [d for m in modules for d in self._definitions(run, run.scopes[m])]
        self.not_run: list[Ignored] = [entry for m in modules for entry in skipped.not_run(m, plan.kept, run.left_out)]

    def instantiate(self, choose: Choose, keys: Collection[str] | None = None) -> Namespace:
        """Run the slice afresh, binding each global to `choose(name, value, derived)`.

        With `keys`, run only what those definitions need. Call it inside `guarded`, as with any learner's code.
        """
        return Run(self._plan, self._plan.kept if keys is None else self._slice(frozenset(keys)), choose).namespace()

    def condemn(self, place: Place) -> None:
        """A line has brought the whole process down, so no definition that needs it may be run."""

        def holds(step: Step) -> bool:
            lines = range(step.node.lineno, (step.node.end_lineno or 0) + 1)
            return place in map(step.module.source.place, lines)

        for definition in self.definitions:
            if any(map(holds, self._slice(frozenset([definition.key])))):
                definition.problem = Problem("raised", f"{place} stopped the run.", place)

    def owns(self, filename: str) -> bool:
        return filename in self._plan.files

    def lines_in_open_loops(self) -> set[Place]:
        loops = ((name, *loop) for name, tree in self.trees.items() for loop in open_loops(tree))
        return {self.place(name, line) for name, first, last in loops for line in range(first, last + 1)}

    def place(self, filename: str, line: int) -> Place:
        return self._plan.files[filename].place(line)

    def line(self, place: Place) -> str:
        """The learner's line, without its indentation."""
        return "".join(self.sources.get(source_key(place), "").split("\n")[place.line - 1 : place.line]).strip()

    def _slice(self, keys: frozenset[str]) -> set[Step]:
        if keys not in self._slices:
            self._slices[keys] = self._plan.dependencies.needed_by(self._steps[key] for key in keys)
        return self._slices[keys]

    def _problems(self, run: Run) -> Iterator[Problem]:
        """What fails the whole implementation: text that cannot be read, and errors in what its parts need."""
        vital = self._plan.vital
        for module in self._plan.modules:
            steps = [step for step in module.all_steps if step in vital]
            if module.primary or steps:
                yield from module.source.problems
                yield from filter(None, [skipped.dead_end(module, vital)])
            for step in steps:
                yield from (problem for problem in self._failures(run, step) if problem.kind != "missing-import")

    def _definitions(self, run: Run, scope: Scope) -> Iterator[Definition]:
        module = scope.module
        for name, (step, value) in sorted(scope.defined.items(), key=lambda item: item[1][0].node.lineno):
            node = step.node
            assert isinstance(node, DefinitionNode)
            if _stands_alone(node):
                key, place = key_of(module, name), module.source.place(node.lineno)
                self._steps[key] = step
                problem = run.errors.get(step) or self._inherited_problem(run, step)
                if problem is None and step in run.left_out:
                    problem = Problem("refused", f"{name} was not loaded, because it {run.left_out[step]}.", place)
                if problem or value is not None:
                    yield Definition(key, name, place, node, isinstance(node, ast.ClassDef), module.primary, problem)

    def _inherited_problem(self, run: Run, step: Step) -> Problem | None:
        """A definition that uses a broken one cannot be judged either."""
        if not self.problems or step not in self._plan.vital:
            return None
        found = {
            problem for needed in self._plan.dependencies.needed_by([step]) for problem in self._failures(run, needed)
        }
        return next((problem for problem in self.problems if problem in found), None)

    def _failures(self, run: Run, step: Step) -> list[Problem]:
        """A step's problems, unless nothing uses the names that it binds or a later step bound them better."""
        failed = run.scopes[step.module].failed
        if isinstance(step.node, DefinitionNode) or (step.binds and not step.changes):
            used = step.binds if isinstance(step.node, DefinitionNode) else self._plan.mentioned
            return [failed[name] for name in step.binds if name in failed and name in used]
        return [run.errors[step]] if step in run.errors and not step.module.source.cells else []


def _one_per_cause(problems: Iterator[Problem]) -> list[Problem]:
    """A forgotten import stops every class with the same words; the first of them is enough."""
    first: dict[object, Problem] = {}
    for problem in problems:
        first.setdefault(problem.message if problem.kind == "raised" else problem, problem)
    return list(first.values())


def _stands_alone(node: DefinitionNode) -> bool:
    """False for the learner's own tests, and for methods that are written outside their class."""
    if isinstance(node, ast.ClassDef):
        return True
    return not node.name.startswith("test_") and [arg.arg for arg in node.args.args[:1]] != ["self"]


def load(path: str | Path, seconds: float = SECONDS, probes: bool = True) -> Program:
    """Load a .py file, a notebook or a folder. The learner's mistakes become `Program.problems`.

    Code that is to be timed or compiled needs `probes` off. Its coverage is then not measured.
    """
    try:
        entries = entry_files(Path(path))
        gathering = Gathering(Path(os.path.abspath(path)))
        for entry in entries:
            gathering.add(gathering.read(Path(os.path.abspath(entry))), primary=True)
        return Program(str(path), gathering.finish(), seconds, probes)
    except (Refused, RecursionError) as error:
        return _refused(str(path), error)


def load_cells(cells: list[str], name: str, seconds: float = SECONDS) -> Program:
    """Load a notebook from the texts of its cells. Its own modules are looked for in the current folder."""
    path = Path.cwd() / name
    try:
        gathering = Gathering(path)
        gathering.add(notebook_source(path, name, cells), primary=True)
        return Program(name, gathering.finish(), seconds)
    except (Refused, RecursionError) as error:
        return _refused(name, error)


def _refused(path: str, error: Exception) -> Program:
    message = str(error) if isinstance(error, Refused) else "An expression is nested too deeply to read. Split it up."
    program = Program(path, [])
    program.problems.append(Problem("refused", message))
    return program


def setter_place(program: Program, name: str) -> Place | None:
    """The line that calls a torch setter that `guarded` reported. One inside a definition comes first."""
    steps = [step for module in program._plan.modules for step in module.steps]
    for step in sorted(steps, key=lambda step: step not in program._plan.vital):
        for node in ast.walk(step.node):
            if isinstance(node, ast.Call) and skipped.setter_called(node, step.module) == name:
                return step.module.source.place(node.lineno)
    return None
