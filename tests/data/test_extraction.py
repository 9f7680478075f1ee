import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
import tyro
from data.samples import features, names_of, pictures, read, refusal, write, write_backbone, write_video

from abg_fast.cli.extract import Extract
from abg_fast.data import ReadOptions, align, read_domain, read_domains
from abg_fast.data.items import Listing, Segment, find_item
from abg_fast.data.video import extraction, pretrained
from abg_fast.data.video.encoder import Encoder
from abg_fast.data.video.pretrained import resolve_backbone
from abg_fast.errors import InputError

KILLED_WHILE_SAVING_THE_THIRD = """
import itertools, os, signal, numpy, tyro
from abg_fast.cli.extract import Extract
save, calls = numpy.save, itertools.count(1)
def save_or_die(file, array):
    if next(calls) == 3:
        file.write(b"half a file")
        file.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    save(file, array)
numpy.save = save_or_die
tyro.cli(Extract).run()
"""


def extract(*arguments):
    return tyro.cli(Extract, args=[str(argument) for argument in arguments]).run()


@pytest.fixture
def videos(tmp_path):
    for seed, name in enumerate(("run/clip1.mp4", "run/clip2.avi", "walk/clip1.mp4")):
        write_video(tmp_path / "videos" / name, pictures(20, seed))
    return tmp_path / "videos"


@pytest.fixture
def encoded(monkeypatch):
    """The number of frames that each video gave a backbone."""
    sizes, features = [], extraction._features

    def counted(*arguments):
        found = features(*arguments)
        sizes.append(len(found))
        return found

    monkeypatch.setattr(extraction, "_features", counted)
    return sizes


def test_only_sampled_frames_are_encoded_and_only_once(videos, backbone, encoded):
    state = torch.get_rng_state()
    first = read(videos, backbone=backbone, sampled_frames=4, workers=2)
    assert torch.equal(torch.get_rng_state(), state)
    assert list(first.ids) == ["run/clip1.mp4", "run/clip2.avi", "walk/clip1.mp4"]
    assert (names_of(first), first.frames.shape, sum(encoded)) == (["run", "run", "walk"], (12, 12), 12)
    assert not np.array_equal(first.video(0), first.video(2))
    clip = read_domain(videos / "walk/clip1.mp4", like=first.backbone)
    assert (list(clip.ids), clip.backbone, sum(encoded)) == (["clip1.mp4"], first.backbone, 12)
    np.testing.assert_array_equal(clip.frames, first.video(2))


def test_the_cache_follows_the_video_the_weights_and_the_settings(tmp_path, videos, encoded):
    options = {"backbone": str(write_backbone(tmp_path / "model")), "sampled_frames": 2}
    first = read(videos, **options)
    shutil.copy2(videos / "walk/clip1.mp4", videos / "run/clip1.mp4")
    np.testing.assert_allclose(read(videos, **options).video(0), first.video(2), atol=1e-5)
    read(videos, **options, image_size=40)
    write_backbone(tmp_path / "model", seed=1)
    read(videos, **options)
    assert encoded == [2] * (3 + 1 + 3 + 3)
    with pytest.raises(InputError, match="the features that they must match"):
        read_domain(videos, like=first.backbone)


def test_a_record_holds_no_path_and_its_backbone_is_still_found(tmp_path, videos, backbone):
    folder = shutil.copytree(backbone, tmp_path / "private/resnet")
    assert extract(videos, "--out", tmp_path / "a.pack", "--backbone", folder) == 0
    assert b"private" not in (tmp_path / "a.pack").read_bytes()
    first = read(tmp_path / "a.pack")
    assert first.backbone.name == "./resnet"
    np.testing.assert_array_equal(read_domain(videos, like=first.backbone).frames, first.frames)
    moved = folder.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="in a folder named resnet: say where it is with --backbone"):
        read_domain(videos, like=first.backbone)
    for options in (ReadOptions(backbone=str(moved)), ReadOptions()):  # once is enough
        np.testing.assert_array_equal(read_domain(videos, options, first.backbone).frames, first.frames)


def test_segments_share_one_pass_and_equal_videos_of_their_own(tmp_path, backbone, encoded):
    frames, lossless = pictures(30), {"coding": {"qp": "0"}}
    path = write_video(tmp_path / "long.mkv", frames, **lossless)
    spans = [(20, 28), (0, 8), (4, 12), (40, 50)]
    items = [find_item(f"{a}", path, f"row {a}", segment=Segment(a, b, "frames")) for a, b in spans]
    options = ReadOptions(backbone=backbone, sampled_frames=4)
    found = extraction.extract(
        Listing("list", items), Encoder(*resolve_backbone(options, None), None), options
    )
    assert encoded == [10]  # frames 5 and 7 serve two segments
    (skipped,) = found.outline.skipped
    assert skipped.startswith("row 40: frames 40 to 50 listed, 30 found")
    for video, (start, stop) in zip(found.videos(), spans[:3], strict=True):
        alone = read_domain(write_video(tmp_path / f"{start}.mkv", frames[start:stop], **lossless), options)
        np.testing.assert_allclose(video, alone.frames, atol=1e-5)


def test_a_cache_that_cannot_be_written_is_named(tmp_path, videos, backbone):
    blocked = write(tmp_path / "file", "") / "cache"
    assert "name another folder with --cache" in refusal(videos, backbone=backbone, cache=blocked)


def test_bad_videos_are_listed_and_the_good_kept(tmp_path, videos, backbone, capsys):
    empty, cut = write(videos / "run/0.mp4", ""), videos / "run/clip2.avi"
    cut.write_bytes(cut.read_bytes()[:-1500])
    assert extract(videos, "--out", tmp_path / "a.pack", "--backbone", backbone) == 1
    report = capsys.readouterr().out
    assert f"{empty}: the file is empty" in report
    assert f"{cut}: truncated" in report
    domain = read(tmp_path / "a.pack")
    assert (list(domain.ids), names_of(domain)) == (["run/clip1.mp4", "walk/clip1.mp4"], ["run", "walk"])
    assert "no video could be decoded" in refusal(empty, backbone=backbone)


def test_a_killed_extraction_keeps_its_finished_videos(tmp_path, videos, backbone, encoded):
    arguments = (videos, "--out", tmp_path / "a.pack", "--backbone", backbone, "--image-size", 224)
    command = [sys.executable, "-c", KILLED_WHILE_SAVING_THE_THIRD, *map(str, arguments)]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    assert not (tmp_path / "a.pack").exists()
    assert (extract(*arguments), encoded) == (0, [16])
    fresh = read(videos, backbone=backbone, image_size=224, cache=tmp_path / "fresh")
    np.testing.assert_allclose(read(tmp_path / "a.pack").frames, fresh.frames, atol=1e-5)


def test_videos_take_the_backbone_that_another_input_records(tmp_path, videos, backbone):
    extract(videos / "run", "--out", tmp_path / "a.pack", "--backbone", backbone, "--sampled-frames", 3)
    target, source = read_domains([videos / "walk", tmp_path / "a.pack"])
    assert (target.backbone, target.longest) == (source.backbone, 3)
    with pytest.raises(InputError, match="holds features already"):
        extract(tmp_path / "a.pack", "--out", tmp_path / "b.pack")


def test_the_default_backbone_is_never_paired_with_unknown_features(tmp_path, videos, backbone, monkeypatch):
    monkeypatch.setattr(pretrained, "DEFAULT_BACKBONE", backbone)
    np.save(tmp_path / "a.npy", features(2, 12))
    with pytest.raises(InputError, match="name that backbone with --backbone"):
        read_domains([tmp_path / "a.npy", videos])
    with pytest.raises(InputError, match="name that backbone with --backbone"):
        align(read(videos), ["run", "walk"], 12, None)
    assert len(align(read(videos, backbone=backbone), ["run", "walk"], 12, None)) == 3


def test_nothing_is_extracted_until_every_input_is_checked(tmp_path, videos, backbone, cache):
    np.save(tmp_path / "wide.npy", features(2, 13))
    for other, cause in (("absent.txt", "no such file"), ("wide.npy", r"width 12, but .* has 13")):
        with pytest.raises(InputError, match=cause):
            read_domains([videos, tmp_path / other], ReadOptions(backbone=backbone))
    assert not list(cache.glob("features/*"))


def test_unusable_backbones_and_devices_are_named(tmp_path, videos, backbone):
    assert "is not a Hugging Face model" in refusal(videos, backbone=str(tmp_path))
    assert "is not a folder and could not be fetched" in refusal(videos, backbone=str(tmp_path / "absent"))
    assert "--backbone-device gpu cannot be used" in refusal(videos, backbone=backbone, backbone_device="gpu")
    config = shutil.copytree(backbone, tmp_path / "deeper") / "config.json"
    write(config, json.dumps(json.loads(config.read_text()) | {"depths": [2, 1]}))
    assert "lacks weights for" in refusal(videos, backbone=str(config.parent))


@pytest.mark.parametrize("module", ["av", "transformers"])
def test_a_missing_extra_is_named_with_its_command(videos, backbone, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    assert refusal(videos, backbone=backbone).startswith(f'this needs {module}: run  pip install ".[video]"')
