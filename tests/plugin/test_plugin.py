import json
import re
import shlex
from xml.etree import ElementTree


def statuses(file):
    return {entry["path"][16:]: entry["status"] for entry in json.loads(file.read_text())["implementations"]}


def test_a_failure_fits_one_screen_and_can_be_run_again(drop_in, run_pytest):
    drop_in("unscaled")
    status, text = run_pytest("-k", "runs or sdpa")
    assert status == 1 and len(text.splitlines()) <= 40
    assert text.count("error[scale-missing]") == 1 and "Traceback" not in text and "FAILURES" not in text
    assert re.match(
        r"FAILED implementations.unscaled.py: \d+ of \d+ checks passed", text.rpartition(" in ")[2].split("\n", 1)[1]
    )

    status, text = run_pytest(*shlex.split(re.search("Rerun: pytest (.*)", text)[1]))
    assert status == 1 and "1 failed in" in text and "error[scale-missing]" in text

    drop_in("syntax")
    status, text = run_pytest("--lf")
    assert status == 1 and "rerun previous 1 failure" in text and "= 2 failed in" in text
    assert "error[scale-missing]" in text and "Python cannot read this line" in text


def test_pdb_stops_on_the_learners_line_and_leaves_other_tests_to_pytest(drop_in, run_pytest, project):
    drop_in("unscaled")
    (project / "test_other.py").write_text("def test_it():\n    local = 41\n    assert not local\n")
    typed = "p local + 1\nc\np 'x is', tuple(x.shape)\nq\n"
    status, text = run_pytest("test_other.py", "properties", "--pdb", "-k", "test_it or sdpa", typed=typed)
    assert "(Pdb) 42" in text and "unscaled.py(12)forward()\n-> scores = q @" in text and "('x is', (1, 2, 2))" in text
    assert status == 2 and "Quitting debugger" in text and "Traceback" not in text


def test_two_workers_give_one_report_for_each_file(drop_in, run_pytest, project):
    drop_in("right", "stub", "syntax", "unscaled")
    status, text = run_pytest(
        "-n", "2", "-k", "runs or sdpa", "--junitxml=j.xml", "--report-json=r.json", "--report-html=r.html"
    )
    assert status == 1 and text.count("error[scale-missing]") == 1 and re.search(r"\d+ blocked.* in ", text)
    failed = dict.fromkeys(["stub.py", "syntax.py", "unscaled.py"], "failed")
    assert statuses(project / "r.json") == {"right.py": "unchecked", **failed} and re.search(
        "PARTIAL implementations.right", text
    )
    assert "scale-missing" in (project / "r.html").read_text(encoding="utf-8")
    assert any("scale-missing" in failure.text for failure in ElementTree.parse(project / "j.xml").iter("failure"))


def test_selecting_never_hides_a_file_that_was_not_checked(drop_in, run_pytest):
    drop_in("right", "nothing")
    status, text = run_pytest("-m", "head", "-k", "runs")
    assert status == 1
    assert re.search("UNCHECKED implementations.nothing.py", text) and re.search("PARTIAL implementations.right", text)


def test_an_empty_folder_checks_the_reference_and_says_so(run_pytest):
    status, text = run_pytest("-m", "softmax", "--hypothesis-seed=1")
    assert status == 0 and " passed" in text
    assert text.splitlines()[-1].startswith("None of your code was checked")


def test_impl_replaces_the_folder_and_warnings_can_fail(drop_in, run_pytest):
    drop_in("weak", "syntax")
    status, text = run_pytest("--impl=implementations/weak.py", "--strict-checks", "-x")
    assert status == 1 and "mask-fill-too-weak" in text and "syntax.py" not in text


def test_a_missing_path_is_wrong_usage(run_pytest):
    status, text = run_pytest("--impl=absent.py")
    assert status == 4 and "no file or folder absent.py" in text and "Traceback" not in text


def test_other_tests_are_left_alone(drop_in, run_pytest, project):
    drop_in("syntax")
    (project / "test_other.py").write_text("import sys\ndef test_it():\n    assert 'torch' in sys.modules\n")
    status, text = run_pytest("test_other.py")
    assert status == 1 and "FAILED test_other.py::test_it" in text and "syntax.py" not in text
