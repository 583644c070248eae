import bdb
import contextlib
import gc
import multiprocessing
import os
import random
import sys
import time
import traceback
import warnings

import numpy as np
import pytest
import torch

from headcheck.guard import Timeout, guarded


def spin():
    while True:
        abs(1)


def test_an_endless_loop_is_stopped_at_its_line():
    with pytest.raises(Timeout) as caught, guarded(0.05):
        spin()
    assert traceback.extract_tb(caught.tb)[-1].name == "spin"


def test_no_collection_starts_while_the_watchdog_reads_frames(monkeypatch):
    current_frames, collecting = sys._current_frames, []
    monkeypatch.setattr(sys, "_current_frames", lambda: collecting.append(gc.isenabled()) or current_frames())
    with pytest.raises(Timeout), guarded(0.05):
        spin()
    assert collecting and not any(collecting)


def test_a_swallowed_timeout_comes_again():
    with pytest.raises(Timeout), guarded(0.05):
        with contextlib.suppress(BaseException):
            spin()
        spin()


def test_an_outer_limit_holds_through_inner_guards():
    with pytest.raises(Timeout), guarded(0.05):
        with guarded(99):
            pass
        with guarded(99):
            spin()


def test_nothing_fires_after_the_guard_is_left():
    with guarded(0.05) as undone:
        pass
    time.sleep(0.2)
    assert undone == []


def test_the_clock_stops_while_a_debugger_waits():
    class Waiting(bdb.Bdb):
        def user_line(self, frame):
            time.sleep(0.6)
            self.set_continue()

    tracer = sys.gettrace()
    with guarded(0.3):
        Waiting().set_trace()
        reached = True
    sys.settrace(tracer)
    assert reached


def spin_until_stopped():
    try:
        with guarded(0.05):
            spin()
    except Timeout:
        os._exit(7)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
def test_the_watchdog_works_after_a_fork():
    with guarded(1):
        pass
    child = multiprocessing.get_context("fork").Process(target=spin_until_stopped, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 7


def test_output_is_swallowed_and_input_refused(capsys, recwarn):
    with pytest.raises(EOFError, match="keyboard"), guarded(5):
        print("out")
        print("err", file=sys.stderr)
        warnings.warn("old", stacklevel=1)
        input("name? ")
    assert (*capsys.readouterr(), len(recwarn)) == ("", "", 0)


def test_seeds_and_folder_are_restored_silently(tmp_path):
    def draw():
        return torch.rand(1).item(), np.random.rand(), random.random(), os.getcwd()

    with guarded(5) as undone:
        inside = draw()
        torch.manual_seed(1), np.random.seed(1), random.seed(1), os.chdir(tmp_path)
    assert (draw(), undone) == (inside, [])


@pytest.mark.parametrize(
    ("setter", "value", "getter"),
    [
        ("set_default_dtype", torch.float16, torch.get_default_dtype),
        ("set_default_device", "meta", torch.get_default_device),
        ("set_grad_enabled", False, torch.is_grad_enabled),
        ("set_float32_matmul_precision", "medium", torch.get_float32_matmul_precision),
    ],
)
def test_settings_are_restored_and_named_even_after_an_exit(setter, value, getter):
    before = getter()
    with pytest.raises(SystemExit), guarded(30) as undone:
        getattr(torch, setter)(value)
        sys.exit()
    assert (getter(), undone) == (before, [setter])
