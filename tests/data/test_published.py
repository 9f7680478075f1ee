"""Annotations in the forms in which the data sets publish them, and as people save them again."""

import csv
import io
import json

import numpy as np
import pytest
from data.listings import objection, surveyed
from data.samples import features, names_of, read, refusal, write, write_npy

from abg_fast.data import ReadOptions, read_domains
from abg_fast.data.items import Segment

KINETICS = [
    ["label", "youtube_id", "time_start", "time_end", "split", "is_cc"],
    ["air drumming", "-aaaaaaaaa1", 3, 13, "val", 0],
    ["petting animal (not cat)", "bbbbbbbbbb2", 417, 427, "val", 1],
]
EPIC_IDS = ["narration_id", "participant_id", "video_id"]
EPIC_TEST = [
    [*EPIC_IDS, "narration_timestamp", "start_timestamp", "stop_timestamp", "start_frame", "stop_frame"],
    ["P01_01_0", "P01", "P01_01", "00:00:01.089", "00:00:00.50", "00:00:01.50", 3, 9],
    ["P01_01_1", "P01", "P01_01", "", "00:01:02.25", "01:00:00.00", 20, 30],
]
EPIC_LABELS = [
    ["narration", "verb", "verb_class", "noun", "noun_class", "all_nouns", "all_noun_classes"],
    ["open door", "open", 1, "door", 3, "['door']", "[3]"],
    ["put down pan, lid", "put-down", 0, "pan", 5, "['pan', 'lid']", "[5, 6]"],
]
EPIC = [timing + labels for timing, labels in zip(EPIC_TEST, EPIC_LABELS, strict=True)]
EPIC_VERBS = "id,key,instances,category\n0,put,\"['put', 'put-down']\",leave\n1,open,['open'],access\n"
SOMETHING = [
    {"id": "101", "label": "lifting a cup", "template": "Lifting [something]", "placeholders": ["a cup"]},
    {"id": "7", "label": "pen falling", "template": "[Something] falling, then not", "placeholders": ["pen"]},
]
SOMETHING_NAMES = ["Lifting something", "Something falling, then not"]


def table(rows, delimiter=",", end="\n", case=str, title=""):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=end).writerows([map(case, rows[0]), *rows[1:]])
    return title + text.getvalue()


@pytest.fixture(
    params=[
        {},
        {"delimiter": ";", "end": "\r\n"},
        {"delimiter": "\t", "case": str.upper},
        {"delimiter": "|", "end": "\r"},
        {"case": lambda name: name.replace("_", " ").title(), "title": "\ufeffVideo labels\n,,\n"},
    ],
    ids=["plain", "semicolons", "capitals", "bars", "titled"],
)
def saved(request, tmp_path):
    return lambda rows: write(tmp_path / "list.csv", table(rows, **request.param))


def touch(folder, *names):
    return [write(folder / name, "") for name in names]


@pytest.mark.parametrize("folders", [("", ""), ("air_drumming/", "petting_animal_-not_cat-/"), ("val/",) * 2])
def test_kinetics_clips_are_found_already_trimmed(tmp_path, saved, folders):
    names = ["-aaaaaaaaa1_000003_000013.mp4", "bbbbbbbbbb2_000417_000427.mp4"]
    files = touch(tmp_path / "clips", *map(str.__add__, folders, names))
    listing = surveyed(saved(KINETICS), root=tmp_path / "clips")
    assert [(item.path, item.segment) for item in listing.items] == [(file, None) for file in files]
    assert names_of(listing) == ["air drumming", "petting animal (not cat)"]


def test_kinetics_videos_that_are_whole_are_cut_and_missing_ones_asked_about(tmp_path, caplog):
    touch(tmp_path, "bbbbbbbbbb2.mkv")
    path = write(tmp_path / "val.csv", table(KINETICS))
    assert "line 2: no such file" in objection(path) and "--skip-missing" in objection(path)
    assert [item.segment for item in surveyed(path, skip_missing=True).items] == [
        Segment(417, 427, "seconds")
    ]
    assert "left out 1 not there: -aaaaaaaaa1" in caplog.text
    assert surveyed(path, skip_missing=True, segments="ignore").items[0].segment is None


@pytest.mark.parametrize("nested", [False, True])
def test_json_keyed_by_id_as_kinetics_and_activitynet_have_it(tmp_path, nested):
    touch(tmp_path, "a.mp4", "b.mp4")
    database = {}
    for name, subset in (("a", "training"), ("b", "validation")):
        note = {"label": "run", "segment": [1.5, 4.0]}
        database[name] = {"duration": 10.0, "subset": subset, "annotations": [note] if nested else note}
    path = write(
        tmp_path / "a.json", json.dumps({"database": database, "version": 1} if nested else database)
    )
    listing = surveyed(path, split="val")
    assert (listing.ids, names_of(listing)) == (["b@1.5-4s"], ["run"])


def test_epic_videos_are_cut_by_time_and_labelled_as_asked(tmp_path, saved):
    touch(tmp_path, "P01/videos/P01_01.MP4")
    assert "--label-column verb_class" in objection(saved(EPIC)).lower().replace("'verb class'", "verb_class")
    listing = surveyed(saved(EPIC), label_column="verb_class", classes=write(tmp_path / "v.csv", EPIC_VERBS))
    assert (listing.ids, names_of(listing)) == (["P01_01_0", "P01_01_1"], ["open", "put"])
    assert [item.segment for item in listing.items] == [
        Segment(0.5, 1.5, "seconds"),
        Segment(62.25, 3600, "seconds"),
    ]
    assert surveyed(saved(EPIC_TEST)).labels is None


def test_epic_frames_are_cut_by_number(tmp_path):
    frames = touch(tmp_path / "P01/rgb_frames/P01_01", *(f"frame_{n:010}.jpg" for n in range(1, 31)))
    listing = surveyed(write(tmp_path / "test.csv", table(EPIC_TEST)))
    assert [item.frame_paths() for item in listing.items] == [frames[3:9], frames[20:30]]


def test_epic_source_and_unlabelled_target_take_the_same_flags(tmp_path):
    write_npy(tmp_path / "P01_01.npy", x := features(30, 2))
    twice = ["P01_01_2", *EPIC[1][1:10], 0, *EPIC[1][11:]]  # one segment with two actions
    paths = [write(tmp_path / "s.csv", table([*EPIC, twice])), write(tmp_path / "t.csv", table(EPIC_TEST))]
    source, target = read_domains(paths, ReadOptions(label_column="verb_class"))
    assert (source.labels.tolist(), target.labels) == ([1, 0, 0], None)
    np.testing.assert_array_equal(target.frames, np.concatenate([x[3:9], x[20:30]]))


def test_features_named_for_their_segments_are_not_cut_again(tmp_path):
    for name in ("P01_01_0", "P01_01_1"):
        write_npy(tmp_path / f"{name}.npy", features(25, 2))
    assert read(write(tmp_path / "t.csv", table(EPIC_TEST))).lengths.tolist() == [25, 25]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("train.json", json.dumps(SOMETHING)),
        ("train.JSON", "\ufeff" + json.dumps(SOMETHING, indent=1).replace("\n", "\r\n")),
        ("train.txt", json.dumps([{key.upper(): value for key, value in row.items()} for row in SOMETHING])),
        ("train.jsonl", "\n".join(map(json.dumps, SOMETHING))),
        ("train.csv", table([list(SOMETHING[0]), *(row.values() for row in SOMETHING)])),
        ("test-answers.csv", "101;Lifting something\n7;Something falling, then not\n"),
        ("map.json", json.dumps(dict(zip(["101", "7"], SOMETHING_NAMES, strict=True)))),
    ],
    ids=lambda value: value[:16],
)
def test_something_something_is_labelled_by_template(tmp_path, name, text):
    touch(tmp_path, "101.webm", "7.webm")
    classes = write(tmp_path / "labels.json", json.dumps({SOMETHING_NAMES[1]: "0", SOMETHING_NAMES[0]: "1"}))
    listing = surveyed(write(tmp_path / name, text), classes=classes)
    assert (listing.ids, names_of(listing), listing.labels.tolist()) == (
        ["101", "7"],
        SOMETHING_NAMES,
        [1, 0],
    )


@pytest.mark.parametrize("text", ['[{"id": "7"}]', '["7.webm"]', '[{"id": 7, "label": null}]'])
def test_json_without_labels(tmp_path, text):
    (video,) = touch(tmp_path, "7.webm")
    listing = surveyed(write(tmp_path / "test.json", text))
    assert (listing.items[0].path, listing.labels is None or listing.labels[0] == -1) == (video, True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('Training set\n[{"id": "7"}]', "line 1 is not valid JSON"),
        ('{"id": "7"}\n{"id": 8,}', "line 2 is not valid JSON"),
        ('{"7": "a", "7": "b"}', "the key 7 occurs twice"),
        ('[{"id": "7"}, {"id": "8"}]', "entry 2: no such file"),
        ('[{"id": "7", "label": "a"}, {"label": "b"}]', "entry 2: expected an id"),
        ('[{"vid": "7", "label": "a"}]', "add --id-column vid"),
        ('[{"id": "7", "label": ["a", "b"]}]', "has several labels"),
        ('{"train": [{"id": "7"}], "test": [{"id": "8"}]}', "holds the splits train, test"),
        ("[]", "has 0 fields"),
        ("3", "expected a JSON list or object"),
        ("[" * 100_000, "a.json"),
    ],
    ids=lambda value: value[:20],
)
def test_doubtful_json_is_refused(tmp_path, text, cause):
    touch(tmp_path, "7.webm")
    assert cause in objection(write(tmp_path / "a.json", text))


@pytest.fixture
def hmdb(tmp_path):
    """Fold 1 has each class's videos as train, test and unused; fold 2 the other way round."""
    for name in ("brush_hair", "wave"):
        videos = [f"My_film_({n})_{name}_u_nm_np1_ba_goo_{n}.avi" for n in range(3)]
        touch(tmp_path / "videos" / name, *videos)
        for fold, flags in ((1, "120"), (2, "021")):
            lines = [f"{video} {flag} \n" for video, flag in zip(videos, flags, strict=True)]
            write(tmp_path / f"splits/{name}_test_split{fold}.txt", "".join(lines))
    return tmp_path


@pytest.mark.parametrize("change", [("", ""), (" \n", "\r\n"), (".avi ", ".avi\t"), (".avi ", ".AVI,")])
@pytest.mark.parametrize("root", ["videos", "videos/wave"])
def test_hmdb_flags_are_splits_and_the_file_names_the_class(hmdb, root, change):
    path = hmdb / "splits/wave_test_split1.txt"
    write(path, path.read_text().replace(*change))
    options = {"root": hmdb / root, "classes": write(hmdb / "classes.txt", "clap\njump\nrun\nwave")}
    assert "holds the splits train, test, unused: choose with --split" in objection(path, **options)
    listing = surveyed(path, split="test", **options)
    assert ([item.path.stem[-1] for item in listing.items], names_of(listing)) == (["1"], ["wave"])


def test_hmdb_folder_of_split_files_has_each_fold(hmdb):
    assert "train1 (2), test1 (2), unused1 (2), unused2 (2)" in objection(
        hmdb / "splits", root=hmdb / "videos"
    )
    listing = surveyed(hmdb / "splits", root=hmdb / "videos", split="train2")
    assert ([item.path.stem[-1] for item in listing.items], names_of(listing)) == (
        ["2", "2"],
        ["brush_hair", "wave"],
    )
    assert f"give --root {hmdb / 'videos'}" in objection(hmdb / "splits", split="train2")


def test_hmdb_files_joined_into_one_list_never_give_three_classes(hmdb):
    lines = {
        name: (hmdb / f"splits/{name}_test_split1.txt").read_text().splitlines()
        for name in ("brush_hair", "wave")
    }
    joined = write(hmdb / "all.txt", "\n".join(f"{name}/{line}" for name in lines for line in lines[name]))
    assert names_of(surveyed(joined, root=hmdb / "videos", split="train")) == ["brush_hair", "wave"]
    assert surveyed(joined, root=hmdb / "videos", labels_from="list").labels.tolist() == [1, 2, 0] * 2
    flat = write(hmdb / "flat.txt", "\n".join(lines["wave"]))
    assert "look like HMDB51's split flags" in objection(flat, root=hmdb / "videos/wave")


def test_a_title_in_an_hmdb_file_is_named(hmdb):
    path = hmdb / "splits/wave_test_split1.txt"
    assert "line 1: expected a video and 0, 1 or 2" in objection(write(path, "Wave\n" + path.read_text()))


@pytest.mark.parametrize("gap", ["\t", " ", ",", ";"])
@pytest.mark.parametrize("header", ["", "VideoID ClassID Video\r\n"])
def test_arid_lists_are_index_label_path(tmp_path, gap, header):
    files = touch(tmp_path, "Drink/d1.avi", "Drink/d2.avi", "Wave/w1.avi")
    text = f"{header}0 0 Drink/d1.avi\r\n1 0 Drink/d2.avi\r\n2 10 Wave/w1.avi\r\n".replace(" ", gap)
    listing = surveyed(
        write(tmp_path / "l.txt", text), classes=write(tmp_path / "map.txt", "0\tDrink\n10\tWave")
    )
    assert ([item.path for item in listing.items], names_of(listing)) == (files, ["Drink", "Drink", "Wave"])


def test_a_first_column_that_repeats_is_not_taken_for_an_index(tmp_path):
    for name in "ab":
        write_npy(tmp_path / f"{name}.npy", features(1, 2))
    path = write(tmp_path / "l.txt", "5\t0\ta.npy\n5\t1\tb.npy\n")
    assert "add --id-column 3 and --label-column" in refusal(path)
    assert read(path, id_column="3", label_column="1").labels.tolist() == [5, 5]


@pytest.mark.parametrize(
    "lines", [["Run/a.avi 1", "Walk/b.avi 2"], ["a.avi 0", "b.avi 1"], ["a.avi 7", "b.avi 1"]]
)
def test_a_list_that_is_only_named_like_hmdbs_keeps_its_labels(tmp_path, lines):
    touch(tmp_path, *(line.split()[0] for line in lines))
    listing = surveyed(write(tmp_path / "ucf_test_split1.txt", "\n".join(lines)))
    assert listing.labels.tolist() == [int(line[-1]) for line in lines]
