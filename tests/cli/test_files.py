"""The guards that every command's outputs pass through."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from abg_fast.errors import InputError
from abg_fast.files import check_outputs, locked


def take(path, folder):
    with locked(path, folder):
        pass


@pytest.mark.parametrize("folder", [False, True])
def test_a_lock_refuses_others_by_any_name_and_leaves_nothing(tmp_path, folder):
    out, link = tmp_path / "new/out", tmp_path / "link"
    link.symlink_to(out)
    with locked(out, folder), ThreadPoolExecutor() as other:
        take(out, folder)
        for name in (out, link):
            with pytest.raises(InputError, match="another command is writing"):
                other.submit(take, name, folder).result()
    assert list(tmp_path.iterdir()) == [link]


def test_a_lock_ends_with_a_killed_process(tmp_path):
    code = (
        "import sys, pathlib; from abg_fast.files import locked\n"
        "with locked(pathlib.Path(sys.argv[1]), True): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], **pipes) as process:
        process.stdout.readline()
        with pytest.raises(InputError, match="another command"):
            take(tmp_path, True)
        process.kill()
    take(tmp_path, True)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_output_may_be_neither_an_input_nor_another_output(tmp_path, link):
    data, alias, new = tmp_path / "data", tmp_path / "alias", tmp_path / "new"
    data.touch()
    link(data, alias)
    check_outputs({"--out": new, "--more": None}, [data, None])
    check_outputs({"--out": data}, [tmp_path])
    for output, read in ((alias, data), (data, alias)):
        with pytest.raises(InputError, match="--out would overwrite"):
            check_outputs({"--out": output}, [read])
    for pair in ((data, alias), (new, tmp_path / "folder/../new")):
        with pytest.raises(InputError, match="--out and --more are both"):
            check_outputs(dict(zip(("--out", "--more"), pair, strict=True)), [])
