"""Segments, splits and other columns: each is used, or the message names it and the flag that settles it."""

import unicodedata

import numpy as np
import pytest
from data.listings import objection, surveyed
from data.samples import features, names_of, read, refusal, write, write_npy, write_t7
from hypothesis import given, settings
from hypothesis import strategies as st

from abg_fast.data import Part, ReadOptions, read_domains
from abg_fast.data.lists import trees
from abg_fast.errors import InputError

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=150)
X = features(2, 100, 3)


@pytest.fixture
def listed(tmp_path):
    """Writes a list beside a.npy and b.npy."""
    for name, video in zip("ab", X, strict=True):
        write_npy(tmp_path / f"{name}.npy", video)
    return lambda text, name="list.csv": write(tmp_path / name, text)


@pytest.mark.parametrize(
    ("header", "bounds", "options"),
    [
        ("start_frame;stop_frame", "10;30", {}),
        ("EndFrame;StartFrame", "30.0;10.0", {}),
        ("first frame;last frame", "10;30", {}),
        ("start_frame;num_frames", "10;20", {}),
        ("offset;total_frames", "10;20", {"segments": "frames"}),
        ("start;end", "10;30", {"segments": "frames"}),
        ("start;end", "1;3", {"segments": "seconds", "fps": 10}),
        ("onset;offset", "0:01;00:00:03.000", {"fps": 10}),
        ("Start (s);End (s)", "0,5;1,5", {"fps": 20}),
        ("start_time;duration", "2.5;5", {"fps": 4}),
        ("start_frame;end_frame;time_start;time_end", "10;30;7;9", {}),
        ("start_frame;end_frame;time_start;time_end", "70;90;1;3", {"fps": 10}),
    ],
)
def test_a_segment_is_its_own_frames(listed, header, bounds, options):
    domain = read(listed(f"video_id;{header};label\nb;{bounds};run\n"), **options)
    np.testing.assert_array_equal(domain.frames, X[1, 10:30])


def test_segments_of_one_video_have_their_own_ids_and_labels(listed):
    domain = read(listed("id start_frame end_frame label\na 0 5 open box\na 50 101 shut\n"))
    assert (list(domain.ids), names_of(domain)) == (["a@0-5", "a@50-101"], ["open box", "shut"])
    assert domain.lengths.tolist() == [5, 50]


def test_segments_of_a_folder_list_it_once(tmp_path, monkeypatch):
    write_t7(tmp_path / "v", X[0, :12])
    listings, frames_in = [], trees.frames_in
    monkeypatch.setattr(trees, "frames_in", lambda path: listings.append(path) or frames_in(path))
    domain = read(write(tmp_path / "l.csv", "path,start_frame,stop_frame\nv,9,12\nv,1,3\n"))
    np.testing.assert_array_equal(domain.frames, X[0, [9, 10, 11, 1, 2]])
    assert len(listings) == 1


@pytest.mark.parametrize(
    ("text", "cause", "settled"),
    [
        ("path,start,end\na,1,3", "is start in frames or in seconds? Add --segments", {"segments": "frames"}),
        ("path,time_start,time_end\na,1,3", "add --fps", {"fps": 10}),
        ("path,start_frame,stop_frame\na,90,130", "add --segments ignore", {"segments": "ignore"}),
        ("path,start_frame\na,1", "start_frame has no stop", {"ignore_columns": "start_frame"}),
        (
            "path,start_ms,end_ms\na,1,3",
            "--ignore-columns start_ms,end_ms",
            {"ignore_columns": "start_ms,end_ms"},
        ),
        ("path,split\na,train\nb,test", "choose with --split", {"split": "train"}),
        ("path,label,usage\na,0,Training\nb,1,Testing", "the splits train, test", {"split": "test"}),
        ("path,label,fold\na,0,1\nb,1,2", "the splits 1, 2", {"ignore_columns": "fold"}),
        ("path,label,split\na,0,train\nb,1,", "the splits train, none", {"split": "train,none"}),
        ("a.npy 0 train\nb.npy 1 test", "the splits train, test", {"split": "train"}),
        ("a.npy,train\nb.npy,val", "the splits train, val", {"split": "validation"}),
        (
            "path,split1,split2\na,train,test\nb,train,val",
            "which of split1, split2 is the split? Name it with --split-column",
            {"split_column": "split1", "label_column": "none"},
        ),
        ("path,label,class\na,x,0\nb,y,0", "which of label, class is the label?", {"label_column": "class"}),
        ("path,gesture\na,wave", "is one of gesture the label?", {"label_column": "gesture"}),
        ("path,comment\na,fine", "--ignore-columns comment", {"ignore_columns": "comment"}),
        ("path,comment\na,fine", "--label-column", {"label_column": "none"}),
        ("vid,label\na,0", "heading for the videos with --id-column", {"id_column": "vid"}),
        (
            "video_id,clip_id\na,b\nb,a",
            "lead to different files: choose with --id-column",
            {"id_column": "clip_id"},
        ),
        ("x,a,y,0\nz,b,w,1", "add --id-column 2 and --label-column", {"id_column": "2", "label_column": "4"}),
        ("path\na\nabsent", "add --skip-missing", {"skip_missing": True}),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_doubt_is_named_and_its_flag_settles_it(listed, text, cause, settled):
    assert cause in refusal(listed(text))
    assert len(read(listed(text), **settled)) > 0


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("path,start_frame,stop_frame\na,5,5", {}, "line 2: a.npy: frames 5 to 5 hold nothing"),
        ("path,start_frame,stop_frame\na,5,", {}, "'' is not a frame number"),
        ("path,start_frame,stop_frame\na,-5,9", {}, "'-5' is not a frame number"),
        ("path,start_frame,stop_frame\na,100,101", {}, "frames 100 to 101 listed, 100 found"),
        ("path;start_time;end_time\na;1,234;9", {"fps": 1}, "'1,234' is not a time"),
        ("path,start_frame,stop_frame,label\na,1,5,x\na,1,5,y", {}, "labelled y here but x on line 2"),
        ("path,split\na,train", {"split": "test"}, "has no split test: give --split one of train"),
        ("path,split\na,train\nb,val", {"split": "train,vall"}, "no input has a split called vall"),
        ("path\na", {"split": "test"}, "no input has a split called test"),
        ("path,label,verb\na,x,y", {"label_column": "verbs"}, "no column is called verbs"),
        ("a 100 0", {"label_column": "2"}, "add --id-column 1 to --label-column 2"),
        ('path,label\na,"run\nb,walk', {}, "line 2 opens a quote that is never closed"),
        ("path,time_start,time_end\nabsent,soon,9\na,1,2", {"fps": 1}, "line 2: 'soon' is not a time"),
        ("path\nabsent", {"skip_missing": True}, "its paths do not exist"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_faults_are_named(listed, tmp_path, text, options, cause):
    assert cause in refusal(listed(text), **options).replace(f"{tmp_path}/", "")


def test_a_name_and_its_number_are_one_label_and_other_columns_play_no_part(listed):
    text = 'Unnamed: 0,id,path,class_id,label,width,notes\n0,b,a,1,run,320,"x\ny"\n1,a,b,0,walk,320,y\n'
    domain = read(listed(text))
    assert (list(domain.ids), names_of(domain)) == (["a", "b"], ["run", "walk"])


def test_a_test_input_never_takes_the_training_split(listed):
    path, options = listed("path,label,split\na,0,train\nb,1,test\n"), ReadOptions(split="train")
    source, test = read_domains([path, Part(path, "test")], options)
    assert (list(source.ids), list(test.ids), test.origin) == (["a"], ["b"], f"{path} (test)")
    with pytest.raises(InputError, match="choose with --test-split"):
        read_domains([path, Part(path, None)], options)


@pytest.mark.parametrize(("written", "stored"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_accents_are_found_however_they_are_encoded(tmp_path, written, stored):
    write_npy(tmp_path / unicodedata.normalize(stored, "café/é1.npy"), X[0])
    name = unicodedata.normalize(written, "café/é1.npy")
    assert list(read(write(tmp_path / "l.txt", f"{name} 0")).ids) == [name]


def test_a_list_of_videos_finds_their_features_but_never_picks_among_two(listed, tmp_path):
    np.testing.assert_array_equal(read(listed("B.avi 0")).frames, X[1])
    write(tmp_path / "b.mp4", "")
    assert "may as well be" in objection(listed("b 0"))


def test_a_listed_video_may_have_any_suffix(tmp_path):
    video = write(tmp_path / "a.camera", "")
    assert surveyed(write(tmp_path / "l.txt", "a.camera 0")).items[0].path == video


def test_advice_on_the_root_is_right(listed, tmp_path):
    path = listed("a 0\nb 1", "lists/l.txt")
    assert f"give --root {tmp_path}" in refusal(path)
    assert f"Check that --root {tmp_path} holds them" in refusal(listed("absent 0"), root=tmp_path)


HEADINGS = ["path", "id", "label", "split", "start_frame", "end", "start_time", "duration", "frames"]
WORDS = [*HEADINGS, "template", "a", "b", "0", "1", "7", "0:01", "train", "test"]


@SEEDED
@given(
    st.lists(st.sampled_from([*WORDS, *',,,, \n\n\n;"[{']), max_size=20),
    st.fixed_dictionaries(
        {}, optional=dict.fromkeys(["id_column", "label_column", "split"], st.sampled_from(WORDS))
    ),
)
def test_any_table_and_flags_give_videos_or_a_message(tmp_path_factory, pieces, options):
    top = tmp_path_factory.getbasetemp() / "any table"
    write_npy(top / "a.npy", X[0])
    try:
        domain = read(write(top / "l.csv", "".join(pieces)), **options)
    except InputError as error:
        assert "l.csv" in str(error) or "--split" in str(error)
    else:
        assert np.isin(domain.frames, X[0]).all()
