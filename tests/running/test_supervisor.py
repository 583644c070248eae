import dataclasses
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest

from headcheck.checking import Examination, Options
from headcheck.running import Job, SetupError, child, supervise, supervise_many

QUICK = Options(examples=3, seed=0)
SEGFAULT = "ctypes.string_at(0)"
HANG_IN_C = "ctypes.PyDLL(None).sleep(1000)"  # holds the GIL, so that no Python thread can step in

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="a new interpreter cannot import this module's hooks")


def arm_after_binding():
    run = Examination.run

    def armed(self, check):
        os.environ["ARMED"] = "1" if check.component == "softmax" else ""
        return run(self, check)

    Examination.run = armed


def refuse():
    raise OSError("no sandbox here")


def break_the_engine():
    Examination.run = lambda self, check: 1 / 0


def relabel(report):
    return dataclasses.replace(report, sources={"seen by": str(os.getpid())})


def outcomes(report, component):
    return {check.outcome for check in report.checks if check.component == component} - {"skipped"}


@needs_fork
def test_results_stream_and_finish_runs_in_the_child(parts):
    seen = []
    report = supervise(parts(), QUICK, finish=relabel, on_result=seen.append)
    assert report.status == "passed" and seen == report.checks
    assert report.sources["seen by"] != str(os.getpid())
    assert not multiprocessing.active_children()


@needs_fork
def test_chosen_checks_run_first(parts):
    last = supervise(parts(), QUICK).checks[-1]
    seen = []
    job = Job(parts(), QUICK, first=frozenset({(last.component, last.id)}))
    list(supervise_many([job], on_result=lambda _, result: seen.append(result)))
    assert seen[0] == last


@needs_fork
@pytest.mark.parametrize(
    ("mishap", "said"), [(SEGFAULT, "crashed"), ("os._exit(0)", "exit status 0"), (HANG_IN_C, "still running")]
)
def test_a_hard_stop_fails_its_line_and_the_rest_is_still_checked(parts, mishap, said):
    options = dataclasses.replace(QUICK, seconds=5) if mishap == HANG_IN_C else QUICK
    report = supervise(parts(mishap), options, prepare=arm_after_binding)
    [finding] = report.findings
    assert (finding.component, finding.place.line, finding.code) == ("softmax", 17, mishap)
    assert said in finding.message
    assert outcomes(report, "softmax") == {"failed", "blocked"}
    assert outcomes(report, "FeedForward") == {"passed"}


@needs_fork
def test_the_time_limit_ends_the_job(parts):
    report = supervise(parts(HANG_IN_C), QUICK, seconds=3, prepare=arm_after_binding)
    assert report.status == "failed" and "after 3 seconds" in report.findings[0].message


@needs_fork
def test_slow_code_is_unchecked_and_not_blamed(parts):
    report = supervise(parts("sum(range(10**14))"), QUICK, seconds=3, prepare=arm_after_binding)
    assert (report.status, report.findings) == ("unchecked", [])
    assert any("too slow" in check.reason and ".py:17" in check.reason for check in report.checks)


@needs_fork
def test_a_pause_longer_than_the_time_limit_changes_nothing(parts):
    def pause(result):
        if result.id == "file.loads":
            [process] = multiprocessing.active_children()
            os.kill(process.pid, signal.SIGSTOP)
            threading.Timer(6, os.kill, (process.pid, signal.SIGCONT)).start()

    assert supervise(parts(), QUICK, seconds=5, on_result=pause) == supervise(parts(), QUICK)


def test_a_child_stays_until_its_last_words_are_read():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(b"done")
        leaving = threading.Thread(target=child._hang_up, args=(theirs,))
        leaving.start()
        assert (ours.recv(9), ours.recv(9)) == (b"done", b"")
        leaving.join(0.1)
        assert leaving.is_alive()
        ours.close()
        leaving.join()


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_crash_while_binding_spares_the_other_jobs(parts, monkeypatch, start):
    monkeypatch.setenv("HEADCHECK_START", start)
    monkeypatch.setenv("ARMED", "1")
    reports = dict(supervise_many([Job(parts(SEGFAULT, "bad.py"), QUICK), Job(parts(), QUICK)], workers=2))
    assert [reports[0].status, reports[1].status] == ["failed", "passed"]
    assert str(reports[0].findings[0].place) == "bad.py:17"


@needs_fork
def test_a_failed_prepare_is_raised_and_no_code_runs(parts):
    with pytest.raises(SetupError, match="no sandbox here"):
        supervise(parts(), QUICK, prepare=refuse)
    assert not multiprocessing.active_children()


@needs_fork
def test_our_own_fault_is_not_blamed_on_the_learner(parts):
    report = supervise(parts(), QUICK, prepare=break_the_engine)
    assert report.status == "unchecked" and "headcheck itself" in report.checks[-1].reason


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL"])
def test_no_process_outlives_the_command(parts, tmp_path, how):
    psutil = pytest.importorskip("psutil")
    path = parts("ctypes.CDLL(None).system(f'{sys.executable} -c \"import time; time.sleep(200)\"'.encode())")
    command = psutil.Popen(
        [sys.executable, "-m", "headcheck", "check", str(path)],
        env={**os.environ, "ARMED": "1", "TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )

    def running(process):
        try:
            return process.cmdline()
        except psutil.Error:
            return []

    while not any("time.sleep" in str(running(each)) for each in command.children(recursive=True)):
        assert command.poll() is None
        time.sleep(0.1)
    family = command.children(recursive=True)
    command.send_signal(getattr(signal, how))
    assert b"Traceback" not in command.communicate(timeout=60)[1]
    for _ in range(200):
        if not any(map(running, family)):
            return
        time.sleep(0.1)
    pytest.fail(f"left behind: {family}")
