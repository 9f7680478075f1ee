"""The quick look at one input: what it is, and everything wrong with it that shows without decoding."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from abg_fast.data.classes.class_file import ClassFile
from abg_fast.data.classes.folder_evidence import check_folders, folders_of
from abg_fast.data.classes.labelling import apply_class_file
from abg_fast.data.items import IMAGE_SUFFIXES, VIDEO_SUFFIXES, Item, Kind, Listing, find_item
from abg_fast.data.lists import hmdb
from abg_fast.data.lists.claims import Claims
from abg_fast.data.lists.class_folders import TEXT_SUFFIXES, scan_folder
from abg_fast.data.lists.hdf5_groups import scan_hdf5
from abg_fast.data.lists.list_file import read_list
from abg_fast.data.lists.splits import SplitChoice
from abg_fast.data.options import ReadOptions
from abg_fast.data.stored.arrays import ARRAY_SUFFIXES, read_arrays
from abg_fast.data.stored.feature_files import survey_features
from abg_fast.data.stored.hdf5 import HDF5_SUFFIXES, is_one_array
from abg_fast.data.stored.pack_file import is_pack, open_pack
from abg_fast.data.unread import Unread
from abg_fast.data.video.probing import holds_video
from abg_fast.domains.domain import Domain
from abg_fast.domains.names import loosely, number_names
from abg_fast.domains.problems import Problems
from abg_fast.errors import InputError
from abg_fast.files import PARTIAL_SUFFIX

log = logging.getLogger("abg_fast")

Surveyed = Domain | Unread | Listing
"""An input that is ready, one whose feature files are still to read, or one with videos to extract."""

_ADVICE = {
    (PARTIAL_SUFFIX,): "was left by an interrupted run: run that command again",
    (".pkl", ".pickle"): "is a pickle: save the features as .npz, or take a list's CSV form",
    (".mat",): "is a MATLAB file: load it with scipy.io.loadmat, and save `features` and `labels` as .npz",
    (".t7", *IMAGE_SUFFIXES): "is a single frame: give its folder",
    (".xlsx", ".xls", ".ods"): "is a spreadsheet: save it as CSV",
    (".parquet", ".feather", ".arrow"): "is an Arrow or Parquet table: save it as CSV, or features as .npz",
    (".tfrecord", ".tfrecords", ".lmdb", ".mdb"): "is a TFRecord or LMDB store: save the features as .npz",
    (".zip", ".tar", ".gz", ".tgz", ".rar", ".7z"): "is an archive: unpack it first",
}


def survey(
    path: Path,
    options: ReadOptions,
    choice: SplitChoice,
    classes: ClassFile | None,
    claims: Claims,
    problems: Problems,
) -> Surveyed | None:
    """Faults go to `problems`. The result then covers only the sound videos, or is None."""
    listing = list_videos(path, options, choice, problems)
    if listing is None:
        domain = open_pack(path)[0] if _is_pack(path) else read_arrays(path, options, choice)
        if classes is None and options.labels_from != "folders":
            return domain
        return _relabelled(
            domain,
            folders_of(domain.ids),
            lambda row: f"{domain.origin}: video {domain.ids[row]}",
            classes,
            options,
        )
    for note in listing.notes:
        log.warning("%s.", note)
    if not (items := listing.items):
        return None
    if options.root and path.is_file():
        claims.add(path, items, problems)
    with problems.catching():
        folders = [_folder(item) for item in items] if listing.listed else []
        listing = _relabelled(listing, folders, lambda row: items[row].where, classes, options)
    if listing.listed and not classes:
        problems.lines += _spellings_of_one_name(listing)
    kinds = {item.kind.needs_backbone: item for item in items}
    if len(kinds) > 1:
        raise InputError(f"{path} mixes video ({kinds[True].path}) with features ({kinds[False].path})")
    return listing if True in kinds else survey_features(listing, options.workers, problems)


def list_videos(path: Path, options: ReadOptions, choice: SplitChoice, problems: Problems) -> Listing | None:
    """The videos that a folder or a list leads to. None for a file that holds a whole domain."""
    suffix = path.suffix.lower()
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_dir():
        if hmdb.split_files(path):
            return read_list(path, options, choice, problems)
        return scan_folder(path, options.rows, choice, problems)
    if not path.is_file():
        raise InputError(f"{path} is a device or a pipe: save it as a file")
    if suffix in HDF5_SUFFIXES and not is_one_array(path):
        return scan_hdf5(path, choice, problems)
    if _is_pack(path) or suffix in ARRAY_SUFFIXES:
        return None
    if advice := next((text for suffixes, text in _ADVICE.items() if suffix in suffixes), None):
        raise InputError(f"{path} {advice}")
    if suffix in VIDEO_SUFFIXES or (suffix not in TEXT_SUFFIXES and holds_video(path)):
        return Listing(str(path), [find_item(path.name, path, str(path))])
    return read_list(path, options, choice, problems)


def _is_pack(path: Path) -> bool:
    return path.suffix.lower() == ".pack" or is_pack(path)


def _folder(item: Item) -> str:
    return folders_of([item.member])[0] if item.kind is Kind.HDF5 else item.path.parent.name


def _relabelled[Labelled: (Domain, Listing)](
    found: Labelled,
    folders: Sequence[str],
    where: Callable[[int], str],
    classes: ClassFile | None,
    options: ReadOptions,
) -> Labelled:
    """With the class file's names, and with labels that agree with each video's folder if those are given."""
    labels, names = found.labels, found.class_names
    if options.labels_from == "list":
        folders = []
    elif options.labels_from == "folders" and len(set(folders)) > 1:
        (labels, names), folders = number_names([folder or None for folder in folders]), []
    if classes:
        labels, names = apply_class_file(classes, labels, names, where, folders), classes.names
    if folders and labels is not None:
        check_folders(folders, labels, names, classes.index if classes else None, where)
    return replace(found, labels=labels, class_names=names)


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
