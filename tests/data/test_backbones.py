"""Small random models, against transformers' own processor and model on the same frames."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import transformers as hf
from data.samples import all_frames, pictures, read, refusal, write, write_backbone, write_video
from PIL import Image

from abg_fast.data import Backbone, ReadOptions, read_domain, read_domains
from abg_fast.data.items import fingerprint, stamp_of
from abg_fast.data.video import architectures, encoder, pretrained
from abg_fast.data.video.processors import OwnProcessor
from abg_fast.errors import InputError

LAYERS = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
VIT = LAYERS | {"image_size": 32, "patch_size": 8, "initializer_range": 0.2}
TEXT = LAYERS | {"vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 0}
STAGES = {"embedding_size": 8, "hidden_sizes": [8, 12], "depths": [1, 1]}
PYRAMID = {"hidden_sizes": [4, 4, 4, 8], "depths": [1] * 4, "num_attention_heads": [1] * 4}
NARROW = {"hidden_sizes": [4, 4, 4, 8], "depths": [1] * 4, "initializer_range": 0.2}
CVT = {"embed_dim": [4, 4, 8], "num_heads": [1] * 3, "depth": [1, 2, 3], "initializer_range": 0.2}
SHORT_SIDE = {"size": {"shortest_edge": 32}}
SQUARE = {"size": {"height": 32, "width": 32}}
CROPPED = {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
VJEPA2_SETTINGS = CROPPED | IMAGENET | {"resample": 2, "video_processor_type": "VJEPA2VideoProcessor"}
assert_equal_features = partial(np.testing.assert_allclose, atol=1e-4, rtol=0)


def pooler(model, pixels):
    return model(pixels).pooler_output.flatten(1)


def head_input(model, pixels):
    """What the makers' own classifier takes for the whole picture."""
    taken = []
    model.classifier.register_forward_pre_hook(lambda _, inputs: taken.extend(inputs))
    model(pixels)
    return taken[0]


def mean_of_map(model, pixels):
    """For models whose last normalisation belongs to the classifier, which a backbone lacks."""
    return model.base_model(pixels).last_hidden_state.flatten(2).mean(2)


def unmasked(model, pixels):
    """A plain ViT's view: every patch, in any order."""
    whole = hf.ViTMAEModel(replace(model.config, mask_ratio=0.0)).eval()
    whole.load_state_dict(model.state_dict())
    return whole(pixels).last_hidden_state[:, 0]


def vjepa2():
    predictor = {"pred_hidden_size": 12, "pred_num_attention_heads": 1, "pred_num_hidden_layers": 1}
    layers = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
    return hf.VJEPA2Model(
        hf.VJEPA2Config(crop_size=32, patch_size=8, frames_per_clip=4, **layers, **predictor)
    )


def xclip():
    across = {f"mit_{key}": value for key, value in LAYERS.items()}
    config = hf.XCLIPConfig(
        text_config=TEXT,
        vision_config=VIT | across | {"num_frames": 4},
        projection_dim=24,
        prompt_layers=1,
        prompt_num_attention_heads=2,
    )
    return hf.XCLIPModel(config)


def classifier(kind, **settings):
    config = getattr(hf, f"{kind}Config")(**settings)
    return getattr(hf, f"{kind}ForImageClassification")(config)


def efficientnet():
    return warmed(classifier("EfficientNet", width_coefficient=0.1, depth_coefficient=0.1, hidden_dim=128))


def warmed(model):
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):  # as initialised, the signal dies on its way
            layer.reset_parameters()
            layer.momentum = 1.0
    model(torch.randn(16, 3, 32, 32))
    return model


def without_pooler(kind):
    config = getattr(hf, f"{kind}Config")(**VIT, use_mean_pooling=False)
    return getattr(hf, f"{kind}ForImageClassification")(config)


def swiftformer():
    return warmed(classifier("SwiftFormer", embed_dims=[4, 4, 4, 8], depths=[1] * 4, image_size=32))


def clip():
    return hf.CLIPModel(hf.CLIPConfig(text_config=TEXT, vision_config=VIT))


# The model, its kind of processor, that one's settings, and the features that transformers gives.
IMAGE_MODELS = {
    "resnet": (partial(classifier, "ResNet", **STAGES), "ConvNext", SHORT_SIDE, head_input),
    "vit": (partial(classifier, "ViT", **VIT), "ViT", SQUARE, head_input),
    "dinov2": (lambda: hf.Dinov2Model(hf.Dinov2Config(**VIT)), "Bit", CROPPED | IMAGENET, pooler),
    "efficientnet": (efficientnet, "EfficientNet", SQUARE, head_input),
    "clip": (clip, "CLIP", CROPPED, lambda model, pixels: pooler(model.vision_model, pixels)),
    "vit_mae": (lambda: hf.ViTMAEModel(hf.ViTMAEConfig(**VIT)), "ViT", SQUARE, unmasked),
    "ijepa": (partial(classifier, "IJepa", **VIT), "ViT", SQUARE, head_input),
    "vit_msn": (partial(classifier, "ViTMSN", **VIT), "ViT", SQUARE, head_input),
    "deit": (partial(classifier, "DeiT", **VIT), "DeiT", SQUARE | {"do_center_crop": False}, head_input),
    "pvt": (partial(classifier, "Pvt", image_size=32, **PYRAMID), "Pvt", SQUARE, head_input),
    "pvt_v2": (partial(classifier, "PvtV2", **PYRAMID), "Pvt", SQUARE, head_input),
    "beit": (partial(classifier, "Beit", **VIT), "ViT", SQUARE, head_input),
    "beit_class_token": (lambda: without_pooler("Beit"), "ViT", SQUARE, head_input),
    "data2vec_class_token": (lambda: without_pooler("Data2VecVision"), "ViT", SQUARE, head_input),
    "cvt": (partial(classifier, "Cvt", **CVT), "ViT", SQUARE, mean_of_map),
    "poolformer": (partial(classifier, "PoolFormer", **NARROW), "ViT", SQUARE, mean_of_map),
    "swiftformer": (swiftformer, "ViT", SQUARE, mean_of_map),
    "segformer": (partial(classifier, "Segformer", **PYRAMID), "ViT", SQUARE, head_input),
}
VIDEO_MODELS = {
    "videomae": (
        lambda: hf.VideoMAEModel(hf.VideoMAEConfig(**VIT, num_frames=4)),
        lambda model, clips: model(clips).last_hidden_state.mean(1),
    ),
    "timesformer": (
        lambda: hf.TimesformerForVideoClassification(hf.TimesformerConfig(**VIT, num_frames=4)),
        head_input,
    ),
    "xclip": (xclip, lambda model, clips: model.get_video_features(clips).pooler_output),
    "vjepa2": (vjepa2, lambda model, clips: model.get_vision_features(clips).mean(1)),
}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "a.mp4", pictures(40, height=64, width=112))


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def frames_of(video, numbers):
    return [Image.fromarray(pixels) for pixels in all_frames(video)[numbers]]


def clips_of(video):
    """Two clips of 4 frames, 2 apart, around frames 10 and 30."""
    return [frames_of(video, [7, 9, 11, 13]), frames_of(video, [27, 29, 31, 33])]


def check(found, expected):
    assert (expected[0] - expected[1]).abs().max() > 1e-3, "the model must tell the frames apart"
    assert_equal_features(found.frames, expected.detach().flatten(1))


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_image_features_equal_those_of_transformers(tmp_path, video, name):
    make, kind, settings, features = IMAGE_MODELS[name]
    model, processor = make().eval(), getattr(hf, f"{kind}ImageProcessorPil")(**settings)
    found = read(video, backbone=saved(tmp_path, model, processor), sampled_frames=2)
    check(found, features(model, processor(frames_of(video, [10, 30]), return_tensors="pt")["pixel_values"]))
    again = read_domain(video, ReadOptions(backbone=str(tmp_path), cache=tmp_path / "other"), found.backbone)
    np.testing.assert_array_equal(again.frames, found.frames)


@pytest.mark.parametrize("name", VIDEO_MODELS)
def test_clip_features_equal_those_of_transformers(tmp_path, video, name):
    make, features = VIDEO_MODELS[name]
    model, processor = make().eval(), hf.VideoMAEImageProcessorPil(**CROPPED, **IMAGENET)
    options = {"backbone": saved(tmp_path, model, processor), "sampled_frames": 2}
    found = read(video, **options, clip_stride=2)
    check(found, features(model, processor(clips_of(video), return_tensors="pt")["pixel_values"]))
    default = read(video, **options).backbone
    assert (default.clip_stride, default.matches(found.backbone)) == (16, False)


@pytest.mark.parametrize("name", ["VJEPA2", "VideoMAE", "Timesformer"])
def test_clip_features_equal_those_of_a_video_processor(tmp_path, video, name):
    pytest.importorskip("torchvision")
    make, features = VIDEO_MODELS[name.lower()]
    model, processor = make().eval(), getattr(hf, f"{name}VideoProcessor")(**CROPPED)
    found = read(video, backbone=saved(tmp_path, model, processor), sampled_frames=2, clip_stride=2)
    (pixels,) = processor(clips_of(video), return_tensors="pt").values()
    check(found, features(model, pixels))


def test_a_video_processor_needs_no_torchvision(tmp_path, video):
    """Pillow's scaling, which is at hand, rounds a few pixels the other way."""
    write(tmp_path / "video_preprocessor_config.json", json.dumps(VJEPA2_SETTINGS))
    (frame,) = frames_of(video, [0])
    near = hf.VideoMAEImageProcessorPil(**CROPPED, **IMAGENET)([frame])["pixel_values"][0][0]
    np.testing.assert_allclose(OwnProcessor("v", tmp_path)(np.array(frame)), near, atol=1.01 / 255 / 0.224)
    assert read(video, backbone=saved(tmp_path, vjepa2()), image_size=16).width == 24
    write(tmp_path / "video_preprocessor_config.json", '{"video_processor_type": "VJEPA2VideoProcessor"}')
    assert "does not state its crop_size" in refusal(video, backbone=str(tmp_path))


def test_a_timm_model_gets_its_own_transform(tmp_path, video):
    pytest.importorskip("timm")
    own = {"input_size": [3, 32, 32], "mean": [0.1, 0.2, 0.3], "std": [0.5] * 3, "crop_pct": 0.8}
    model = hf.TimmWrapperModel(hf.TimmWrapperConfig(architecture="test_resnet", pretrained_cfg=own)).eval()
    found = read(video, backbone=saved(tmp_path, model), sampled_frames=2)
    pixels = hf.TimmWrapperImageProcessor(own)(frames_of(video, [10, 30]))["pixel_values"]
    assert_equal_features(found.frames, pooler(model, pixels).detach())


def test_a_processor_is_found_wherever_transformers_saves_it(tmp_path, video):
    model, processor = classifier("ViT", **VIT), hf.ViTImageProcessorPil(**SQUARE, image_mean=[0.1] * 3)
    nested = saved(tmp_path / "nested", model)
    assert "has no processor" in refusal(video, backbone=nested)
    write(tmp_path / "nested/processor_config.json", f'{{"image_processor": {processor.to_json_string()}}}')
    plain = read(video, backbone=saved(tmp_path / "plain", model, processor), cache=tmp_path)
    np.testing.assert_array_equal(read(video, backbone=nested).frames, plain.frames)
    hf.ViTImageProcessorPil(**SQUARE).save_pretrained(tmp_path / "plain")
    with pytest.raises(InputError, match="the features that they must match"):
        read_domain(video, like=plain.backbone)


def test_another_size_keeps_the_share_that_is_cropped(tmp_path, video):
    model = hf.Dinov2Model(hf.Dinov2Config(**VIT)).eval()
    folder = saved(tmp_path, model, hf.BitImageProcessorPil(**CROPPED))
    half = hf.BitImageProcessorPil(size={"shortest_edge": 18}, crop_size={"height": 16, "width": 16})
    expected = pooler(model, half(frames_of(video, [10, 30]), return_tensors="pt")["pixel_values"])
    check(read(video, backbone=folder, image_size=16, sampled_frames=2), expected)


def test_what_cannot_be_done_rightly_is_refused_by_name(tmp_path, video, monkeypatch):
    vit = saved(tmp_path / "vit", classifier("ViT", **VIT), hf.ViTImageProcessorPil(**SQUARE))
    assert "cannot encode RGB images of 48" in refusal(video, backbone=vit, image_size=48)
    assert "takes no --clip-stride" in refusal(video, backbone=vit, clip_stride=2)
    uncropped = saved(
        tmp_path / "uncropped",
        hf.Dinov2Model(hf.Dinov2Config(**VIT)),
        hf.BitImageProcessorPil(do_center_crop=False),
    )
    assert "does not give RGB pictures of one size" in refusal(video, backbone=uncropped)
    config = hf.VitDetConfig(hidden_size=24, num_hidden_layers=1, num_attention_heads=2, image_size=32)
    unknown = saved(tmp_path / "vitdet", hf.VitDetModel(config), hf.ViTImageProcessorPil(**SQUARE))
    assert "it is a vitdet model, with no trained pooling layer" in refusal(video, backbone=unknown)
    monkeypatch.setattr(encoder, "pooled", lambda *given: architectures.pooled(*given) + torch.rand(()))
    assert "its output is random" in refusal(video, backbone=vit)


def centre_square(video, mean, std):
    """Frames 10 and 30 as the paper takes them, at 32 pixels."""
    scaled = [
        np.array(frame.resize((56, 32), Image.Resampling.BILINEAR)) for frame in frames_of(video, [10, 30])
    ]
    return (
        (torch.tensor(np.stack(scaled))[:, :, 12:44] / 255 - torch.tensor(mean)) / torch.tensor(std)
    ).permute(0, 3, 1, 2)


def test_the_papers_backbone_comes_with_its_preprocessing(video, backbone, monkeypatch):
    monkeypatch.setattr(pretrained, "PAPER_BACKBONE", backbone)
    expected = pooler(hf.ResNetModel.from_pretrained(backbone), centre_square(video, *IMAGENET.values()))
    check(read(video, paper_backbone=True, image_size=32, sampled_frames=2), expected)
    assert read(video, paper_backbone=True, sampled_frames=1).backbone.image_size == 224
    own = read(video, backbone=backbone).backbone
    assert read_domain(video, ReadOptions(paper_backbone=True), own).backbone.preprocessing == "own"


def record_of_0_1(folder, video):
    digest = read(video, backbone=folder).backbone.digest
    return {
        "name": folder,
        "digest": digest,
        "image_size": 32,
        "mean": [0.1, 0.2, 0.3],
        "std": [0.4] * 3,
        "frames": 2,
    }


def test_videos_for_a_record_of_0_1_get_the_features_of_0_1(tmp_path, video, backbone, cache):
    record = record_of_0_1(backbone, video)
    like = Backbone.from_dict(record)
    found = read_domain(video, like=like)
    check(found, pooler(hf.ResNetModel.from_pretrained(backbone), centre_square(video, like.mean, like.std)))
    assert Backbone.from_dict(like.to_dict()) == like == found.backbone
    assert backbone not in f"{like} {like!r} {like.to_dict()}"
    stamp = stamp_of(video)
    assert (cache / "features" / fingerprint(1, record | {"name": ""}) / stamp[:2] / f"{stamp}.npy").exists()


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        (None, (224, 0.485, 0.229)),
        ({"size": 32}, (32, 0.485, 0.229)),
        (CROPPED | {"image_mean": 0.5, "image_std": [0.25] * 3}, (32, 0.5, 0.25)),
        (CROPPED | {"do_center_crop": False, "do_normalize": False}, (36, 0, 1)),
    ],
)
def test_the_preprocessing_of_0_1_can_be_asked_for(tmp_path, video, stated, expected):
    write(write_backbone(tmp_path) / "preprocessor_config.json", json.dumps(stated))
    record = read(video, backbone=str(tmp_path), preprocessing="0.1", sampled_frames=1).backbone
    assert (record.image_size, record.mean[0], record.std[0]) == expected


def test_features_of_0_1_are_never_mixed_with_others(tmp_path, video, backbone):
    old = record_of_0_1(backbone, video)
    for name, record in (("old", old), ("new", read(video, backbone=backbone).backbone.to_dict())):
        np.savez(tmp_path / f"{name}.npz", features=np.zeros((1, 12)), backbone=json.dumps(record))
    with pytest.raises(InputError, match=r"own preprocessing.* 0\.1 preprocessing"):
        read_domains([tmp_path / "old.npz", tmp_path / "new.npz"])
    with pytest.raises(InputError, match=r"--preprocessing 0\.1 --image-size 32"):
        read_domain(video, ReadOptions(preprocessing="own"), Backbone.from_dict(old))
    ijepa = saved(tmp_path / "ijepa", classifier("IJepa", **VIT), hf.ViTImageProcessorPil(**SQUARE))
    with pytest.raises(InputError, match="extract those videos again"):
        read_domain(video, like=Backbone.from_dict(record_of_0_1(ijepa, video)))


@pytest.mark.parametrize(
    "fault", [{"name": None}, {"frames": 10**9}, {"mean": [1]}, {"preprocessing": "x"}, {"folder": "/"}]
)
def test_an_edited_record_is_refused(fault):
    with pytest.raises(InputError, match="a backbone record"):
        Backbone.from_dict({"name": "a"} | fault)


def test_the_backbone_runs_in_true_float32_and_leaves_the_setting():
    torch.set_float32_matmul_precision("high")
    try:
        with encoder._in_true_float32():
            assert (
                torch.backends.cuda.matmul.fp32_precision
                == torch.backends.cudnn.conv.fp32_precision
                == "ieee"
            )
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
