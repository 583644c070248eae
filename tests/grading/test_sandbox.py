"""The sandbox alone, in a small process that has no torch, against files and a server that the test sets up."""

import json
import os
import socket
import subprocess
import sys

import pytest

from headcheck.grading.sandbox import protection

PROBE = """
import json, os, socket, subprocess, sys, threading
from pathlib import Path
from headcheck.grading.sandbox import Sandbox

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


@pytest.mark.skipif("NOT" in protection(), reason="this system lacks Landlock or seccomp")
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
