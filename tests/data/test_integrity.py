"""Digests, checksums and caches: no change to the data passes unnoticed, and no file is lost."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from data.samples import features, read, write, write_npy
from hypothesis import given, settings
from hypothesis import strategies as st

from abg_fast.data import Domain, ReadOptions, examine, files_read, reading
from abg_fast.data.conversion import pack_input
from abg_fast.data.stored import pack_file
from abg_fast.data.unread import Unread
from abg_fast.domains import checksums
from abg_fast.errors import InputError
from abg_fast.files import locked

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=300)
FORMATS = Path(__file__).parents[1] / "formats"
X = features(5, 3, 4)
DOMAIN = Domain.from_arrays(X, [0, 1, 0, 1, -1], ["run", "walk"], list("abcde"))
FRAMES_START = 4096


def packed(path, domain=DOMAIN):
    pack_file.write_pack(path, Unread.of_domain(domain))
    return path


def overwrite(path, position, content):
    with path.open("rb+") as file:
        file.seek(position)
        file.write(content)


def contents(domain):
    videos = [domain.video(video).tolist() for video in range(len(domain))]
    return (
        videos,
        list(domain.ids),
        domain.labels.tolist(),
        domain.class_names,
        domain.backbone,
        domain.digest(),
    )


def test_every_value_is_in_the_digest():
    digests = {DOMAIN.digest()}
    for position in np.ndindex(DOMAIN.frames.shape):
        frames = DOMAIN.frames.copy()
        frames[position] = np.nextafter(frames[position], np.float32(9))
        digests.add(replace(DOMAIN, frames=frames).digest())
    assert len(digests) == 1 + X.size


@pytest.mark.parametrize(
    ("change", "same_features"),
    [
        ({"ids": list("abcdf")}, True),
        ({"labels": np.array([0, 1, 0, 1, 1])}, True),
        ({"class_names": ("walk", "run")}, True),
        ({"offsets": np.array([0, 2, 6, 9, 12, 15])}, False),
        ({"frames": X.reshape(-1, 2), "offsets": 2 * DOMAIN.offsets}, False),
        ({"frames": X[::-1].reshape(-1, 4)}, False),
    ],
)
def test_a_pack_has_its_inputs_digest_until_something_changes(tmp_path, change, same_features):
    domain = read(packed(tmp_path / "a.pack", replace(DOMAIN, frames=DOMAIN.frames.astype(np.float64))))
    assert domain.digest() == DOMAIN.digest()
    changed = replace(domain, **change)
    assert changed.digest() != domain.digest()
    assert (changed.features_digest() == domain.features_digest()) == same_features


def test_a_pack_reads_only_the_videos_asked_for_and_checks_each_once(tmp_path, monkeypatch):
    path, summed, checksum = packed(tmp_path / "a.pack"), [], checksums.checksum
    monkeypatch.setattr(checksums, "checksum", lambda video: summed.append(video) or checksum(video))
    domain = read(path)
    domain.digest()
    assert not summed
    domain.centres([1, 3, 1], 2), domain.video(3), domain.select([1])
    assert len(summed) == 2


@SEEDED
@given(st.data())
def test_a_pack_with_flipped_bytes_is_refused_or_the_same(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "flipped.pack"
    sound = path.with_name("sound.pack")
    whole = bytearray((sound if sound.exists() else packed(sound)).read_bytes())
    places = st.integers(0, 80) | st.integers(FRAMES_START - 8, len(whole) - 1)
    for position, mask in data.draw(
        st.dictionaries(places, st.integers(1, 255), min_size=1, max_size=3)
    ).items():
        whole[position] ^= mask
    path.write_bytes(whole)
    try:
        found = contents(read(path))
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert found == contents(DOMAIN)


@pytest.mark.parametrize(
    "use",
    [
        lambda path: read(path).centres([2], 1),
        lambda path: read(path).select(slice(None)),
        lambda path: examine(path, ReadOptions()),
        lambda path: pack_input(path, path.with_name("b.pack"), ReadOptions()),
    ],
)
def test_a_damaged_video_is_named_by_whatever_reads_it(tmp_path, use):
    overwrite(path := packed(tmp_path / "a.pack"), FRAMES_START + X[:2].nbytes, bytes(4))
    with pytest.raises(InputError, match="video c is damaged"):
        use(path)
    assert not path.with_name("b.pack").exists()


@pytest.mark.parametrize("version", [1, 2])
def test_packs_of_each_version_open_and_are_searched_for_nan(tmp_path, version):
    path = tmp_path / "a.pack"
    path.write_bytes((FORMATS / f"pack-{version}.pack").read_bytes())
    assert path.read_bytes()[8] == version
    domain = read(path)
    assert contents(domain) == contents(read(FORMATS / "pack-1.pack"))
    assert examine(path, ReadOptions()).problems == 0
    overwrite(path, FRAMES_START, np.array(np.nan, domain.frames.dtype).tobytes())
    with pytest.raises(InputError, match=f"video {domain.ids[0]} holds NaN"):
        examine(path, ReadOptions())


def test_resuming_does_not_trust_what_a_crash_left(tmp_path):
    def crash(start):
        yield from X[start:4]
        raise KeyboardInterrupt

    unread, starts = Unread.of_domain(DOMAIN), []
    with pytest.raises(KeyboardInterrupt):
        pack_file.write_pack(tmp_path / "a.pack", replace(unread, read_from=crash))
    overwrite(tmp_path / ".a.pack.partial", FRAMES_START + X[:2].nbytes, bytes(4))
    pack_file.write_pack(
        tmp_path / "a.pack", replace(unread, read_from=lambda n: starts.append(n) or iter(X[n:]))
    )
    assert (starts, contents(read(tmp_path / "a.pack"))) == ([2], contents(DOMAIN))


def test_a_cached_pack_is_made_again_when_it_is_damaged_or_the_segments_move(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(reading, "SMALL_FRAMES", 0)
    write_npy(tmp_path / "a.npy", X[0])
    path = write(tmp_path / "l.csv", "path,start_frame,stop_frame\na,0,2")
    read(path)
    overwrite(next((cache / "packs").iterdir()), FRAMES_START, bytes(4))
    np.testing.assert_array_equal(read(path).frames, X[0, :2])
    np.testing.assert_array_equal(read(write(path, "path,start_frame,stop_frame\na,1,3")).frames, X[0, 1:])


def test_a_cache_that_cannot_be_made_names_its_flag(tmp_path, monkeypatch):
    write_npy(tmp_path / "videos/a.npy", X[0])
    monkeypatch.setenv("XDG_CACHE_HOME", str(write(tmp_path / "home", "")))
    assert len(read(tmp_path / "videos")) == 1  # a small input needs none
    monkeypatch.setattr(reading, "SMALL_FRAMES", 0)
    with pytest.raises(InputError, match="--cache"):
        read(tmp_path / "videos")
    assert len(read(tmp_path / "videos", cache=tmp_path / "elsewhere")) == 1


def test_a_second_writer_of_one_pack_is_refused(tmp_path):
    source, out = write_npy(tmp_path / "a.npy", X), tmp_path / "a.pack"
    with (
        locked(out),
        ThreadPoolExecutor(1) as other,
        pytest.raises(InputError, match="another command is writing"),
    ):
        other.submit(pack_input, source, out, ReadOptions()).result()
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_a_pack_is_never_written_over_its_input(tmp_path, link):
    out = source = packed(tmp_path / "a.pack")
    if link:
        link(source, out := tmp_path / "b.pack")
    before = source.read_bytes()
    with pytest.raises(InputError, match="which this command reads"):
        pack_input(source, out, ReadOptions(), overwrite=True, made_with="i3d")
    assert source.read_bytes() == out.read_bytes() == before


def test_a_file_that_is_only_called_a_pack_is_kept(tmp_path):
    out = write(tmp_path / "git.pack", "PACK of another kind")
    with pytest.raises(InputError, match="is not a pack"):
        pack_input(write_npy(tmp_path / "a.npy", X), out, ReadOptions(), overwrite=True)
    assert out.read_text() == "PACK of another kind"


def test_every_file_that_an_input_leads_to_is_known(tmp_path):
    files = [write(tmp_path / name, "") for name in ("a.npy", "b/1.jpg", "classes.txt", "net/config.json")]
    path = write(tmp_path / "l.csv", "path,split\na,train\nb,test\nabsent,test")
    options = ReadOptions(classes=files[2], backbone=str(tmp_path / "net"), split="train")
    assert set(files_read([None, tmp_path / "nothing", path], options)) >= {path, *files}


def test_releasing_mapped_pages_keeps_a_callers_private_changes(tmp_path):
    mapped = np.load(write_npy(tmp_path / "a.npy", X), mmap_mode="c")
    mapped[0] = 7
    domain = Domain.from_arrays(mapped)
    domain.centres([1], 1)
    assert (domain.video(0) == 7).all()
