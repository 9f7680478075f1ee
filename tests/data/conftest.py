import pytest
from data.samples import write_backbone


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """The default cache folder, moved out of the user's home."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder / "abg-fast"


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    return str(write_backbone(tmp_path_factory.mktemp("backbone")))
