"""Settling which backbone to use, and the preprocessing that goes with it."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from abg_fast.data.items import fingerprint
from abg_fast.data.video.architectures import POOLED_WRONGLY_BY_0_1, clip_length
from abg_fast.data.video.hub import download, loading, processor_settings, settings_in, weight_files
from abg_fast.data.video.processors import OwnProcessor
from abg_fast.data.video.video_options import (
    DEFAULT_BACKBONE,
    DEFAULT_SAMPLED_FRAMES,
    PAPER_BACKBONE,
    VideoOptions,
)
from abg_fast.domains.backbone import Backbone
from abg_fast.errors import InputError
from abg_fast.files import atomic_path

PAPER_IMAGE_SIZE = 224
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP_SPAN = 64  # frames, about 2 s: VideoMAE's 16 at a stride of 4


def resolve_backbone(options: VideoOptions, like: Backbone | None) -> tuple[Backbone, Path]:
    """The full record and the model's folder. Flags win over `like`, unless they contradict it."""
    default = PAPER_BACKBONE if options.paper_backbone else DEFAULT_BACKBONE
    name = options.backbone or (locate(like, options) if like else default)
    recorded = like or Backbone(name)
    as_in_paper = options.paper_backbone and name == PAPER_BACKBONE
    preprocessing = options.preprocessing or recorded.preprocessing or ("paper" if as_in_paper else "own")
    folder = Path(os.path.expanduser(name))  # noqa: PTH111  (Path's raises for an unknown user)
    if folder.is_dir():
        name = str(folder.resolve())
    else:
        folder = download(name, with_processor=preprocessing == "own")
    if not weight_files(folder):
        raise InputError(f"{name} is not a Hugging Face model: it needs config.json and model.safetensors")
    backbone = Backbone(
        name=name,
        digest=_digest([folder / "config.json", *weight_files(folder)]),
        image_size=options.image_size or recorded.image_size,
        frames=options.sampled_frames or recorded.frames or DEFAULT_SAMPLED_FRAMES,
        preprocessing=preprocessing,
        clip_stride=options.clip_stride or recorded.clip_stride,
    )
    _check_match(backbone, like)  # first, since other weights may fail in ways that mislead
    backbone = _with_preprocessing(_with_clips(backbone, read_config(backbone, folder)), folder, recorded)
    _check_match(backbone, like)
    return backbone, folder


def read_config(backbone: Backbone, folder: Path) -> Any:
    with loading(f"the backbone {backbone.name}") as transformers:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if backbone.preprocessing == "0.1" and config.model_type in POOLED_WRONGLY_BY_0_1:
        raise InputError(
            f"release 0.1 pooled the output of {backbone.name} ({config.model_type}) wrongly, so its "
            "features cannot be matched: extract those videos again and train again"
        )
    return config


def remember(backbone: Backbone, options: VideoOptions) -> None:
    """Records hold no path, so this machine's cache keeps where each local backbone lies."""
    if backbone.folder:
        with atomic_path(_note(backbone, options)) as scratch:
            scratch.write_bytes(os.fsencode(backbone.folder))


def _note(backbone: Backbone, options: VideoOptions) -> Path:
    return options.cache_folder / "backbones" / fingerprint(backbone.digest)


def locate(like: Backbone, options: VideoOptions) -> str:
    """The name or folder of a recorded backbone. A folder's name is never sent to the hub."""
    if not like.is_local:
        return like.name
    places = [like.folder, like.name]
    with suppress(FileNotFoundError):
        places.insert(1, os.fsdecode(_note(like, options).read_bytes()))
    for place in places:
        if place and weight_files(Path(place)):
            return place
    raise InputError(
        f"the features that these videos must match came from a backbone in a folder named "
        f"{like.name.removeprefix('./')}: say where it is with --backbone"
    )


def _with_clips(backbone: Backbone, config: Any) -> Backbone:
    if length := clip_length(config):
        return replace(backbone, clip_stride=backbone.clip_stride or max(1, CLIP_SPAN // length))
    if backbone.clip_stride:
        raise InputError(f"{backbone.name} is an image model, so it takes no --clip-stride")
    return backbone


def _with_preprocessing(backbone: Backbone, folder: Path, recorded: Backbone) -> Backbone:
    if backbone.preprocessing == "own":
        size = OwnProcessor(backbone.name, folder, backbone.image_size).size
        settings = json.dumps(processor_settings(folder), sort_keys=True)
        return replace(backbone, image_size=size, processor=fingerprint(settings))
    # Release 0.1 was the paper's recipe with what it could read from this one file.
    stated = settings_in(folder / "preprocessor_config.json") if backbone.preprocessing == "0.1" else {}
    side = (stated.get("do_center_crop", True) and stated.get("crop_size")) or stated.get("size")
    if isinstance(side, dict):
        side = side.get("shortest_edge") or side.get("height")
    mean, std = stated.get("image_mean") or IMAGENET_MEAN, stated.get("image_std") or IMAGENET_STD
    if not stated.get("do_normalize", True):
        mean, std = 0.0, 1.0
    return replace(
        backbone,
        image_size=backbone.image_size or side or PAPER_IMAGE_SIZE,
        mean=recorded.mean or _rgb(mean),
        std=recorded.std or _rgb(std),
    )


def _rgb(value: Any) -> tuple[float, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,) * 3


def _check_match(backbone: Backbone, like: Backbone | None) -> None:
    if like and not backbone.matches(like):
        raise InputError(
            f"these videos would be extracted with {backbone}, but the features that they must match came "
            f"from {like}: give that model, with {like.flags()}, or make those features again"
        )


def _digest(paths: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()[:32]
