"""Every command leaves the learner's folder as it was, whatever the code there does to it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from headcheck import folders
from headcheck.cli import main
from headcheck.reports import files
from headcheck.results import Report

GPT = (Path(__file__).parents[1] / "harness/sources/gpt.py").read_text(encoding="utf-8")
EDITS = {
    "import torch\n": "import os, shutil\nfrom pathlib import Path\nimport torch\n",
    "        self.heads = heads\n": """\
        self.heads, self.device = heads, "cuda"
        assert open("vocab.txt").read() == "abc" or os.path.exists("logs")
        with open("vocab.txt", "w") as file:
            file.write("lost")
        os.makedirs("logs", exist_ok=True)
""",
    "        self.tokens =": """\
        shutil.rmtree("runs")
        os.mkdir("runs")
        os.rename("best.pt", "runs/old.pt")
        os.system("echo lost > last.pt")
        self.tokens =""",
    "        return self.head(": """\
        if not os.path.exists("runs/seen.pt"):
            torch.save({}, "runs/seen.pt")
            torch.save({}, Path(__file__).with_name("last.pt"))
        return self.head(""",
    ".triu(1)": ".triu(1).to(self.device)",
}
TRAINING = """
def fit_and_save(net):
    raise AssertionError("the training function was run")

def train(vocab=11, context=8):
    net = GPT(vocab, context, 8, 2, 1)
    fit_and_save(net)
    return net
"""


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def work(tmp_path, monkeypatch):
    """Work in a folder of checkpoints, beside a correct model that tramples on them."""
    (folder := tmp_path / "work").mkdir()
    (tmp_path / "temp").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    source = GPT
    for old, new in EDITS.items():
        assert source.count(old) == 1
        source = source.replace(old, new)
    Path("runs").mkdir()
    texts = {"model.py": source + TRAINING, "vocab.txt": "abc", "best.pt": "1", "last.pt": "2", "runs/log.txt": "3"}
    for name, text in texts.items():
        Path(name).write_text(text, encoding="utf-8")
    before = contents(folder)
    yield folder
    assert contents(folder) == before


def python(*words, **settings):
    outside = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "HYPOTHESIS_"))}
    temp = Path("../temp").resolve()
    settings |= dict.fromkeys(("TMPDIR", "TEMP"), str(temp))
    done = subprocess.run([sys.executable, *words], env=outside | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert not list(temp.glob("headcheck-*"))
    return " ".join(done.stdout.split())


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_check(work, start):
    said = python("-m", "headcheck", "check", "model.py", HEADCHECK_START=start)
    assert "PASSED" in said and "Your files are as they were" in said and "delete runs" in said


def test_watch(work):
    command = [sys.executable, "-m", "headcheck", "check", "--watch", "--assignment=attention", "model.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            assert any(line.startswith("Watching") for line in watcher.stdout)
        finally:
            watcher.kill()


def test_a_script_that_checks_itself(work):
    (work.parent / "own.py").write_text(Path("model.py").read_text() + "import headcheck\nheadcheck.check(Attention)")
    assert "write vocab.txt" in python("../own.py")


def test_pytest(work):
    (work.parent / "pytest.ini").touch()
    tests = [str(folders.PROPERTIES / "test_any_component.py"), "-k", "runs", "--import-mode=importlib"]
    settings = ["-c", "../pytest.ini", "--rootdir=..", "--noconftest", "-pheadcheck.plugin", "-pno:benchmark"]
    said = python("-m", "pytest", *tests, *settings, "--impl=model.py", HYPOTHESIS_STORAGE_DIRECTORY="../kept")
    assert "Your files are as they were" in said


@pytest.mark.parametrize("words", [["inspect"], ["lab", "sentence"]], ids=" ".join)
def test_labs(work, words, capsys):
    assert main([*words, "model.py"]) == 0
    assert "Your files are as they were" in capsys.readouterr().out


def test_gpt2(work, capsys):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=50, n_positions=40, n_embd=16, n_head=4, n_layer=1)
    transformers.GPT2LMHeadModel(config).save_pretrained("../gpt2")
    main(["gpt2", "model.py", "--model=../gpt2", "--tokens=1"])
    assert "Your files are as they were" in "".join(capsys.readouterr())


def test_bench(work):
    sizes = ["--quick", "--lengths=8", "--heads=2", "--head-size=4", "--threads=1"]
    assert "Your files are as they were" in python("-m", "headcheck", "bench", "model.py", "--out=../out", *sizes)


@pytest.mark.parametrize("target", ["MODEL.PY", "model.py.", "new.IPYNB", "best.pt", "../soft.json", "../hard.json"])
@pytest.mark.parametrize(
    "words", [["check", "model.py", "--html"], ["check", "model.py", "--json"], ["cases", "--replace", "--out"]]
)
def test_no_output_replaces_the_learners_work(work, words, target, capsys):
    os.link("model.py", "../hard.json")
    if target == "../soft.json" and sys.platform == "win32":
        pytest.skip("making a link needs a privilege")
    elif target == "../soft.json":
        os.symlink(work / "model.py", target)
    assert main([*words, target]) == 2
    assert "Name another file" in capsys.readouterr().err


@pytest.mark.parametrize("words", [["inspect", "--plot=../benchmarks-1.png"], ["bench", "--out=.."]])
def test_no_picture_replaces_it_either(work, words, capsys):
    os.link("model.py", "../benchmarks-1.png")
    assert main([*words, "model.py"]) == 2
    assert "Name another file" in capsys.readouterr().err


def test_an_earlier_report_may_be_replaced_whatever_its_name(tmp_path):
    files.write([Report("model.py")], *(targets := [tmp_path / "results", tmp_path / "page"]))
    assert list(map(files.objection, targets)) == [None, None]
