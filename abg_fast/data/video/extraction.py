"""Extracting features into the cache, one .npy file a video, so that no video is encoded twice."""

import logging
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from abg_fast.data.items import Item, Kind, Listing, fingerprint
from abg_fast.data.parallel import in_threads, read_groups
from abg_fast.data.stored.feature_files import survey_features
from abg_fast.data.unread import Unread
from abg_fast.data.video.display import forget_graphs
from abg_fast.data.video.encoder import Encode, Encoder
from abg_fast.data.video.footage import Footage, by_file, clips_in, numbers_in
from abg_fast.data.video.pretrained import remember
from abg_fast.data.video.selection import Clip
from abg_fast.data.video.video_options import VideoOptions
from abg_fast.domains.backbone import Backbone
from abg_fast.domains.problems import Problems
from abg_fast.domains.values import NOT_FINITE
from abg_fast.errors import InputError
from abg_fast.files import atomic_path

log = logging.getLogger("abg_fast")

RECIPE = 2  # raise it when decoding, sampling or pooling changes, to retire what is cached
_FIELDS_OF_0_1 = ("name", "digest", "image_size", "mean", "std", "frames")


def extract(listing: Listing, encoder: Encoder, options: VideoOptions) -> Unread:
    """Encode the videos that the cache lacks. Those that cannot be decoded are left out and listed."""
    key = _key(encoder.backbone)
    folder = options.cache_folder / "features" / key
    remember(encoder.backbone, options)
    pending = {item.stamp: item for item in listing.items if not _cached(folder, item).exists()}
    failures = _fill(folder, list(pending.values()), encoder, options.workers, listing.origin)
    kept = [position for position, item in enumerate(listing.items) if item.stamp not in failures]
    if not kept:
        Problems([f"{listing.origin}: no video could be decoded", *failures.values()]).check()
    items = [_as_cached(folder, key, listing.items[position]) for position in kept]
    labels = None if listing.labels is None else listing.labels[kept]
    problems = Problems()
    unread = survey_features(replace(listing, items=items, labels=labels), options.workers, problems)
    problems.check()
    assert unread is not None
    outline = replace(unread.outline, backbone=encoder.backbone, skipped=tuple(failures.values()))
    return replace(unread, outline=outline)


def _key(backbone: Backbone) -> str:
    record = replace(backbone, name="").to_dict()
    if backbone.preprocessing == "0.1":  # where that release put the same features
        return fingerprint(1, {name: record[name] for name in _FIELDS_OF_0_1})
    return fingerprint(RECIPE, record)


def _cached(folder: Path, item: Item) -> Path:
    return folder / item.stamp[:2] / f"{item.stamp}.npy"


def _as_cached(folder: Path, key: str, item: Item) -> Item:
    path = _cached(folder, item)
    return Item(item.id, path, Kind.NPY, f"{path} (cached; delete it)", fingerprint(key, item.stamp))


def _fill(
    folder: Path, items: list[Item], encoder: Encoder, workers: int | None, origin: str
) -> dict[str, str]:
    """Fill the cache, and return why each video that failed did so, by its stamp."""
    failures: dict[str, str] = {}
    if not items:
        return failures
    groups = by_file(items)
    with encoder.serving() as encode:
        read = partial(_read, encoder, encode, workers != 0)
        for item, video in read_groups(read, groups, workers, f"Extracting {origin}"):
            if isinstance(video, str):
                failures[item.stamp] = video
                continue
            if not np.isfinite(video).all():
                raise InputError(f"{item.where}: {encoder.backbone.name} gave {NOT_FINITE}")
            with atomic_path(_cached(folder, item)) as scratch, scratch.open("wb") as file:
                np.save(file, video)
    forget_graphs()
    return failures


def _read(
    encoder: Encoder, encode: Encode, threaded: bool, items: list[Item]
) -> list[np.ndarray | InputError]:
    footage = Footage(items, encoder.sampling)
    features = _features(footage, encoder, encode, threaded)
    if footage.damage:
        log.warning("Kept %s", footage.damage)
    return [
        clips if isinstance(clips, InputError) else np.stack([features[clip] for clip in clips])
        for clips in footage.chosen
    ]


def _features(footage: Footage, encoder: Encoder, encode: Encode, threaded: bool) -> dict[Clip, np.ndarray]:
    """Each frame is decoded and preprocessed once, and held only until its last clip is encoded.

    A batch never mixes files, so a file's features do not depend on which others were in the cache.
    """
    clips = clips_in(footage.chosen)
    numbers = numbers_in(clips)
    ready = zip(
        numbers, in_threads(encoder.preprocess, footage.pictures(numbers), int(threaded)), strict=True
    )
    uses = Counter(number for clip in clips for number in clip)
    held: dict[int, np.ndarray] = {}
    features: dict[Clip, np.ndarray] = {}
    for first in range(0, len(clips), encoder.batch):
        batch = clips[first : first + encoder.batch]
        while batch[-1][-1] not in held:
            held.update([next(ready)])
        pixels = np.array([[held[number] for number in clip] for clip in batch])
        features.update(zip(batch, encode(pixels), strict=True))
        uses.subtract(number for clip in batch for number in clip)
        held = {number: frame for number, frame in held.items() if uses[number]}
    next(ready, None)  # the decoder judges damage at its end
    return features
