"""Diverted code behaves as it does on the real files, and the real files stay as they were."""

import os
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from headcheck.guard import diverted

START = """
import glob, gzip, json, logging, os, pickle, shutil, subprocess, tarfile, tempfile, threading, zipfile
from pathlib import Path
import numpy as np, torch
def read(name): return Path(name).read_text()
def fails(work):
    try: work()
    except OSError as error: return type(error)
"""
SCRIPTS = {
    "tokenizers": "import tokenizers as t; Path('new.txt').write_text('to be or not to be'); os.mkdir('out')\n"
    "k = t.ByteLevelBPETokenizer(); k.train(['new.txt'], show_progress=False); k.save('vocab.txt'); k.save_model('.')\n"
    "seen = t.Tokenizer.from_file('vocab.txt').to_str(), t.ByteLevelBPETokenizer(*k.save_model('out')).to_str()",
    "sentencepiece": "import sentencepiece as s; Path('new.txt').write_text('to be or not to be')\n"
    "s.SentencePieceTrainer.train('--input=new.txt --model_prefix=runs/a --minloglevel=2 --vocab_size=10')\n"
    "seen = s.SentencePieceProcessor('runs/a.model').encode('be'); os.remove('runs/a.model')",
    "pandas": "import pandas as p; p.DataFrame({'x': [3]}).to_parquet('best.pt', engine='pyarrow')\n"
    "seen = p.read_parquet('best.pt').to_dict()",
    "h5py": "import h5py\nwith h5py.File('best.pt', 'w') as f: f['x'] = 3\n"
    "with h5py.File('best.pt') as f: seen = f['x'][()]\nos.remove('best.pt')",
    "pyarrow": "import pyarrow as a, pyarrow.parquet as p; p.write_table(a.table({'x': [3]}), 'best.pt')\n"
    "seen = p.read_table('best.pt').to_pydict()",
    "replace": "with open('vocab.txt', 'w') as f: f.write('new')",
    "append": "with open(os.path.abspath('vocab.txt'), 'a') as f: f.write('+')",
    "update": "with open('runs/../vocab.txt', 'r+') as f: f.write('X')",
    "pathlib": "Path('a/b').mkdir(parents=True); Path('a/b/é.txt').write_text('x'); Path('a/t').touch()",
    "descriptor": "fd = os.open('vocab.txt', os.O_WRONLY | os.O_TRUNC); os.write(fd, b'z'); os.close(fd)",
    "truncate": "os.truncate('vocab.txt', 1)",
    "delete": "os.remove('vocab.txt'); Path('runs/1/log.txt').unlink(); os.rmdir('runs/1')",
    "start over": "shutil.rmtree('runs'); os.mkdir('runs'); Path('runs/new.txt').write_text('n')",
    "rename": "Path('runs/1/more.txt').write_text('m'); os.rename('runs', 'old'); os.replace('vocab.txt', 'old/v')",
    "copy": "shutil.copytree('runs', 'kept'); shutil.copy2('vocab.txt', 'kept'); shutil.move('kept', 'runs')",
    "atomic": "with tempfile.NamedTemporaryFile('w', dir='.', delete=False) as f: f.write('t')\n"
    "os.replace(f.name, 'vocab.txt')",
    "temporary": "with tempfile.TemporaryDirectory() as d, tempfile.TemporaryFile():\n"
    "  Path(d, 'x').write_text('t'); shutil.move(Path(d, 'x'), 'vocab.txt')",
    "change folder": "home = os.getcwd(); os.mkdir('out'); os.chdir('out')\n"
    "Path('x').write_text(read('../vocab.txt')); os.chdir(home)",
    "errors": "seen = [fails(f) for f in (lambda: os.mkdir('runs'), lambda: open('no/x', 'w'), lambda: os.remove('no'),"
    " lambda: open('vocab.txt', 'x'), lambda: os.rmdir('runs'), lambda: open('no', 'r+'))]",
    "checkpoint": "torch.save(torch.ones(2), 'best.pt'); seen = torch.load('best.pt').tolist(); os.remove('best.pt')",
    "mapped": "os.mkdir('c'); torch.save(torch.ones(2), Path('c/1'))\n"
    "seen = torch.load('c/1', mmap=True).tolist(); os.remove('c/1')",
    "torchscript": "torch.jit.trace(torch.nn.ReLU(), torch.ones(1)).save('best.pt')\n"
    "seen = torch.jit.load('best.pt')(torch.ones(1)).item(); os.remove('best.pt')",
    "numpy": "np.arange(3).tofile('vocab.txt'); np.save('a', np.ones(2))\n"
    "seen = np.memmap('vocab.txt', int, 'r').tolist(), np.fromfile('vocab.txt').size, np.load('a.npy').tolist()",
    "safetensors": "from safetensors.numpy import load_file, save_file\n"
    "save_file({'w': np.ones(2)}, 'best.pt'); seen = load_file('best.pt')['w'].tolist()",
    "database": "import sqlite3; db = sqlite3.connect('d'); db.execute('create table t (x)'); db.close()",
    "archive": "shutil.unpack_archive(shutil.make_archive('r', 'gztar', 'runs'), 'out'); os.remove('r.tar.gz')",
    "log": "h = logging.FileHandler('vocab.txt'); h.emit(logging.makeLogRecord({'msg': 'm'})); h.close()",
    "thread": "t = threading.Thread(target=os.remove, args=['vocab.txt']); t.start(); t.join()",
    "nowhere": "with open(os.devnull, 'w') as f: f.write('x')",
}


def contents(folder="."):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "mine/runs/1").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "mine")
    for name in ("vocab.txt", "best.pt", "runs/1/log.txt"):
        Path(name).write_text(name)
    return tmp_path / "mine"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_sees_its_changes_and_nobody_else_does(name, folder, monkeypatch):
    def outcome():
        exec(START + SCRIPTS[name], names := {})
        return names.get("seen"), contents(), sorted(os.listdir()), sorted(path for path, _, _ in os.walk("."))

    for package in ("safetensors", "tokenizers", "sentencepiece", "h5py", "pyarrow", "pandas"):
        if package in SCRIPTS[name]:
            pytest.importorskip(package)
    before = contents()
    with diverted() as diversion:
        inside, scratch = outcome(), diversion.overlay.root
    assert contents() == before and not scratch.exists() and not diversion.refusals
    assert inside == outcome()


def test_the_summary_names_each_change_once(folder):
    with diverted() as diversion:
        assert diversion.summary() == ""
        for _ in range(2):
            torch.save(1, "best.pt")
        shutil.rmtree("runs")
    assert diversion.summary().endswith("really write best.pt, delete runs.")


def test_a_function_kept_from_before_is_refused(folder):
    kept = [lambda remove=os.remove: remove("vocab.txt"), lambda real=open: real("vocab.txt", "w")]
    before = contents()
    with diverted() as diversion:
        for change in kept:
            with pytest.raises(PermissionError, match="headcheck"):
                change()
    assert contents() == before and diversion.refusals == 2


def test_another_program_is_not_started(folder):
    script = (
        f"subprocess.run([{sys.executable!r}, '-c', 'open(\"vocab.txt\", \"w\")'], check=True)\n"
        "os.system('echo > best.pt')"
    )
    before = contents()
    with diverted() as diversion:
        exec(START + script, {})
    assert contents() == before and "run echo > best.pt" in diversion.summary()


def test_an_imported_neighbour_leaves_no_bytecode(folder, monkeypatch):
    Path("neighbour.py").write_text("open('vocab.txt', 'w').close()")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    before = contents()
    with diverted():
        __import__("neighbour")
    del sys.modules["neighbour"]
    assert contents() == before


def test_links_lead_to_no_real_file(folder):
    try:
        os.symlink("vocab.txt", "alias")
    except OSError:
        pytest.skip("this account may not make links")
    before = contents()
    with diverted():
        Path("alias").write_text("new")
        os.symlink("best.pt", "latest")
        assert (Path("vocab.txt").read_text(), Path("latest").read_text()) == ("new", "best.pt")
        Path("latest").write_text("new")
        os.remove("alias")
    assert contents() == before


def test_code_that_is_run_afresh_does_not_trip_over_itself(folder):
    with diverted() as diversion:
        Path("data.txt").write_text("data")
        for run in range(3):
            with diversion.afresh():
                shutil.rmtree("runs")
                os.mkdir("logs")
                Path(f"logs/{run}").write_text(Path("data.txt").read_text())
        assert sorted(os.listdir("logs")) == ["0", "1", "2"] and not os.path.exists("runs")


def test_other_threads_and_later_code_write_for_real(folder):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(threading.get_ident).result() != threading.get_ident()
        with diverted():
            kept = open
            pool.submit(Path("theirs").touch).result()
    kept("later", "w").close()
    assert {"theirs", "later"} <= set(os.listdir())
