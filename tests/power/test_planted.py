"""Each fault is caught, named and located, each invariant catches something, and valid variants pass."""

import pytest

from headcheck.faults import FAULTS, loop, training
from headcheck.suite import catalogue
from headcheck.suite.invariant import invariants_of
from headcheck.suite.training import TRAINING_KINDS

from .planting import Plant, alone, finish, invariant_of, table

NAMED, UNNAMED, VALID = table("faults.toml"), table("unnamed.toml"), table("valid.toml")
LINES = table("lines.toml")
# test_training.py and tests/training/ have the others.
INVARIANTS = {item for item in catalogue() if "training" not in item.marks and item.kinds[0] not in TRAINING_KINDS}


def names(invariants):
    return sorted(f"{item.kinds[0]}.{item.short}" for item in invariants)


def assert_each_check_sees_it(plant, examination):
    assert [check for check in plant.breaks if not alone(examination, check).failed] == []


def test_every_fault_has_a_planted_case():
    elsewhere = {fault.id for fault in (*training.PARTS, *loop.LOOP)}  # in training/ and loop/
    assert NAMED.keys() == FAULTS.keys() - elsewhere


def test_every_invariant_has_a_planted_case():
    plants = (*NAMED.values(), *UNNAMED.values(), *LINES.values())
    tried = {invariant_of(check) for plant in plants for check in plant.breaks}
    assert names(INVARIANTS - tried) == []


@pytest.mark.parametrize("fault", NAMED)
def test_a_fault_is_caught_named_and_located(fault, tmp_path):
    assert_told_once(NAMED[fault], fault, tmp_path)


@pytest.mark.parametrize("name", LINES)
def test_the_line_is_the_one_to_edit(name, tmp_path):
    assert_told_once(LINES[name], LINES[name].fault, tmp_path)


def assert_told_once(plant, fault, folder):
    severity = FAULTS[fault].severity if fault else "error"
    examination = plant.examine(folder)
    report = finish(examination)
    found = [finding for finding in report.findings if finding.severity != "note" or finding.fault == fault]
    assert [(finding.fault, finding.severity) for finding in found] == [(fault, severity)]
    assert report.status == ("failed" if severity == "error" else "passed")
    assert_each_check_sees_it(plant, examination)
    file, line, wanted = found[0].place.file, found[0].place.line, list(plant.lines())
    assert plant.file.endswith(file) and line in wanted, f"It blames: {found[0].code}"


@pytest.mark.parametrize("name", UNNAMED)
def test_a_fault_outside_the_catalogue_fails_with_no_name(name, tmp_path):
    examination = UNNAMED[name].examine(tmp_path)
    report = finish(examination)
    assert report.status == "failed"
    assert {finding.fault for finding in report.findings if finding.severity != "note"} <= {None, "crash"}
    assert_each_check_sees_it(UNNAMED[name], examination)


def test_a_design_with_no_formula_is_neither_passed_nor_failed(tmp_path):
    gain = ["self.context = context", "self.context, self.gain = context, nn.Parameter(torch.ones(vocab_size))"]
    plant = Plant("stack.py", [gain, ["self.head(self.norm(x))", "self.head(self.norm(x)) * self.gain"]])
    assert finish(plant.examine(tmp_path)).status == "unchecked"


@pytest.fixture(scope="module")
def examined(tmp_path_factory):
    done = {}

    def examine(name):
        if name not in done:
            done[name] = VALID[name].examine(tmp_path_factory.mktemp("valid"), strict=True)
        return done[name]

    return examine


@pytest.mark.parametrize("name", VALID)
def test_a_valid_variant_passes(name, examined):
    report = finish(examined(name))
    assert [check for check in report.checks if check.outcome not in ("passed", "skipped")] == []
    assert report.status == "passed"


def test_every_invariant_accepts_a_valid_variant(examined):
    accepted = set()
    for examination in map(examined, VALID):
        accepted.update(check.invariant for check in examination.checks if examination.run(check).examples)
        for kind in {subject.kind for subject in examination.subjects}:
            notes = [item for item in invariants_of(kind) if item.is_note]
            accepted.update(item for item in notes if alone(examination, f"{kind}.{item.short}").error is None)
    assert names(INVARIANTS - accepted) == []
