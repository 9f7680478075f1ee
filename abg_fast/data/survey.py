"""The quick look at one input: what it is, and everything wrong with it that shows without decoding."""

from dataclasses import replace
from pathlib import Path

from abg_fast.data.classes.class_file import ClassFile
from abg_fast.data.classes.labelling import apply_class_file
from abg_fast.data.items import IMAGE_SUFFIXES, VIDEO_SUFFIXES, Listing, find_item
from abg_fast.data.lists.class_folders import scan_folder
from abg_fast.data.lists.list_file import read_list
from abg_fast.data.options import ReadOptions
from abg_fast.data.stored.arrays import ARRAY_SUFFIXES, read_arrays
from abg_fast.data.stored.feature_files import survey_features
from abg_fast.data.stored.pack_file import is_pack, open_pack
from abg_fast.data.unread import Unread
from abg_fast.domains.domain import Domain
from abg_fast.domains.names import loosely
from abg_fast.domains.problems import Problems
from abg_fast.errors import InputError
from abg_fast.files import PARTIAL_SUFFIX

Surveyed = Domain | Unread | Listing
"""An input that is ready, one whose feature files are still to read, or one with videos to extract."""

_ADVICE = {
    (PARTIAL_SUFFIX,): "was left by an interrupted run: run that command again",
    (".pt", ".pth", ".pkl", ".pickle"): "is a pickle: save the features as .npz or .safetensors",
    (".t7", *IMAGE_SUFFIXES): "is a single frame: give its folder",
    (".xlsx", ".xls", ".ods", ".json"): "is not a supported list: save it as CSV",
    (".zip", ".tar", ".gz", ".rar", ".7z"): "is an archive: unpack it first",
}


def survey(
    path: Path, options: ReadOptions, classes: ClassFile | None, problems: Problems
) -> Surveyed | None:
    """Faults go to `problems`. The result then covers only the sound videos, or is None."""
    listing = list_videos(path, options, problems)
    if listing is None:
        return _with_classes(open_pack(path)[0] if _is_pack(path) else read_arrays(path), classes)
    listed = path.is_file()
    if not listing.items:
        return None
    if classes:
        with problems.catching():
            listing = _listing_with_classes(listing, classes, listed)
    elif listed:
        problems.lines += _spellings_of_one_name(listing)
    kinds = {item.kind.needs_backbone: item for item in listing.items}
    if len(kinds) > 1:
        raise InputError(f"{path} mixes video ({kinds[True].path}) with features ({kinds[False].path})")
    return listing if True in kinds else survey_features(listing, options.workers, problems)


def list_videos(path: Path, options: ReadOptions, problems: Problems) -> Listing | None:
    """The videos that a folder or a list leads to. None for a file that holds a whole domain."""
    suffix = path.suffix.lower()
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_dir():
        return scan_folder(path, problems)
    if _is_pack(path) or suffix in ARRAY_SUFFIXES:
        return None
    if suffix in VIDEO_SUFFIXES:
        return Listing(str(path), [find_item(path.name, path, str(path))])
    if advice := next((text for suffixes, text in _ADVICE.items() if suffix in suffixes), None):
        raise InputError(f"{path} {advice}")
    return read_list(path, options.root and Path(options.root), problems)


def _is_pack(path: Path) -> bool:
    return path.suffix.lower() == ".pack" or is_pack(path)


def _with_classes(domain: Domain, classes: ClassFile | None) -> Domain:
    if classes is None:
        return domain
    labels = apply_class_file(
        classes, domain.labels, domain.class_names, lambda row: f"{domain.origin}: video {domain.ids[row]}"
    )
    return replace(domain, labels=labels, class_names=classes.names)


def _listing_with_classes(listing: Listing, classes: ClassFile, listed: bool) -> Listing:
    items = listing.items
    folders = [Path(item.id).parent.name for item in items] if listed else []
    labels = apply_class_file(
        classes, listing.labels, listing.class_names, lambda row: items[row].where, folders
    )
    return replace(listing, labels=labels, class_names=classes.names)


def _spellings_of_one_name(listing: Listing) -> list[str]:
    """`Run` and `run` in one column are more likely a slip than two classes."""
    if listing.labels is None or listing.class_names is None:
        return []
    first: dict[str, str] = {}
    return [
        f"{listing.items[(listing.labels == label).argmax()].where}: is {name} the class {other}? "
        "Spell both alike, or list the classes with --classes"
        for label, name in enumerate(listing.class_names)
        if (other := first.setdefault(loosely(name), name)) != name
    ]
