import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
import tyro
from data.samples import features, names_of, pictures, read, refusal, write, write_backbone, write_video
from PIL import Image

from abg_fast.cli.extract import Extract
from abg_fast.data import ReadOptions, align, read_domain, read_domains
from abg_fast.data.video import pretrained
from abg_fast.data.video.encoder import Encoder
from abg_fast.errors import InputError

VIT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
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
    """The number of frames in each call of a backbone."""
    sizes, call = [], Encoder.__call__
    monkeypatch.setattr(
        Encoder, "__call__", lambda self, pixels: sizes.append(len(pixels)) or call(self, pixels)
    )
    return sizes


@pytest.fixture
def still(tmp_path):
    """A folder with one frame, and that frame's centre square at 32 pixels, from 0 to 1."""
    (tmp_path / "still").mkdir()
    image = Image.fromarray(pictures(1, height=64, width=96)[0])
    image.save(tmp_path / "still/1.png")
    square = np.array(image.resize((48, 32), Image.Resampling.BILINEAR))[:, 8:40]
    return tmp_path / "still", torch.tensor(square).permute(2, 0, 1)[None] / 255


def test_features_equal_calling_the_backbone_directly(still, backbone):
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = transformers.ResNetModel.from_pretrained(backbone)((still[1] - mean) / std).pooler_output
    torch.testing.assert_close(read(still[0], backbone=backbone).centres([0], 1)[0], expected.flatten(1))


def test_a_vit_classifier_gives_its_class_token_under_its_own_preprocessing(tmp_path, still):
    torch.manual_seed(0)
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**VIT, image_size=32)).eval()
    model.save_pretrained(tmp_path / "vit")
    config = {"size": {"height": 32, "width": 32}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    write(tmp_path / "vit/preprocessor_config.json", json.dumps(config))
    expected = model.vit(2 * still[1] - 1).last_hidden_state[:, 0]
    torch.testing.assert_close(read(still[0], backbone=str(tmp_path / "vit")).centres([0], 1)[0], expected)
    assert "cannot encode RGB images of 48" in refusal(
        still[0], backbone=str(tmp_path / "vit"), image_size=48
    )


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
    assert encoded == [6, 2, 6, 6]
    with pytest.raises(InputError, match="the features that they must match"):
        read_domain(videos, like=first.backbone)


def test_a_moved_backbone_is_recognised(tmp_path, videos, backbone):
    first = read(videos, backbone=backbone)
    like = replace(first.backbone, name=str(tmp_path / "gone"))
    np.testing.assert_array_equal(
        read_domain(videos, ReadOptions(backbone=backbone), like).frames, first.frames
    )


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
    assert not cache.exists()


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
