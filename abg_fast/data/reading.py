"""From paths of any supported kind to domains: every quick check first, the slow work after."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from abg_fast.data.classes.class_file import read_class_file
from abg_fast.data.classes.matching import feature_conflicts, shifted_numbers, unknown_backbone
from abg_fast.data.items import Listing, fingerprint
from abg_fast.data.options import ReadOptions
from abg_fast.data.stored.pack_file import open_pack, write_pack
from abg_fast.data.survey import Surveyed, survey
from abg_fast.data.unread import Unread
from abg_fast.data.video.encoder import Encoder
from abg_fast.data.video.extraction import extract
from abg_fast.data.video.pretrained import resolve_backbone
from abg_fast.domains.backbone import Backbone
from abg_fast.domains.domain import Domain
from abg_fast.domains.problems import Problems
from abg_fast.errors import InputError

# Feature files up to both limits are read into memory in seconds. Larger sets are packed in the cache.
SMALL_FRAMES, SMALL_BYTES = 20_000, 256 << 20
_DEFAULTS = ReadOptions()


def read_domain(path: str | Path, options: ReadOptions = _DEFAULTS, like: Backbone | None = None) -> Domain:
    """Read one input. Videos are extracted as `like` records, if it is given."""
    return read_domains([path], options, like)[0]


def read_domains(
    paths: Sequence[str | Path], options: ReadOptions = _DEFAULTS, like: Backbone | None = None
) -> list[Domain]:
    """Read inputs that are to be used together, reporting the problems of all before any slow work."""
    inputs, encoder = check_inputs(paths, options, like)
    defaulted = options.backbone is None and like is None and all(isinstance(x, Listing) for x in inputs)
    domains, failures = {}, []
    # Feature files go first: a NaN among them should not wait for hours of extraction.
    for position, found in enumerate(inputs):
        if not isinstance(found, Listing):
            try:
                domains[position] = found if isinstance(found, Domain) else _load(found, options)
            except InputError as error:
                failures.append(str(error))
    if failures:
        raise InputError("\n".join(failures))
    for position, found in enumerate(inputs):
        if isinstance(found, Listing):
            assert encoder is not None
            with _one_at_a_time(found.origin, options):
                unread = extract(found, encoder, options)
            domains[position] = replace(_load(unread, options), default_backbone=defaulted)
    if encoder:
        encoder.release()
    return [domains[position] for position in range(len(inputs))]


def check_inputs(
    paths: Sequence[str | Path], options: ReadOptions, like: Backbone | None = None
) -> tuple[list[Surveyed], Encoder | None]:
    """Survey every input and compare them. The encoder is there if any holds video."""
    shared, classes, encoder = Problems(), None, None
    with shared.catching():
        classes = read_class_file(Path(options.classes)) if options.classes else None
    reports, inputs = [shared], []
    for path in paths:
        reports.append(problems := Problems())
        with problems.catching():
            found = survey(Path(path), options, classes, problems)
            if found is not None:
                inputs.append(found)
            if isinstance(found, Unread) and _is_small(found):
                inputs[-1] = found.into_memory()
    features = [x.outline if isinstance(x, Unread) else x for x in inputs if not isinstance(x, Listing)]
    videos = [found for found in inputs if isinstance(found, Listing)]
    recorded = next((domain for domain in features if domain.backbone), features[0] if features else None)
    for domain in features:
        assert recorded is not None
        shared.lines += feature_conflicts(domain, recorded.origin, recorded.width, recorded.backbone)
    shared.lines += shifted_numbers([*features, *videos])
    if videos and not any(reports):  # it may have to be downloaded
        encoder = _encoder(videos[0].origin, recorded, options, like)
    if any(reports):
        raise InputError("\n".join(problems.summary() for problems in reports if problems))
    return inputs, encoder


def _encoder(videos: str, features: Domain | None, options: ReadOptions, like: Backbone | None) -> Encoder:
    """The backbone for the videos, which must give features like those of the other inputs."""
    like = like or (features.backbone if features else None)
    if features and like is None and options.backbone is None:
        raise InputError(unknown_backbone(videos, features.origin))
    encoder = Encoder(*resolve_backbone(options, like), options.backbone_device)
    if features and not (like and like.digest) and encoder.width != features.width:
        raise InputError(
            f"{encoder.backbone.name} gives {videos} features of width {encoder.width}, "
            f"but {features.origin} has {features.width}"
        )
    return encoder


def _is_small(unread: Unread) -> bool:
    frames = unread.outline.frames
    return len(frames) <= SMALL_FRAMES and frames.nbytes <= SMALL_BYTES


def _load(unread: Unread, options: ReadOptions) -> Domain:
    if _is_small(unread):
        return unread.into_memory()
    origin = unread.outline.origin
    path = options.cache_folder / "packs" / f"{_key(origin)}.pack"
    with _one_at_a_time(origin, options):
        with suppress(InputError, FileNotFoundError):
            packed, stamp = open_pack(path)
            if stamp == unread.stamp:
                return replace(unread.outline, frames=packed.frames)
        write_pack(path, unread)
        return replace(unread.outline, frames=open_pack(path)[0].frames)


def _one_at_a_time(origin: str, options: ReadOptions) -> FileLock:
    """Under torchrun, one process does an input's slow work and the others find it in the cache."""
    folder = options.cache_folder / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / _key(origin))


def _key(origin: str) -> str:
    return fingerprint(str(Path(origin).resolve()))
