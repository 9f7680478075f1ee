"""From a path of any supported kind to a pack."""

from dataclasses import replace
from pathlib import Path

from abg_fast.data.footprint import files_read
from abg_fast.data.items import VIDEO_SUFFIXES, Listing
from abg_fast.data.lists.class_folders import TEXT_SUFFIXES
from abg_fast.data.options import ReadOptions
from abg_fast.data.reading import check_inputs
from abg_fast.data.stored.arrays import ARRAY_SUFFIXES
from abg_fast.data.stored.pack_file import is_pack, open_pack, write_pack
from abg_fast.data.unread import Unread
from abg_fast.data.video.extraction import extract
from abg_fast.domains.backbone import Backbone
from abg_fast.domains.domain import Domain
from abg_fast.errors import InputError
from abg_fast.files import check_outputs, locked


def pack_input(
    path: Path,
    out: Path,
    options: ReadOptions,
    overwrite: bool = False,
    made_with: str | None = None,
    videos_only: bool = False,
) -> Domain:
    """Write any input to the pack `out`, and open that. `made_with` names the backbone of bare features."""
    with locked(out):
        _check_output(out, overwrite)
        check_outputs({"--out": out}, files_read([path], options))
        unread = _open(path, options, made_with, videos_only)
        write_pack(out, unread)
        return replace(open_pack(out)[0], skipped=unread.outline.skipped)


def _open(path: Path, options: ReadOptions, made_with: str | None, videos_only: bool) -> Unread:
    (found,), encoder = check_inputs([path], options)
    if isinstance(found, Listing):
        assert encoder is not None
        if made_with:
            raise InputError(f"{path} holds video: choose its backbone with --backbone, not --made-with")
        unread = extract(found, encoder, options)
    elif videos_only:
        raise InputError(f"{path} holds features already: use `abg-fast pack`")
    else:
        unread = found if isinstance(found, Unread) else Unread.of_domain(found)
    if made_with:
        if unread.outline.backbone:
            raise InputError(f"{path} records its backbone already, {unread.outline.backbone}")
        unread = replace(unread, outline=replace(unread.outline, backbone=Backbone(made_with)))
    return unread


def _check_output(out: Path, overwrite: bool) -> None:
    """Before the slow work. Only a pack is ever replaced, so a slip cannot destroy an input."""
    if out.exists():
        if not (out.is_file() and is_pack(out)):
            raise InputError(f"{out} exists and is not a pack: give --out a new name, such as videos.pack")
        if not overwrite:
            raise InputError(f"{out} exists: give --out a new name, or replace it with --overwrite")
    elif out.suffix.lower() in (*ARRAY_SUFFIXES, *TEXT_SUFFIXES, *VIDEO_SUFFIXES):
        raise InputError(f"{out} would be a pack, not a {out.suffix} file: call it {out.stem}.pack")
