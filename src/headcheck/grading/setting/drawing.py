"""Finds the stored calls of each definition: those that the solution makes itself, or else guesses that it accepts."""

from __future__ import annotations

import ast
import heapq
import inspect
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from headcheck.grading.homework.bank import Call, target
from headcheck.grading.questions import likeness
from headcheck.grading.questions.drafts import words
from headcheck.grading.questions.key import Key
from headcheck.grading.questions.staging import has_weights
from headcheck.grading.setting import specs, variations
from headcheck.grading.setting.guesses import Guesser, Value
from headcheck.grading.setting.recording import Recorder, blank_call
from headcheck.grading.setting.shapes import SIZES, Sizes
from headcheck.grading.setting.specs import Plan, Spec
from headcheck.grading.setting.trials import Trial, attempt
from headcheck.harness.text import names

MOST_GUESSES = 250
_KEPT = "(cache|ctx|memo|saved|stash)s?"


class Drawing:
    def __init__(self, key: Key, seed: int, fixed: Sizes) -> None:
        """`fixed` are the sizes that the file takes from its globals."""
        self.key, self.seed = key, seed
        self.calls: dict[str, dict[str, Call]] = {}  # by target, and by their code
        self.reached: set[int] = set()
        self.known: set[tuple[str, str]] = set()  # the arguments, by definition, whose shape is stated or shown
        self.guessed: dict[tuple[str, str], str] = {}  # the masks whose shape is neither
        examples = Recorder(key)
        examples.hear_examples()
        self._examples = examples.plans
        self._changes: set[tuple[str, ...]] = set()  # the keywords that each definition has been tried with
        self._worked: dict[str, Plan] = {}
        for at, sizes in enumerate(SIZES):
            self._recorder, self._sizes, self._is_first = Recorder(key), sizes | fixed, not at
            self._guesser = Guesser(key, self._sizes, self._recorder.builds)
            for name in sorted(filter(self._is_callable, key.draft.nodes), key=self._rank):
                if not at or target(name) in self.calls:
                    self._draw(name)

    def _is_callable(self, name: str) -> bool:
        owner, _, method = name.partition(".")
        reached = self.key.draft.reach(words(self.key.draft.nodes[name]))
        works = reached & {"open", "urlopen", "load", "save", "from_pretrained", "hub", "plt", "input", "download"}
        is_function = isinstance(self.key.draft.nodes[name], ast.FunctionDef) and owner in self.key.loaded.names
        is_chore = names.matches("(main|train|test|check|plot|demo).*", method or name)
        is_special = method.endswith("__") and method not in ("__call__", "__len__", "__getitem__")
        return is_function and not (works or is_chore or is_special or name.endswith(".zero_grad"))

    def _rank(self, name: str) -> tuple[bool, bool, int, bool]:
        """Whole models first, since they show how their parts are called."""
        owner, _, method = name.partition(".")
        size = len(self.key.draft.reach([owner]) & self.key.draft.nodes.keys())
        return "backward" in name.lower(), not method, -size, method not in ("forward", "__call__")

    def _draw(self, name: str) -> None:
        guesses = self._guesser.options(name, blank_call(self.key, name))
        options = self._in_evidence(name, guesses)
        found = [pair for pair in map(self._tried, self._special(name)) if pair[1].valid][:1]
        if not found and not _keeps_state(self.key, name):
            recorded = self._valid(name, self._recorder.plans[target(name)])
            arguments = list(options)
            is_open = bool(self._guesser.stated(name, arguments)) or "axis" in arguments or "dim" in arguments[1:]
            guessed = self._guessed(name, options) if is_open or not recorded else []
            if any(self._is_as_stated(name, plan) for plan, _ in guessed):
                recorded = [pair for pair in recorded if self._is_as_stated(name, pair[0])]
            found = recorded + guessed + self._valid(name, self._examples[target(name)] * self._is_first)
            found = found or self._guessed(name, guesses)
            if not found and self.key.imports.keys() & {"np", "numpy"} and "torch" in self.key.imports:
                options = self._in_evidence(name, self._guesser.options(name, blank_call(self.key, name), True))
                found = self._guessed(name, options)
        for plan, trial in found:
            self._keep(name, plan, trial)
        forms = {_form(plan): (plan, trial) for plan, trial in reversed(found)}
        chosen = list(forms.values())[:-3:-1]
        for plan, trial in chosen:
            self._worked[name] = found[0][0]
            attempt(self.key, plan.code, self.seed, self._recorder)
            self._vary(name, plan, trial, options)
        for plan, trial in (pair for pair in found if all(pair[0] is not other for other, _ in chosen)):
            if self._is_first and self.untried(name):  # a guess for it may fit only the sizes of this call
                self._vary(name, plan, trial, options)

    def untried(self, name: str) -> list[str]:
        """The optional arguments that its code uses, and that no call gives."""
        calls, node = " ".join(self.calls.get(target(name), {})), self.key.draft.nodes[name]
        used = {word for statement in node.body for word in words(statement)}
        optional = (key for key in blank_call(self.key, name).defaults if not names.matches(variations.LEFT_ALONE, key))
        return [key for key in optional if key in used and not re.search(rf"\b{key}=", calls)]

    def _in_evidence(self, name: str, guesses: dict[str, list[Value]]) -> dict[str, list[Value]]:
        """By broadcasting, a solution accepts more than was asked for. So an array must have as many axes as the text
        states, or else as the solution gives it."""
        stated = self._guesser.stated(name, list(guesses))
        plans = [*self._recorder.plans[target(name)], *self._examples[target(name)]]
        found = {}
        for argument, values in guesses.items():
            seen = {_kind(plan.call.given[argument])[2] for plan in plans if argument in plan.call.given} - {0}
            axes = (
                {len(stated[argument])} if argument in stated else set() if guesses.keys() & {"axis", "dim"} else seen
            )
            found[argument] = [value for value in values if _kind(value)[2] in axes] or values
            self.known |= {(name, argument)} if axes else set()
        return found

    def _is_as_stated(self, name: str, plan: Plan) -> bool:
        """Students are not held to a use that their text rules out, even if the solution makes it."""
        stated = self._guesser.stated(name, list(plan.call.given))
        is_open = re.search(r"[(\[,] *(\.\.\.|\*\w*) *,", self._guesser.told(name))
        return bool(is_open) or all(_kind(plan.call.given[key])[2] in (0, len(shape)) for key, shape in stated.items())

    def _valid(self, name: str, plans: list[Plan]) -> list[tuple[Plan, Trial]]:
        """The first two forms among these that work."""
        forms = list({_form(plan): plan for plan in reversed(plans)}.values())[::-1]
        return list(islice((pair for plan in forms if (pair := self._tried(self._shaped(name, plan)))[1].valid), 2))

    def _tried(self, plan: Plan) -> tuple[Plan, Trial]:
        trial = attempt(self.key, plan.code, self.seed)
        if trial.valid and trial.result is None and plan.form == "{}":  # it works in place, if at all
            plan = replace(plan, form="{}; (inputs(), gradients())")
            trial, idle = (
                attempt(self.key, each.code, self.seed)
                for each in (plan, replace(plan, call=replace(plan.call, callee="(lambda *a, **k: None)")))
            )
            trial.valid = trial.valid and likeness.gap(trial.result, idle.result) > 0
        return plan, trial

    def _keep(self, name: str, plan: Plan, trial: Trial) -> None:
        self.calls.setdefault(target(name), {})[plan.code] = Call(plan.code)
        self.reached |= trial.sites
        for argument, value in plan.call.given.items():
            if (name, argument) not in self.known and _kind(value)[1] == "mask":
                self.guessed.setdefault((name, argument), str(value))

    def _shaped(self, name: str, plan: Plan) -> Plan:
        """What a forward pass keeps for its backward pass is its author's own affair."""
        returns = [part.value for part in ast.walk(self.key.draft.nodes[name]) if isinstance(part, ast.Return)]
        lasts = [value.elts[-1] for value in returns if isinstance(value, ast.Tuple) and value.elts]
        has_partner = any("backward" in other.lower() for other in self.key.draft.nodes)
        if has_partner and any(
            isinstance(last, ast.Tuple | ast.Dict) or names.matches(_KEPT, ast.unparse(last)) for last in lasts
        ):
            return replace(plan, form="{}[:-1]")
        if "clip" in name.lower() and "parameters(" in plan.code:
            return replace(plan, form="({}, gradients())" if any(returns) else "{}; gradients()")
        return plan

    def _guessed(self, name: str, options: dict[str, list[Value]]) -> list[tuple[Plan, Trial]]:
        """Where the file has an example, a guess must be of its form."""
        owner, _, method = name.partition(".")
        spec = blank_call(self.key, name)
        for argument, value in next(iter(self._examples[target(name)]), Plan(spec)).call.given.items():
            options = options | {argument: [v for v in options[argument] if _kind(v) == _kind(value)] or [value]}
        needed = [
            *spec.required,
            *(name for name, default in spec.defaults.items() if default is inspect.Parameter.empty),
        ]
        for build in islice(self._builds(owner), 3) if method else [None]:
            plans = (
                self._shaped(name, Plan(replace(spec, given=given), build)) for given in _likeliest(options, needed)
            )
            if found := next((pair for pair in map(self._tried, plans) if pair[1].valid), None):
                return [found]
        return []

    def _builds(self, owner: str) -> Iterator[Spec]:
        yield from [self._recorder.builds[owner]] if owner in self._recorder.builds else []
        kind = self.key.loaded.names[owner]
        spec = specs.blank(owner, kind, is_layer=has_weights(kind))
        options, among = self._guesser.options(f"{owner}.__init__", spec), [*spec.required, *spec.defaults]
        wanted = [name for name in among if name in spec.required or self._guesser.is_size(name, among) or name == "lr"]
        wanted += [name for name in among if names.matches(names.CONFIGS, name) and name not in wanted]
        builds = (replace(spec, given=given) for given in _likeliest(options, wanted))
        yield from (build for build in builds if attempt(self.key, Plan(Spec("int"), build).code, self.seed).valid)

    def _special(self, name: str) -> Iterator[Plan]:
        """An optimiser takes several steps, and a backward pass follows its forward pass."""
        owner, _, method = name.partition(".")
        spec = blank_call(self.key, name)
        if method == "step" and not spec.required:
            for build in islice(self._builds(owner), 1):
                yield Plan(spec, build, form="{}; new_gradients(); {}; new_gradients(); {}; inputs()")
        partners = [re.sub("(?i)backward", "forward", name), re.sub("(?i)_?backward_?", "", name)]
        partner = next((other for other in partners if other != name and other in self._worked), None)
        if partner is None or not spec.required:
            return
        forward, returned = self._worked[partner], _returned(self.key.draft.nodes[partner])
        is_pair = forward.form != "{}"
        output = likeness.arrays(attempt(self.key, forward.code, self.seed).result)[:1]
        slope = f"randn({', '.join(map(str, output[0].shape))})" if output and output[0].ndim else "0.7"
        slope = f"array({slope})" if "array(" in forward.code and slope != "0.7" else slope

        # A maker gives new numbers each time, so an array that both passes take is made once.
        shared = {key: made for key, made in forward.call.given.items() if key in spec.required and _kind(made)[2]}
        first = replace(forward.call, given=forward.call.given | {key: f"{key}_in" for key in shared})
        before = "".join(f"{key}_in = {made}; " for key, made in shared.items()) + f"kept = {first.text([])}"

        def value(argument: str) -> Value:
            if names.matches(_KEPT, argument):
                return "kept[-1]"
            if argument in returned and argument not in forward.call.given:
                return f"kept[{returned.index(argument)}]"
            is_output = names.matches("out|output|y|p|probs?|s", argument) and argument not in forward.call.given
            return "kept" + "[0]" * (is_pair or bool(returned)) if is_output else first.given.get(argument, slope)

        call = replace(spec, given={argument: value(argument) for argument in spec.required})
        yield Plan(call, forward.build, before, "({}, gradients(layer))" if method else "{}")

    def _vary(self, name: str, plan: Plan, base: Trial, options: dict[str, list[Value]]) -> None:
        """All of them at the first size. At the others, masks, and arguments that have made no difference yet."""
        fullest, is_open = plan, self._is_first or bool(self.untried(name))
        switches, idle = list[tuple[Plan, Trial]](), list[Plan]()
        for alternatives in variations.variations(plan, options) if is_open or "mask" in options else ():
            tried = ((variant, attempt(self.key, variant.plan.code, self.seed)) for variant in alternatives[:24])
            for variant, trial in islice(((v, t) for v, t in tried if t.valid), 1):
                is_new = not trial.sites <= self.reached
                differs = likeness.gap(trial.result, base.result) > likeness.NEARLY and not variant.needs_lines
                has_mask = variant.plan.call.given.get("mask") != plan.call.given.get("mask")
                has_dropout = variant.plan.code.count("0.25") > plan.code.count("0.25")
                change = name, *sorted(_keywords(variant.plan) - _keywords(plan))
                if is_new or ((differs or has_dropout) and change not in self._changes and (is_open or has_mask)):
                    self._keep(name, variant.plan, trial)
                    self._changes |= {change} if len(change) > 1 else set()
                    fullest = variant.plan if is_new else fullest
                    switches += [(variant.plan, trial)] * differs
                idle += [variant.plan] * (not differs and not variant.needs_lines)
        if self._is_first:
            self._combine(name, plan, idle, switches)
            self._edges(name, plan, base)
            if fullest is not plan and not self._is_covered(name):
                self._vary_again(name, fullest, options)

    def _combine(self, name: str, plan: Plan, idle: list[Plan], switches: list[tuple[Plan, Trial]]) -> None:
        """An argument that changes nothing alone may matter beside another, as a temperature does once it samples."""
        for variant in idle:
            given = {key: value for key, value in variant.call.given.items() if key not in plan.call.given}
            for switch, base in switches if given else ():
                both = replace(switch, call=replace(switch.call, given=switch.call.given | given))
                trial = attempt(self.key, both.code, self.seed)
                if trial.valid and likeness.gap(trial.result, base.result) > likeness.NEARLY:
                    self._keep(name, both, trial)
                    break

    def _vary_again(self, name: str, plan: Plan, options: dict[str, list[Value]]) -> None:
        """Some lines need two arguments at once."""
        for alternatives in variations.variations(plan, options):
            for variant in alternatives[:8]:
                trial = attempt(self.key, variant.plan.code, self.seed)
                if trial.valid and not trial.sites <= self.reached:
                    self._keep(name, variant.plan, trial)

    def _edges(self, name: str, plan: Plan, base: Trial) -> None:
        owner = name.partition(".")[0]
        said = words(self.key.draft.nodes[name])
        may_overflow = bool(said & {"logsumexp", "log_softmax"} or ("exp" in said and said & {"max", "amax"}))
        may_refuse = bool(re.search(r"(?i)\b(raises?|assert\w*)\b(?! NotImpl)", self.key.brief(owner)))
        for edge, demand in variations.edges(plan, self._sizes, may_overflow, may_refuse):
            trial = attempt(self.key, edge.code, self.seed)
            if (
                trial.refused
                if demand == "refusal"
                else likeness.outline(trial.result) == likeness.outline(base.result)
                and likeness.is_finite(trial.result)
            ):
                self.calls[target(name)][edge.code] = Call(edge.code, demand)
        if plan.build and "training" in said and not said & {"dropout", "dropout_p"}:
            training, trial = self._tried(replace(plan, before="layer.train()"))
            if trial.valid:
                self._keep(name, training, trial)

    def _is_covered(self, name: str) -> bool:
        return not self.unreached(name)

    def unreached(self, name: str) -> list[int]:
        """The lines of a function or method on which nothing ran."""
        sites = [(at, site.line) for at, site in enumerate(self.key.loaded.taps.sites) if site.owner == name]
        return sorted({line for _, line in sites} - {line for at, line in sites if at in self.reached})


def _keeps_state(key: Key, name: str) -> bool:
    """Such a call makes no sense by itself."""
    spec = blank_call(key, name)
    return name.endswith((".backward", ".step")) or any(names.matches(_KEPT, argument) for argument in spec.required)


def _returned(node: ast.AST) -> list[str]:
    """The text of each item, if it returns a tuple."""
    values = (part.value for part in ast.walk(node) if isinstance(part, ast.Return))
    return next((list(map(ast.unparse, value.elts)) for value in values if isinstance(value, ast.Tuple)), [])


def _kind(value: Value) -> tuple[bool, str, int]:
    """Whether it is NumPy's, what it holds, and how many axes it has."""
    text = value if isinstance(value, str) else value.callee
    if literal := re.search(r"\((\[+)([^,\]]*)", text):
        holds = "mask" if literal[2] in ("True", "False") else "tokens" if literal[2].isdigit() else "randn"
        return text.startswith("array"), holds, len(literal[1])
    made = re.search(r"(\w+)\(([\d, ]*\d)", text)
    return text.startswith("array"), made[1] if made else "", made[2].count(",") + 1 if made else 0


def _keywords(plan: Plan) -> set[str]:
    return set(re.findall(r"\w+=(?:\w+\([^)]*|[^,)]*)", plan.code))


def _form(plan: Plan) -> str:
    return repr(
        [(name, _kind(value), value if value in ("True", "False") else "") for name, value in plan.call.given.items()]
    )


def _likeliest(options: dict[str, list[Value]], wanted: list[str]) -> Iterator[dict[str, Value]]:
    """Choices of one value for each argument, those nearest to the first guesses first."""
    start = (0,) * len(wanted)
    waiting, seen = [(0, start)], {start}
    for _ in range(MOST_GUESSES):
        if not waiting:
            return
        cost, ranks = heapq.heappop(waiting)
        yield {name: options[name][rank] for name, rank in zip(wanted, ranks, strict=True)}
        for at, name in enumerate(wanted):
            following = (*ranks[:at], ranks[at] + 1, *ranks[at + 1 :])
            if following[at] < len(options[name]) and following not in seen:
                seen.add(following)
                heapq.heappush(waiting, (cost + 1, following))
