"""run.py's decisions, in a scratch project where a small model stands in for pip and the environment's Python."""

import http.server
import importlib.util
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]


class Model:
    def __init__(self, run):
        self.run, self.real, self.packages, self.damaged = run, run.Environment(), set(), False
        self.created, self.installs, self.commands = 0, [], []
        self.outcomes = {}  # a word in a command -> the exit status, or the exception, that it ends with
        self.index = {"torch": "2.14.1, 2.13.0, 2.4.0, 2.2.2", "pip": "25.0"}
        self.cpu_index = {"torch": "2.14.1+cpu, 2.13.0+cpu"}

    def create(self, *_, **__):
        shutil.rmtree(self.real.folder, ignore_errors=True)
        self.real.python.parent.mkdir(parents=True)
        self.real.python.touch()
        self.created, self.packages, self.damaged = self.created + 1, set(), False

    def python(self, *args, quiet=False):
        if not self.real.python.exists():
            raise FileNotFoundError(self.real.python)
        self.commands.append(args)
        if "versions" in args:
            listed = (self.cpu_index if args[-1].startswith("--index-url") else self.index).get(args[4])
            return subprocess.CompletedProcess(args, not listed, f"Available versions: {listed}\n" if listed else "")
        return subprocess.CompletedProcess(args, self.status(args))

    def status(self, args):
        for word in self.outcomes.keys() & args:
            if isinstance(self.outcomes[word], int):
                return self.outcomes[word]
            raise self.outcomes[word]
        if "ensurepip" in args:
            self.packages.add("pip")
        elif "install" in args:
            self.installs.append(args[-1])
            self.packages.add("torch" if "torch" in args[-1] else "headcheck")
        elif "pip" in args:
            return "pip" not in self.packages
        elif args[-1] == self.run.HOLDS_PACKAGES:
            return self.packages <= {"pip"}
        elif args[-1].startswith("import"):
            return self.damaged or not {name for name in ("torch", "headcheck") if name in args[-1]} <= self.packages
        return 0


@pytest.fixture
def run(tmp_path, monkeypatch):
    folder = tmp_path / "mon modèle"
    folder.mkdir()
    for name in ("run.py", "pyproject.toml"):
        shutil.copy(PROJECT / name, folder)
    spec = importlib.util.spec_from_file_location("run", folder / "run.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    monkeypatch.setattr(module.signal, "signal", lambda *_: None)
    module.CPU_INDEX = (tmp_path / "no index").as_uri()
    return module


@pytest.fixture
def env(run, monkeypatch):
    model = Model(run)
    monkeypatch.setattr(run.Environment, "run", model.python)
    monkeypatch.setattr(run.Environment, "borrow", lambda *_: model.packages.add("torch"))
    monkeypatch.setattr(run.venv, "create", model.create)
    run.own_torch = lambda lowest: None
    return model


@pytest.fixture
def computer(run, monkeypatch):
    def computer(system, machine="x86_64", gpu=False):
        monkeypatch.setattr(run.sysconfig, "get_platform", lambda: system)
        monkeypatch.setattr(run.platform, "machine", lambda: machine)
        run.has_gpu = lambda: gpu

    return computer


@pytest.fixture
def cpu_index(run, monkeypatch):
    class Answer(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response_only(200)
            self.end_headers()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Answer) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        run.CPU_INDEX = f"http://127.0.0.1:{server.server_port}"
        yield
        server.shutdown()


def test_a_real_environment_can_borrow_the_torch_of_the_python_that_made_it(run, tmp_path, monkeypatch):
    theirs = tmp_path / "mes paquets é"
    (theirs / "torch").mkdir(parents=True)
    (theirs / "torch-0.dist-info").mkdir()
    monkeypatch.syspath_prepend(theirs)
    for version, found in (("2.2.2", None), ("2.10.0+cu128", theirs)):
        (theirs / "torch-0.dist-info/METADATA").write_text(f"Name: torch\nVersion: {version}\n")
        assert run.own_torch(lowest=False) == found
    assert run.own_torch(lowest=True) is None
    monkeypatch.delenv("PYTHONPATH", raising=False)
    real = run.Environment()
    assert not real.works("-c", "pass")
    real.create()
    assert real.works("-c", "import os, sys; assert os.path.samefile(sys.prefix, '.venv')")
    assert not real.works("-c", run.FINDS_TORCH) and not real.works("-c", run.HOLDS_PACKAGES)
    real.borrow(theirs)
    assert real.works("-c", run.FINDS_TORCH) and real.works("-c", run.HOLDS_PACKAGES)


def test_a_torch_that_is_installed_is_used_until_it_is_removed(run, env):
    run.own_torch = lambda lowest: Path("theirs")
    assert (run.main([]), env.installs) == (0, ["."])
    env.packages.remove("torch")
    assert (run.main([]), env.installs) == (0, [".", "torch==2.13.0", "."])


@pytest.mark.parametrize(("offered", "taken"), [("2.16.0, 2.15.0", "2.16.0"), ("2.11.0, 2.9.1, 2.2.2", "2.11.0")])
def test_where_the_pin_has_no_wheel_the_newest_is_taken(run, env, offered, taken):
    env.index["torch"] = offered
    assert (run.main([]), env.installs) == (0, [f"torch=={taken}", "."])


@pytest.mark.parametrize(
    ("system", "gpu", "taken"),
    [
        ("linux-x86_64", False, "2.13.0+cpu"),
        ("linux-x86_64", True, "2.13.0"),
        ("win-arm64", False, "2.13.0+cpu"),
        ("win-amd64", False, "2.13.0"),
    ],
)
def test_the_cpu_build_is_taken_where_it_helps(run, env, computer, cpu_index, system, gpu, taken):
    computer(system, gpu=gpu)
    assert (run.main([]), env.installs) == (0, [f"torch=={taken}", "."])


@pytest.mark.parametrize(
    ("system", "index", "cause"),
    [
        ("macosx-10.9-universal2", {"torch": "2.2.2"}, "Intel Macs.*conda install"),
        ("win-arm64", {"pip": "25.0"}, "x64"),
        ("linux-x86_64", {"torch": "1.13.1"}, "too old for them: the newest for it is 1.13.1"),
        ("win-amd64", {"pip": "25.0"}, "Python is newer than PyTorch"),
        ("win-amd64", {}, "internet"),
    ],
)
def test_where_no_torch_fits_the_cause_is_named_and_nothing_is_left(run, env, computer, system, index, cause):
    computer(system)
    env.index = index
    with pytest.raises(SystemExit, match=cause) as stop:
        run.main([])
    assert ("internet" in str(stop.value)) == (not index)
    assert not env.real.folder.exists()


def test_packages_put_there_by_hand_outlast_a_failed_set_up(run, env):
    env.create()
    env.packages, env.index = {"pip", "pandas"}, {}
    with pytest.raises(SystemExit):
        run.main([])
    assert env.created == 1 and env.real.python.exists()


def test_an_empty_environment_is_made_again_unless_it_is_the_active_one(run, env, monkeypatch):
    env.create()
    assert (run.main([]), env.created) == (0, 2)
    env.create()
    monkeypatch.setattr(sys, "prefix", str(env.real.folder))
    assert (run.main([]), env.created) == (0, 3)


def test_on_windows_a_deep_project_keeps_its_environment_in_the_home_folder(run, monkeypatch, tmp_path):
    monkeypatch.setattr(run.platform, "system", lambda: "Windows")
    run.ROOT = Path("/Users/Jane Doe/headcheck")
    assert run.home_of(".venv") == run.ROOT / ".venv"
    run.ROOT = Path("/Users/Jane Doe/OneDrive - State University/Documents/Machine Learning/headcheck-main")
    assert run.home_of(".venv").parent == Path.home() / ".headcheck"
    assert run.home_of(".venv") != run.home_of(".venv-lowest")


def test_lowest_holds_every_dependency_to_its_floor(run, env, monkeypatch):
    env.real = run.Environment(".venv-lowest")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", (3, 10, 0))
        assert run.main(["lowest"]) == 0
    assert env.installs == ["torch==2.4.0", ".[dev]"]
    [install] = (command for command in env.commands if "--constraint" in command)
    pins = Path(install[install.index("--constraint") + 1]).read_text().split()
    listed = (PROJECT / "pyproject.toml").read_text().partition("dependencies = [\n")[2].partition("]")[0].splitlines()
    assert pins == [line.strip(' ",').partition(";")[0].replace(">=", "==") for line in listed if "#" not in line]


def test_the_first_run_installs_torch_first_and_the_second_only_runs_pytest(run, env):
    assert run.main([]) == 0
    assert env.installs == ["torch==2.13.0", "."]
    env.commands.clear()
    env.outcomes["pytest"] = 3
    assert run.main(["-k", "test"]) == 3
    assert env.commands == [("-c", run.FINDS_TORCH), ("-m", "pytest", "-k", "test")]


def test_the_dev_install_is_added_once_and_serves_plain_runs(run, env):
    for args in ([], ["test"], [], ["test"]):
        run.main(args)
    assert env.installs == ["torch==2.13.0", ".", ".[dev]"]


def test_a_changed_pyproject_installs_again_in_the_same_environment(run, env):
    run.main([])
    (run.ROOT / "pyproject.toml").write_text('"torch>=2.5"')
    run.main([])
    assert (env.created, env.installs) == (1, ["torch==2.13.0", ".", "."])


@pytest.mark.parametrize("packages", [{"pip", "torch"}, {"torch", "headcheck"}])
def test_an_environment_made_by_hand_is_kept_with_its_torch(run, env, packages):
    env.create()
    env.packages = set(packages)
    assert run.main([]) == 0
    assert (env.created, env.installs) == (1, ["."])


@pytest.mark.parametrize("step", ["ensurepip", "torch==2.13.0", "--editable"])
def test_an_interrupted_install_is_carried_on(run, env, step):
    env.outcomes[step] = KeyboardInterrupt
    assert run.main([]) == 130
    env.outcomes.clear()
    assert run.main([]) == 0
    assert env.installs == ["torch==2.13.0", "."]


def test_a_half_written_package_is_cured_by_starting_afresh(run, env):
    env.create()
    env.packages, env.damaged = {"pip", "torch"}, True
    assert run.main([]) == 0
    assert env.created == 2 and env.real.stamp.exists()


def test_an_environment_that_lost_its_python_is_made_again(run, env):
    run.main([])
    env.real.python.unlink()
    assert run.main([]) == 0
    assert env.created == 2


@pytest.mark.parametrize(
    ("step", "outcome", "advice"),
    [("ensurepip", 1, "python3-venv"), ("--editable", 1, "needs the internet"), ("ensurepip", OSError, "delete it")],
)
def test_a_failed_set_up_names_the_next_step_and_leaves_no_stamp(run, env, step, outcome, advice):
    env.outcomes[step] = outcome
    with pytest.raises(SystemExit, match=advice):
        run.main([])
    assert not env.real.stamp.exists()


def test_an_old_python_is_refused_before_anything_is_made(run, env, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"3\.10 or newer"):
        patch.setattr(sys, "version_info", (3, 9, 6))
        run.main([])
    assert not env.real.folder.exists()


def test_one_failing_linter_fails_the_run_and_the_tests_still_run(run, env, capsys):
    env.outcomes["mypy"] = 1
    assert run.main(["test"]) == 1
    assert env.commands[-1] == ("-m", "pytest", "tests", "-n", "2", "--dist=worksteal")
    assert capsys.readouterr().out.endswith("Failed: mypy.\n")


def test_a_path_is_read_from_where_it_was_typed(run, env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run.main(["--impl=my gpt.py"])
    assert env.commands[-1] == ("-m", "pytest", f"--impl={Path.cwd() / 'my gpt.py'}")
