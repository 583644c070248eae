"""Random styles and designs: a valid one always passes, and a faulty one never passes and is never misnamed.

HEADCHECK_COMPOSED=500 tries that many of each, and shrinks a failure. HEADCHECK_COMPOSED_SEED picks other ones.
"""

import os
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, Phase, event, given, note, seed, settings
from hypothesis import strategies as st

from headcheck.checking import Options, examine
from headcheck.suite.strategies import EXAMPLES

from .composer import CHOICES, FAULTS, KINDS, compose, possible_faults
from .planting import SECONDS

MANY = int(os.environ.get("HEADCHECK_COMPOSED", 0))
seeded = seed(int(os.environ.get("HEADCHECK_COMPOSED_SEED", 0)))
limited = settings(
    max_examples=MANY or 12,
    phases=[Phase.generate, Phase.shrink] if MANY else [Phase.generate],
    deadline=None,
    database=None,
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)
designs = st.fixed_dictionaries({name: st.sampled_from(list(options)) for name, options in CHOICES.items()})


@st.composite
def faulty_designs(draw):
    choices = draw(designs)
    one = st.sampled_from(possible_faults(choices))
    return choices, draw(st.lists(one, min_size=1, max_size=3, unique_by=lambda fault: FAULTS[fault][0]))


def report_on(source):
    note(source)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "composed.py")
        path.write_text(source, encoding="utf-8")
        return examine(path, Options(strict=True, cases=EXAMPLES, seconds=SECONDS))


@seeded
@limited
@given(designs)
def test_a_valid_design_passes(choices):
    report = report_on(compose(choices))
    assert [check for check in report.checks if check.outcome not in ("passed", "skipped")] == []
    assert report.status == "passed"
    assert report.components[-1].kind == KINDS[choices["level"]]


@seeded
@limited
@given(faulty_designs())
def test_a_faulty_design_fails_and_is_not_misnamed(design):
    choices, faults = design
    report = report_on(compose(choices, faults))
    named = {finding.fault for finding in report.findings if finding.fault and finding.severity == "error"}
    event(f"{len(named)} of {len(faults)} named")
    assert report.status == "failed"
    assert named <= set(faults)
