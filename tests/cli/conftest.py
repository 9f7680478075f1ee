import pytest
from cli.words import NAMES, tiny_flags
from support import make_domain, save_domain

from abg_fast.cli.main import main


@pytest.fixture
def run(capsys):
    def command(*words, status=0):
        assert main([str(word) for word in words]) == status, capsys.readouterr().err
        return capsys.readouterr()

    return command


@pytest.fixture
def source(tmp_path):
    return save_domain(tmp_path / "source.npz", make_domain(names=NAMES))


@pytest.fixture
def target(tmp_path):
    return save_domain(tmp_path / "target.npz", make_domain(21, shift=1, seed=1, names=NAMES))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def flags(source, target, out):
    """The flags of a tiny ABG run from `source` to `target` in `out`, with any changes."""
    usual = {"source": source, "target": target, "out": out, "method": "abg"}
    return lambda **changes: tiny_flags(**usual | changes)
