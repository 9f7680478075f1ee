import os

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")  # read when a kernel is defined

collect_ignore = ["outside"]  # they need other tools; .ci/kernels runs them

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (torch.cuda.is_available() or "ABG_REHEARSAL" in os.environ):
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def verdicts(tmp_path_factory):
    """One folder of first-use verdicts for all tests and their subprocesses, so each check runs once."""
    os.environ.setdefault("ABG_FAST_VERDICTS", str(tmp_path_factory.mktemp("verdicts")))


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """The default cache folder, moved out of the user's home."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder / "abg-fast"


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    from data.samples import write_backbone  # here, so that the other tests need no video extra

    return str(write_backbone(tmp_path_factory.mktemp("backbone")))
