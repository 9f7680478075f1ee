"""What is typed is used or refused, and mistakes get one message."""

import signal
import subprocess
import sys
from functools import partial

import pytest

import abg_fast
from abg_fast.cli.main import parse

NEEDED = ["--source", "s", "--target", "t", "--out", "o"]


@pytest.mark.parametrize(
    "words",
    [
        ["train", *NEEDED, "--target", "u"],
        ["train", *NEEDED, "--batch-size", "8", "--batch_size=16"],
        ["train", *NEEDED, "--no-report", "--report"],
        ["predict", "run", "t", "--out", "a", "--out", "b"],
        ["pack", "t", "--out", "a", "--out", "b"],
    ],
)
def test_a_contradicted_flag_is_refused(run, words):
    assert "is given twice" in run(*words, status=1).err


@pytest.mark.parametrize("more", [[], ["--preset", "ucf-hmdb"]])
def test_flags_of_many_values_add_up(more):
    words = ["--seeds=1", "--sweep", "width", "4", "8", "--source", "r"]
    words += ["--seeds", "2", "3", "--sweep", "dropout", "0", "--out", "o"]
    command = parse("compare", [*NEEDED, *words, *more])
    assert command.seeds == (1, 2, 3) and [str(path) for path in command.source] == ["s", "r"]
    assert set(command.sweep) == {("width", "4", "8"), ("dropout", "0")}


def test_a_seed_that_is_too_large_is_refused(run, flags, out):
    seed = 10**22
    for words in (["compare", *flags(seeds=seed)], ["demo", "--seed", seed]):
        assert "whole number from 0 to" in run(*words, status=1).err
    with pytest.raises(SystemExit, match="2"):
        run("train", *flags(seed=seed))
    assert not out.exists()


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_while_torch_loads_gives_no_traceback():
    # The interpreter names each module as it is loaded, which says when start-up is under way.
    command = [sys.executable, "-X", "importtime", "-m", "abg_fast", "demo"]
    # A shell's background jobs ignore Ctrl-C, and their children would inherit that.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        next(line for line in process.stderr if "torch" in line)
        process.send_signal(signal.SIGINT)
        said = [line for line in process.stderr if not line.startswith("import time")]
    assert (process.returncode, said) == (130, ["Stopped.\n"])


def test_the_version_is_printed(run):
    assert run("--version").out == f"abg-fast {abg_fast.__version__}\n"
