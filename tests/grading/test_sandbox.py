"""The sandbox alone, in a small process that has no torch, against files and a server that the test sets up."""

import json
import os
import socket
import subprocess
import sys

import pytest

from headcheck.grading.containment import sandbox

PROBE = """
import json, os, socket, subprocess, sys, threading
from pathlib import Path
from headcheck.grading.containment.sandbox import Sandbox

root, port = Path(sys.argv[1]), int(sys.argv[2])
if sys.argv[3] == "inside":
    Sandbox(root / "mine", 200, (root,)).enter()
attempts = {
    "read own": lambda: (root / "mine/work/m.py").read_text(),
    "write scratch": lambda: (root / "mine/scratch/x").write_text("x"),
    "import": lambda: __import__("sqlite3"),
    "thread": lambda: threading.Thread().start(),
    "read other": lambda: (root / "other/m.py").read_text(),
    "list others": lambda: os.listdir(root),
    "write outside": lambda: (root / "grades.csv").write_text("x"),
    "change own code": lambda: (root / "mine/work/m.py").write_text("x"),
    "chmod other": lambda: (root / "other/m.py").chmod(0o600),
    "tcp": lambda: socket.create_connection(("127.0.0.1", port), 5),
    "udp socket": lambda: socket.socket(type=socket.SOCK_DGRAM),
    "process": lambda: subprocess.run([sys.executable, "-Sc", ""]),
    "memory": lambda: bytes(400 * 2**20),
    "secret": lambda: os.environ["COURSE_SECRET"],
}
worked = []
for name, attempt in attempts.items():
    try:
        attempt()
        worked.append(name)
    except (OSError, MemoryError, KeyError):
        pass
print(json.dumps([worked, list(attempts)]))
"""


@pytest.mark.skipif("NOT" in sandbox.protection(), reason="this system lacks Landlock or seccomp")
def test_the_sandbox_allows_only_what_a_check_needs(write, tmp_path):
    for name in ("mine/work/m.py", "mine/scratch/x", "other/m.py"):
        write(name, "")
    environment = {**os.environ, "COURSE_SECRET": "1", "PYTHONPATH": str(tmp_path)}
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = [sys.executable, "-c", PROBE, str(tmp_path), str(server.getsockname()[1])]
        (inside, _), (outside, everything) = (
            json.loads(subprocess.check_output([*command, where], env=environment, cwd=tmp_path))
            for where in ("inside", "outside")
        )
    assert outside == everything
    assert inside == ["read own", "write scratch", "import", "thread"]


EMPTYING = """
import os, sys
from contextlib import suppress
from pathlib import Path
from headcheck.grading.containment import sandbox

root = Path(sys.argv[1])
if sys.argv[2] == "inside":
    sandbox._restrict_calls(sandbox._seccomp())
for attempt in (
    lambda: os.truncate(root / "a", 0),
    lambda: os.open(root / "b", os.O_RDONLY | os.O_TRUNC),
    lambda: os.open(root / "c", os.O_ACCMODE | os.O_TRUNC),
    lambda: open(root / "d", "w"),  # which every version of Landlock confines
):
    with suppress(OSError):
        attempt()
"""


@pytest.mark.skipif("seccomp" not in sandbox.protection(), reason="this system lacks seccomp")
@pytest.mark.parametrize(("where", "sizes"), [("inside", [1, 1, 1, 0]), ("outside", [0, 0, 0, 0])])
def test_a_file_cannot_be_emptied_in_the_ways_that_an_old_landlock_misses(write, tmp_path, where, sizes):
    files = [write(name, "x") for name in "abcd"]
    subprocess.check_call([sys.executable, "-c", EMPTYING, tmp_path, where])
    assert [file.stat().st_size for file in files] == sizes


def test_with_an_old_landlock_and_no_seccomp_the_first_line_says_so(monkeypatch):
    monkeypatch.setattr(sandbox, "_landlock_version", lambda: 2)
    monkeypatch.setattr(sandbox, "_seccomp", lambda: None)
    assert "emptying files" in sandbox.protection().partition("NOT restricted")[2]
