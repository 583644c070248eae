"""With the same assignment, a student's own commands give the instructor's score, and keep to its feedback level."""

import json
import socket
import subprocess
import sys
import zipfile

import pytest

from headcheck.cli import main

READY_MADE = (
    "import torch\n\ndef attention(q, k, v):\n    return torch.nn.functional.scaled_dot_product_attention(q, k, v)\n"
)


@pytest.fixture
def remote_worker(tmp_path):
    """An xdist worker that is reached over a socket, as one on another machine is."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    (tmp_path / "there").mkdir()  # xdist copies pytest itself into the worker's folder
    command = [sys.executable, "-um", "execnet.script.socketserver", address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=tmp_path) as server:
        server.stdout.readline()
        yield f"socket={address}//chdir={tmp_path / 'there'}"
        server.kill()


def test_check_and_pytest_give_the_instructors_score(write, code, tmp_path, capsys, remote_worker):
    task = write("task.toml", 'components = ["attention"]\nfeedback = "verdict"\nhand_written = true')
    paths = [str(write("class/ann.py", code("unscaled"))), str(write("class/bo.py", READY_MADE))]
    assert main(["grade", str(tmp_path / "class"), f"--out={tmp_path / 'out'}", f"--assignment={task}"]) == 0
    rows = [line.split(",") for line in (tmp_path / "out/grades.csv").read_text().splitlines()[1:]]
    lines = [f"{score} of 100 points ({passed} of {total} checks)" for _, passed, total, score, *_ in rows]
    assert lines[1].startswith("0 of") and not lines[0].startswith(("0 of", "100 of"))
    capsys.readouterr()

    assert main(["check", *paths, "-v", f"--assignment={task}", f"--json={tmp_path / 'r.json'}"]) == 1
    from_check = capsys.readouterr().out + (tmp_path / "r.json").read_text()
    assert main(["kit", f"--assignment={task}", f"--out={tmp_path / 'kit.zip'}"]) == 0
    with zipfile.ZipFile(tmp_path / "kit.zip") as kit:
        for machine in ("here", "there"):
            kit.extractall(tmp_path / machine)
    options = [*(f"--impl={path}" for path in paths), f"--junitxml={tmp_path / 'r.xml'}"]
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--dist=load", "--tx", remote_worker, *options]
    run = subprocess.run(command, cwd=tmp_path / "here", capture_output=True, text=True)
    assert run.returncode == 1, run.stdout + run.stderr
    for output in (from_check, run.stdout + (tmp_path / "r.xml").read_text()):
        assert all(f": {line}" in output for line in lines), output
        assert "scale-missing" not in output and "Yours" not in output
    assert [each["status"] for each in json.loads((tmp_path / "r.json").read_text())["implementations"]] == [
        "failed"
    ] * 2
