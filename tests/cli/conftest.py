import pytest


@pytest.fixture
def write(tmp_path, monkeypatch, heads):
    """Work in an empty folder, and write one of `heads` there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path.with_name(tmp_path.name + "-cache")))

    def write(source, name=None):
        name = name or f"{source}.py"
        (tmp_path / name).write_text(heads[source], encoding="utf-8")
        return name

    return write
