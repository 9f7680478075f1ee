"""The two files that people share hold no local path and no video."""

import numpy as np
import pytest
import safetensors.numpy
from cli.words import tiny_flags, write_videos
from support import make_domain, save_domain


def test_the_model_and_the_report_hold_no_local_path(run, out, tmp_path, backbone):
    videos = write_videos(tmp_path / "private-folder/videos")
    run("train", *tiny_flags(source=videos, target=videos, out=out, backbone=backbone))
    for name in ("model.safetensors", "report.html", "summary.json"):
        written = (out / name).read_bytes()
        assert b"private-folder" not in written and tmp_path.parent.name.encode() not in written


@pytest.mark.parametrize("method", ["abg", "habg"])
def test_no_stored_row_is_as_near_a_frame_as_its_neighbours_are(run, flags, out, tmp_path, method):
    domain = make_domain(48, width=32)
    data = save_domain(tmp_path / "wide.npz", domain)
    run(
        "train",
        *flags(source=data, target=data, method=method, batch_size=16, input_norm="none"),
        "--no-report",
    )
    stored = safetensors.numpy.load_file(out / "model.safetensors")
    rows = np.concatenate([stored["context/0/source"], stored["context/0/target"]])
    to_frames = np.linalg.norm(rows[:, None] - domain.frames, axis=2)
    among_frames = np.sort(np.linalg.norm(domain.frames[:, None] - domain.frames, axis=2))[:, 1]
    assert to_frames.min() > np.median(among_frames)
    assert "random stand-ins" in run("info", out).out
