"""Finding the videos in an HDF5 file, whose groups stand for folders."""

from pathlib import Path

from abg_fast.data.items import Item, Listing, member_item
from abg_fast.data.lists.class_folders import by_class, passed_over
from abg_fast.data.lists.label_cells import read_labels
from abg_fast.data.lists.splits import SplitChoice, refuse_splits_as_videos, split_folders
from abg_fast.data.stored.hdf5 import video_members
from abg_fast.domains.problems import Problems
from abg_fast.errors import InputError


def scan_hdf5(path: Path, choice: SplitChoice, problems: Problems) -> Listing:
    members, spare = video_members(path)
    origin = str(path)
    refuse_splits_as_videos(path, [member.parts[-1] for member in members])
    tops = {member.parts[0] for member in members}
    in_splits = all(len(member.parts) > 1 for member in members) and len(split_folders(tops)) == len(tops)
    splits = [member.parts[0] if in_splits else member.split or "" for member in members]
    if any(splits):
        origin, chosen = choice.choose(origin, splits)
        members = [members[position] for position in chosen]
    items: list[Item] = []
    classes = []
    for member in members:
        name = "/".join(member.parts)
        *groups, _ = member.parts[1:] if in_splits else member.parts
        if len(groups) > 1:
            raise InputError(
                f"{path}: {name} lies too deep to tell its class: list the videos, with --root {path}"
            )
        items.append(member_item(name, path, member.dataset, f"{path}: {name}"))
        classes.append(groups[0] if groups else None)
    written = [member.label for member in members]
    labels = read_labels(items, written, problems) if any(written) else by_class(classes)
    return Listing(origin, items, *labels, passed_over(origin, spare), listed=any(written))
