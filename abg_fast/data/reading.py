"""From paths of any supported kind to domains: every quick check first, the slow work after."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from abg_fast.data.classes.class_file import read_class_file
from abg_fast.data.classes.matching import feature_conflicts, number_conflicts, unknown_backbone
from abg_fast.data.items import Listing, fingerprint
from abg_fast.data.lists.claims import Claims
from abg_fast.data.lists.splits import SplitChoice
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


class Part(NamedTuple):
    """An input whose split is chosen by a flag of its own, and never by `ReadOptions.split`."""

    path: str | Path
    split: str | None
    flag: str = "--test-split"


def read_domain(path: str | Path, options: ReadOptions = _DEFAULTS, like: Backbone | None = None) -> Domain:
    """Read one input. Videos are extracted as `like` records, if it is given."""
    return read_domains([path], options, like)[0]


def read_domains(
    paths: Sequence[str | Path | Part], options: ReadOptions = _DEFAULTS, like: Backbone | None = None
) -> list[Domain]:
    """Read inputs that are to be used together, reporting the problems of all before any slow work."""
    inputs, encoder = check_inputs(paths, options, like)
    defaulted = options.backbone is None and like is None and all(isinstance(x, Listing) for x in inputs)
    domains, failures = {}, []
    # Feature files go first: a NaN among them should not wait for hours of extraction.
    for position, found in enumerate(inputs):
        if not isinstance(found, Listing):
            try:
                domains[position] = load(found, options)
            except InputError as error:
                failures.append(str(error))
    if failures:
        raise InputError("\n".join(failures))
    for position, found in enumerate(inputs):
        if isinstance(found, Listing):
            assert encoder is not None
            with _one_at_a_time(found.origin, options):
                unread = extract(found, encoder, options)
            domains[position] = replace(load(unread, options), default_backbone=defaulted)
    if encoder:
        encoder.release()
    return [domains[position] for position in range(len(inputs))]


def check_inputs(
    paths: Sequence[str | Path | Part], options: ReadOptions, like: Backbone | None = None
) -> tuple[list[Surveyed], Encoder | None]:
    """Survey every input and compare them. The encoder is there if any holds video."""
    inputs = survey_inputs(paths, options)
    videos = next((found for found in inputs if isinstance(found, Listing)), None)
    return inputs, _encoder(videos.origin, _recorded(inputs), options, like) if videos else None


def survey_inputs(paths: Sequence[str | Path | Part], options: ReadOptions) -> list[Surveyed]:
    """Every check that needs no backbone, with all faults in one message."""
    shared, classes, common = Problems(), None, SplitChoice(options.split)
    with shared.catching():
        classes = read_class_file(Path(options.classes)) if options.classes else None
    reports, inputs, choices, claims = [shared], [], [common], Claims()
    for given in paths:
        if isinstance(given, Part):
            path, choice = given.path, SplitChoice(given.split, given.flag)
            choices.append(choice)
        else:
            path, choice = given, common
        reports.append(problems := Problems())
        with problems.catching():
            found = survey(Path(path), options, choice, classes, claims, problems)
            if found is not None:
                inputs.append(found)  # first, so that it is compared with the others even if it holds NaN
            if isinstance(found, Unread) and _is_small(found):
                inputs[-1] = found.into_memory()
    if not any(reports):
        shared.lines += [line for choice in choices for line in choice.unmet()]
    shared.lines += _conflicts(inputs)
    if any(reports):
        raise InputError("\n".join(problems.summary() for problems in reports if problems))
    return inputs


def _outlines(inputs: Sequence[Surveyed]) -> list[Domain | Listing]:
    return [found.outline if isinstance(found, Unread) else found for found in inputs]


def _recorded(inputs: Sequence[Surveyed]) -> Domain | None:
    """The features that the other inputs must be like: by choice, some that record their backbone."""
    features = [found for found in _outlines(inputs) if isinstance(found, Domain)]
    return next((domain for domain in features if domain.backbone), features[0] if features else None)


def _conflicts(inputs: Sequence[Surveyed]) -> list[str]:
    outlines, recorded = _outlines(inputs), _recorded(inputs)
    lines = []
    for found in outlines:
        if recorded is not None and isinstance(found, Domain):
            lines += feature_conflicts(found, recorded.origin, recorded.width, recorded.backbone)
    return lines + number_conflicts(outlines)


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


def load(found: Domain | Unread, options: ReadOptions) -> Domain:
    """Into memory, or if it is large into a pack in the cache, which is used again while it is sound."""
    if isinstance(found, Domain):
        return found
    if _is_small(found):
        return found.into_memory()
    origin = found.outline.origin
    path = options.cache_folder / "packs" / f"{_key(origin)}.pack"
    with _one_at_a_time(origin, options):
        if (packed := _cached(path, found)) is None:
            write_pack(path, found)
            packed, _ = open_pack(path)
    return replace(found.outline, frames=packed.frames, offsets=packed.offsets, seal=packed.seal)


def _cached(path: Path, unread: Unread) -> Domain | None:
    with suppress(InputError, FileNotFoundError):
        packed, stamp = open_pack(path)
        if stamp == unread.stamp and packed.seal and packed.seal.checksums:
            packed.verify()
            return packed
    return None


def _one_at_a_time(origin: str, options: ReadOptions) -> FileLock:
    """Under torchrun, one process does an input's slow work and the others find it in the cache."""
    folder = options.cache_folder / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / _key(origin))


def _key(origin: str) -> str:
    return fingerprint(str(Path(origin).resolve()))
