"""What cannot be loaded is explained, and takes nothing valid with it."""

import json

import pytest
import torch

from headcheck.loading import MissingImport, Unavailable, load, missing_behind
from headcheck.loading.lazy import Lazy
from headcheck.loading.syntax import parse


def test_a_notebook_with_a_py_name_is_said_to_be_one(tmp_path):
    (tmp_path / "my model.py").write_text(json.dumps({"cells": [], "nbformat": 4}), encoding="utf-8-sig")
    assert "Rename it to my model.ipynb" in load(tmp_path / "my model.py").problems[0].message


@pytest.mark.parametrize("stray", ["    x = 1", ")", "-> next", "  # note\n  oops here"])
def test_a_stray_line_leaves_the_statement_before_it(stray):
    parsed = parse(f"import math\n{stray}\ny = 2\n")
    assert [type(node).__name__ for node in parsed.body] == ["Import", "Assign"]
    assert len(parsed.errors) == 1


@pytest.mark.parametrize("name", ["utils", "config", "data_utils", "layers"])
def test_a_missing_file_of_ones_own_is_not_to_be_installed(name):
    assert f"{name}.py" in str(MissingImport(name)) and "pip" not in str(MissingImport(name))


def test_a_missing_package_is_to_be_installed():
    assert "pip install no-such-package" in str(MissingImport("no_such_package"))


def test_torch_takes_an_import_that_was_put_off():
    assert torch.mul(torch.ones(1), Lazy("math", ("pi",))).item() == pytest.approx(3.14159)


def test_compiled_code_that_refuses_such_an_import_is_no_crash():
    with pytest.raises(TypeError) as refused:
        round(Lazy("math", ("pi",)))
    assert isinstance(missing_behind(refused.value), Unavailable)
