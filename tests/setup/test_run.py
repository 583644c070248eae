"""run.py's decisions, in a scratch project where a small model stands in for pip and the environment's Python."""

import importlib.util
import shutil
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]


class Environment:
    def __init__(self, run):
        self.run, self.packages, self.damaged = run, set(), False
        self.created, self.installs, self.commands = 0, [], []
        self.outcomes = {}  # a word in a command -> the exit status, or the exception, that it ends with

    def create(self, *_, **__):
        shutil.rmtree(self.run.VENV, ignore_errors=True)
        self.run.PYTHON.parent.mkdir(parents=True)
        self.run.PYTHON.touch()
        self.created, self.packages, self.damaged = self.created + 1, set(), False

    def python(self, *args, quiet=False):
        if not self.run.PYTHON.exists():
            raise FileNotFoundError(self.run.PYTHON)
        self.commands.append(args)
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
    return module


@pytest.fixture
def env(run, monkeypatch):
    environment = Environment(run)
    monkeypatch.setattr(run, "python", environment.python)
    monkeypatch.setattr(run.venv, "create", environment.create)
    return environment


def test_a_real_environment_is_made_where_run_py_looks_for_it(run):
    assert not run.works("-c", "pass")
    run.create_environment()
    assert run.works("-c", "import os, sys; assert os.path.samefile(sys.prefix, '.venv')")
    assert not run.works("-c", run.IMPORTS)


def test_the_first_run_installs_torch_first_and_the_second_only_runs_pytest(run, env):
    assert run.main([]) == 0
    assert env.installs == ["torch==2.13.0", "."]
    env.commands.clear()
    env.outcomes["pytest"] = 3
    assert run.main(["-k", "test"]) == 3
    assert env.commands == [("-m", "pytest", "-k", "test")]


def test_the_dev_install_is_added_once_and_serves_plain_runs(run, env):
    for args in ([], ["test"], [], ["test"]):
        run.main(args)
    assert env.installs == ["torch==2.13.0", ".", ".[dev]"]


def test_a_changed_pyproject_installs_again_in_the_same_environment(run, env):
    run.main([])
    (run.ROOT / "pyproject.toml").write_text("changed")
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
    assert env.created == 2 and run.STAMP.exists()


def test_an_environment_that_lost_its_python_is_made_again(run, env):
    run.main([])
    run.PYTHON.unlink()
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
    assert not run.STAMP.exists()


def test_an_old_python_is_refused_before_anything_is_made(run, env, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"3\.10 or newer"):
        patch.setattr(sys, "version_info", (3, 9, 6))
        run.main([])
    assert not run.VENV.exists()


def test_one_failing_linter_fails_the_run_and_the_tests_still_run(run, env, capsys):
    env.outcomes["mypy"] = 1
    assert run.main(["test"]) == 1
    assert env.commands[-1] == ("-m", "pytest", "tests", "-n", "2")
    assert capsys.readouterr().out.endswith("Failed: mypy.\n")


def test_a_path_is_read_from_where_it_was_typed(run, env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run.main(["--impl=my gpt.py"])
    assert env.commands[-1] == ("-m", "pytest", f"--impl={Path.cwd() / 'my gpt.py'}")
