import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import tyro
from data.samples import features, names_of, read, refusal, write, write_npy, write_t7

from abg_fast.cli.pack import Pack
from abg_fast.data import Backbone, reading
from abg_fast.data.stored import feature_files
from abg_fast.errors import InputError

X = features(6, 3, 4)
KILLED_AT_V4 = """
import os, signal, sys, tyro
from abg_fast.cli.pack import Pack
from abg_fast.data.stored import feature_files
from abg_fast.data import reading
reading.SMALL_FRAMES = 0
load = feature_files.load_frame
def load_or_die(path):
    if path.match("v4/img_00002.t7"):
        os.kill(os.getpid(), signal.SIGKILL)
    return load(path)
feature_files.load_frame = load_or_die
tyro.cli(Pack).run()
"""
KILLED_WITH_WORKERS = """
import os, signal, sys
from abg_fast.data import Domain, ReadOptions, read_domain
Domain.video = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
read_domain(sys.argv[1], ReadOptions(workers=2))
"""


def pack(*arguments):
    return tyro.cli(Pack, args=[str(argument) for argument in arguments]).run()


@pytest.fixture
def listing(tmp_path):
    for video, frames in enumerate(X):
        write_t7(tmp_path / f"v{video}", frames)
    return write(tmp_path / "list.txt", "".join(f"v{video} 3 {video % 3 - 1}\n" for video in range(6)))


@pytest.fixture
def videos_read(monkeypatch):
    """The folders that are loaded beyond the first frame, which every check reads."""
    folders, load = [], feature_files.load_frame

    def counting(path):
        if path.name == "img_00002.t7":
            folders.append(path.parent.name)
        return load(path)

    monkeypatch.setattr(feature_files, "load_frame", counting)
    return folders


@pytest.fixture
def streamed(monkeypatch):
    """Treat every input as too large for memory."""
    monkeypatch.setattr(reading, "SMALL_FRAMES", 0)


def test_a_pack_holds_everything_and_is_mapped(tmp_path, listing, streamed, capsys):
    classes, out = write(tmp_path / "classes.txt", "run\nwalk"), tmp_path / "out/a.pack"
    assert pack(listing, "--out", out, "--classes", classes, "--made-with", "i3d", "--workers", 2) == 0
    assert "videos    6" in capsys.readouterr().out
    domain = read(out)
    assert isinstance(domain.frames, np.memmap)
    np.testing.assert_array_equal(domain.frames, X.reshape(-1, 4))
    assert (domain.ids[5], names_of(domain)[:3], domain.backbone) == (
        "v5",
        [None, "run", "walk"],
        Backbone("i3d"),
    )
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize(("given", "stored"), [("f2", "f2"), ("f4", "f4"), ("f8", "f4")])
def test_packing_never_narrows_below_float32(tmp_path, given, stored):
    pack(write_npy(tmp_path / "a.npy", X.astype(given)), "--out", tmp_path / "a.pack")
    frames = read(tmp_path / "a.pack").frames
    assert frames.dtype == stored
    np.testing.assert_array_equal(frames, X.astype(given).reshape(-1, 4))


def test_only_a_pack_is_replaced_and_only_when_asked(tmp_path, listing):
    out = tmp_path / "a.pack"
    pack(write_npy(tmp_path / "a.npy", X[:2]), "--out", out)
    with pytest.raises(InputError, match="--overwrite"):
        pack(listing, "--out", out)
    with pytest.raises(InputError, match="is not a pack"):
        pack(listing, "--out", listing, "--overwrite")
    with pytest.raises(InputError, match=r"call it b\.pack"):
        pack(listing, "--out", tmp_path / "b.npz")
    assert len(read(out)) == 2
    pack(listing, "--out", out, "--overwrite")
    np.testing.assert_array_equal(read(out).frames, X.reshape(-1, 4))


def test_newer_and_cut_packs_are_refused(tmp_path, listing):
    out = tmp_path / "a.pack"
    pack(listing, "--out", out)
    whole = out.read_bytes()
    out.write_bytes(whole[:8] + b"\3" + whole[9:])
    assert "version 3, newer than 2" in refusal(out)
    for size in (0, 20, 4100, len(whole) - 1):
        out.write_bytes(whole[:size])
        assert "not a complete pack" in refusal(out)


def test_a_killed_pack_resumes_and_passes_for_nothing(tmp_path, listing, streamed, videos_read):
    out = tmp_path / "out/a.pack"
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_V4, listing, "--out", out], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert not out.exists()
    assert "left by an interrupted run" in refusal(out.with_name(".a.pack.partial"))
    pack(listing, "--out", out)
    assert videos_read == ["v4", "v5"]
    np.testing.assert_array_equal(read(out).frames, X.reshape(-1, 4))


def test_workers_end_with_a_killed_parent(tmp_path):
    for video in range(8):
        write_t7(tmp_path / f"v{video}", features(2, 50_000))  # more than a pipe holds
    # Output is captured until every process that shares the pipe has ended.
    command = [sys.executable, "-c", KILLED_WITH_WORKERS, tmp_path]
    killed = subprocess.run(command, capture_output=True, timeout=30, check=False)
    assert killed.returncode == -signal.SIGKILL


def test_resuming_rereads_from_the_first_video_that_changed(tmp_path, listing, streamed, videos_read):
    for video in (3, 5):
        write_t7(tmp_path / f"v{video}", np.full((3, 4), np.nan, np.float32))
    with pytest.raises(InputError, match=r"line 4: .* holds NaN.*\n.*line 6: .* holds NaN"):
        pack(listing, "--out", tmp_path / "a.pack")
    mended = X.copy()
    mended[2] += 1
    for video in (2, 3, 5):
        write_t7(tmp_path / f"v{video}", mended[video])
    videos_read.clear()
    pack(listing, "--out", tmp_path / "a.pack")
    assert videos_read == ["v2", "v3", "v4", "v5"]
    np.testing.assert_array_equal(read(tmp_path / "a.pack").frames, mended.reshape(-1, 4))


def test_large_lists_are_read_once_and_again_when_a_file_changes(
    tmp_path, listing, streamed, videos_read, cache
):
    read(listing)
    write(listing, listing.read_text().replace("-1", "7"))
    assert (read(listing).labels[0], len(videos_read)) == (7, 6)
    frame = tmp_path / "v0/img_00001.t7"
    before = frame.stat()
    write_t7(frame.parent, X[1, :1])
    os.utime(frame, ns=(before.st_atime_ns, before.st_mtime_ns))
    np.testing.assert_array_equal(read(listing).frames[0], X[1, 0])
    assert len(list((cache / "packs").iterdir())) == 1
