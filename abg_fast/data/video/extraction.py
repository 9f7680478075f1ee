"""Extracting features into the cache, one .npy file a video, so that no video is encoded twice."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from abg_fast.data.items import Item, Kind, Listing, fingerprint
from abg_fast.data.parallel import read_each
from abg_fast.data.stored.feature_files import survey_features
from abg_fast.data.unread import Unread
from abg_fast.data.video.decoding import decode
from abg_fast.data.video.encoder import Encoder
from abg_fast.data.video.settings import VideoOptions
from abg_fast.domains.problems import Problems
from abg_fast.domains.values import NOT_FINITE
from abg_fast.errors import InputError, import_extra
from abg_fast.files import atomic_path

RECIPE = 1  # raise it when decoding, sampling or pooling changes, to retire what is cached


def extract(listing: Listing, encoder: Encoder, options: VideoOptions) -> Unread:
    """Encode the videos that the cache lacks. Those that cannot be decoded are left out and listed."""
    key = fingerprint(RECIPE, replace(encoder.backbone, name="").to_dict())
    folder = options.cache_folder / "features" / key
    pending = {item.stamp: item for item in listing.items if not _cached(folder, item).exists()}
    failures = _encode(list(pending.values()), encoder, folder, options.workers, listing.origin)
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


def _cached(folder: Path, item: Item) -> Path:
    return folder / item.stamp[:2] / f"{item.stamp}.npy"


def _as_cached(folder: Path, key: str, item: Item) -> Item:
    path = _cached(folder, item)
    return Item(item.id, path, Kind.NPY, f"{path} (cached; delete it)", fingerprint(key, item.stamp))


def _encode(
    items: list[Item], encoder: Encoder, folder: Path, workers: int | None, origin: str
) -> dict[str, str]:
    """Fill the cache, and return why each video that failed did so, by its stamp."""
    failures: dict[str, str] = {}
    if not items:
        return failures
    # Here, so that a missing package is one error and not a fault in every video.
    import_extra("PIL.Image", "video")
    if any(item.kind is Kind.VIDEO for item in items):
        import_extra("av", "video")
    clips = read_each(partial(decode, encoder.frames, encoder.size), items, workers, f"Extracting {origin}")
    batch: list[tuple[Item, np.ndarray]] = []
    for item, clip in zip(items, clips, strict=True):
        if isinstance(clip, str):
            failures[item.stamp] = clip
            continue
        batch.append((item, clip))
        if sum(len(pixels) for _, pixels in batch) >= encoder.batch:
            _encode_batch(batch, encoder, folder)
            batch.clear()
    if batch:
        _encode_batch(batch, encoder, folder)
    return failures


def _encode_batch(batch: list[tuple[Item, np.ndarray]], encoder: Encoder, folder: Path) -> None:
    features = encoder(np.concatenate([pixels for _, pixels in batch]))
    ends = np.cumsum([len(pixels) for _, pixels in batch])
    for (item, _), video in zip(batch, np.split(features, ends[:-1]), strict=True):
        if not np.isfinite(video).all():
            raise InputError(f"{item.where}: {encoder.backbone.name} gave {NOT_FINITE}")
        with atomic_path(_cached(folder, item)) as scratch, scratch.open("wb") as file:
            np.save(file, video)
