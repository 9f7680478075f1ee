"""Finding a backbone's files, and settling the preprocessing that goes with them."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from abg_fast.data.video.settings import DEFAULT_BACKBONE, DEFAULT_SAMPLED_FRAMES, VideoOptions
from abg_fast.domains.backbone import Backbone
from abg_fast.errors import InputError, import_extra

PAPER_IMAGE_SIZE = 224
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")  # in order of preference


def resolve_backbone(options: VideoOptions, like: Backbone | None) -> tuple[Backbone, Path]:
    """The full record and the model's folder. Flags win over `like`, unless they contradict it."""
    name = options.backbone or (like.name if like else DEFAULT_BACKBONE)
    folder = Path(name).expanduser()
    if folder.is_dir():
        name = str(folder.resolve())
    else:
        folder = _download(name)
    if not _weight_files(folder):
        raise InputError(f"{name} is not a Hugging Face model: it needs config.json and model.safetensors")
    own = _own_preprocessing(folder)
    recorded = like or own
    backbone = Backbone(
        name=name,
        digest=_digest([folder / "config.json", *_weight_files(folder)]),
        image_size=options.image_size or recorded.image_size or own.image_size,
        mean=recorded.mean or own.mean,
        std=recorded.std or own.std,
        frames=options.sampled_frames or recorded.frames or DEFAULT_SAMPLED_FRAMES,
    )
    if like and not backbone.matches(like):
        raise InputError(
            f"these videos would be extracted with {backbone}, but the features that they must match came "
            f"from {like}: give that model with --backbone, at that size"
        )
    return backbone, folder


def _weight_files(folder: Path) -> list[Path]:
    if not (folder / "config.json").is_file():
        return []
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in _WEIGHTS)), [])


def _download(name: str) -> Path:
    """A copy from an earlier run is used as it is: no network, and no new weights behind an old name."""
    hub = import_extra("huggingface_hub", "video")
    failure = "it has no weights"
    for offline in (True, False):
        for weights in _WEIGHTS:
            try:
                folder = hub.snapshot_download(
                    name, allow_patterns=["*.json", weights], local_files_only=offline
                )
            except (OSError, ValueError) as error:
                failure = str(error).strip().splitlines()[0]
                continue
            if _weight_files(Path(folder)):
                return Path(folder)
    raise InputError(
        f"the backbone {name} is not a folder and could not be fetched from Hugging Face ({failure}). "
        "Give a model's name or folder with --backbone"
    )


def _own_preprocessing(folder: Path) -> Backbone:
    """The size, mean and deviation that the model's makers give, else the paper's."""
    path = folder / "preprocessor_config.json"
    config: dict[str, Any] = {}
    try:
        with suppress(FileNotFoundError):
            config = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error})") from error
    size = (config.get("do_center_crop", True) and config.get("crop_size")) or config.get("size")
    if isinstance(size, dict):
        size = size.get("shortest_edge") or size.get("height")
    mean, std = config.get("image_mean") or IMAGENET_MEAN, config.get("image_std") or IMAGENET_STD
    if not config.get("do_normalize", True):
        mean, std = (0.0,) * 3, (1.0,) * 3
    return Backbone(folder.name, image_size=size or PAPER_IMAGE_SIZE, mean=_rgb(mean), std=_rgb(std))


def _rgb(value: Any) -> tuple[float, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,) * 3


def _digest(paths: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()[:32]
