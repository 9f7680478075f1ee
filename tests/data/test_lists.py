import csv
import io

import numpy as np
import pytest
from data.listings import objection, parse
from data.samples import features, names_of, read, refusal, write, write_npy, write_t7
from hypothesis import given, settings
from hypothesis import strategies as st

from abg_fast.data import progress
from abg_fast.data.lists import lines
from abg_fast.errors import InputError

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=60)
NAMES = st.from_regex(r"[-#!x\u00e9]([-#!\[\]&+().,;'x7 ]{0,8}[x7)])?", fullmatch=True)
VIDEOS = st.dictionaries(NAMES, st.integers(-1, 11), min_size=1, max_size=5)
ENDS = st.sampled_from(["\n", "\r\n", "\n\n", " \r\n"])
HEADS = st.sampled_from(["", "\ufeff", "\n"])


def listed(path):
    listing = parse(path)
    return [(item.id, int(label)) for item, label in zip(listing.items, listing.labels, strict=True)]


@pytest.fixture
def clips(tmp_path):
    for name in ("Run/a.avi", "Run/b.avi", "Walk/a.avi", "Walk/c.avi"):
        write(tmp_path / name, "")
    return tmp_path


@SEEDED
@given(VIDEOS, st.sampled_from([" ", "  ", "\t"]), ENDS, HEADS, st.booleans())
def test_any_name_survives_a_text_list(tmp_path_factory, videos, gap, end, head, folders):
    top = tmp_path_factory.mktemp("list")
    paths = {name if folders else f"{name}.mp4": label for name, label in videos.items()}
    for path in paths:
        write(top / path / "1.jpg" if folders else top / path, "")
    count = f"1{gap}" if folders else ""
    text = head + end.join(f"{path}{gap}{count}{label}" for path, label in paths.items())
    assert listed(write(top / "list.txt", text)) == list(paths.items())


@SEEDED
@given(VIDEOS, st.sampled_from(",;\t"), ENDS, HEADS, st.booleans(), st.booleans(), st.booleans())
def test_any_name_survives_a_table(tmp_path_factory, videos, delimiter, end, head, header, quoted, swapped):
    top = tmp_path_factory.mktemp("table")
    rows = [(write(top / f"{name}.mp4", "").name, label) for name, label in videos.items()]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n", quoting=int(quoted))
    writer.writerows(row[::-1] if swapped else row for row in [("Video Path", "Label")] * header + rows)
    assert listed(write(top / "list.csv", head + text.getvalue().replace("\n", end))) == rows


@SEEDED
@given(st.lists(st.sampled_from(["a.mp4", "path", "label", "1", "-1", *' ,;"\t\n\r/\\\0']), max_size=12))
def test_any_text_gives_videos_or_a_message(tmp_path_factory, pieces):
    top = tmp_path_factory.mktemp("noise")
    video, path = write(top / "a.mp4", ""), write(top / "list.txt", "".join(pieces))
    try:
        items = parse(path).items
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert {item.path for item in items} == {video}


@pytest.mark.parametrize("prefix", ["", "./", "dataset/ucf/", "/home/author/dataset/ucf/", "D:\\ucf\\"])
def test_ta3n_lists_are_found_under_a_root(tmp_path, prefix):
    x = features(2, 4, 3)
    write_t7(tmp_path / "data/RGB/v_1", x[0])
    write_t7(tmp_path / "data/RGB/w_1", x[1], zipped=True)
    path = write(tmp_path / "list.txt", f"{prefix}RGB/w_1/ 4 0\n{prefix}RGB/v_1 3 -1\n")
    assert "--root" in refusal(path)
    domain = read(path, root=tmp_path / "data")
    assert (list(domain.ids), domain.labels.tolist()) == ([f"{prefix}RGB/w_1/", f"{prefix}RGB/v_1"], [0, -1])
    np.testing.assert_array_equal(domain.frames, np.concatenate([x[1], x[0, :3]]))


def test_paths_may_be_absolute_or_start_from_the_current_folder(clips, monkeypatch):
    monkeypatch.chdir(clips)
    path = write(clips / "lists/a.txt", f"Run/a.avi 0\n{clips}/Walk/a.avi 1")
    assert [item.path.resolve() for item in parse(path).items] == [clips / "Run/a.avi", clips / "Walk/a.avi"]


def test_a_root_never_makes_two_videos_one(clips):
    path = write(clips / "list.txt", "x/a.avi 0\ny/a.avi 0\n")
    assert "it is also x/a.avi of line 1" in refusal(path, root=clips / "Run")


def test_a_list_of_paths_alone_is_unlabelled_and_keeps_its_order_and_repeats(clips):
    listing = parse(write(clips / "list.txt", "Walk/a.avi\nRun/a.avi\nWalk/a.avi\n"))
    assert [item.id for item in listing.items] == ["Walk/a.avi", "Run/a.avi", "Walk/a.avi (2)"]
    assert listing.labels is None


@pytest.mark.parametrize("classes", ["1 Jump\r\n2 Run\r\n3 Walk\r\n4 Yawn\r\n", "Jump\nRun\nWalk\nYawn"])
@pytest.mark.parametrize("text", ["Walk/a.npy 3\r\nRun/a.npy 2\r\n", "Walk/a.npy\r\nRun/a.npy\r\n"])
def test_ucf101_splits_get_the_right_names(tmp_path, classes, text):
    for name in ("Run", "Walk"):
        write_npy(tmp_path / name / "a.npy", features(1, 2))
    domain = read(write(tmp_path / "list.txt", text), classes=write(tmp_path / "classInd.txt", classes))
    assert names_of(domain) == ["Walk", "Run"]


def test_labels_from_1_with_ids_from_0_are_refused(clips):
    classes = write(clips / "classes.txt", "0 Run\n1 Walk\n2 Yawn\n")
    path = write(clips / "list.txt", "Run/a.avi 1\nWalk/a.avi 2\n")
    assert "by their folders the labels count from 1" in refusal(path, classes=classes)


@pytest.mark.parametrize(
    "text",
    [
        "Run/b.avi,Run\nWalk/c.avi,Walk\n",
        "Run/b.avi Run\nWalk/c.avi Walk\n",
        "video_id\tclass\nRun/b\tRun\nWalk/c\tWalk\n",
        "label,youtube_id,split\nRun,b,train\nWalk,c,train\n",
        "My clips;;\n;;\n;ID;Path;Label\n0;7;Run/b.avi;Run\n;;\n1;8;Walk/c.avi;Walk\n",
    ],
)
def test_tables_with_named_labels(clips, text):
    listing = parse(write(clips / "list.csv", text))
    assert [item.path for item in listing.items] == [clips / "Run/b.avi", clips / "Walk/c.avi"]
    assert names_of(listing) == ["Run", "Walk"]


def test_gaps_in_a_column_of_numbers_are_unlabelled(clips):
    path = write(clips / "list.csv", "path,label\nRun/a.avi,1.0\nRun/b.avi,\nWalk/a.avi,NA\nWalk/c.avi\n")
    assert parse(path).labels.tolist() == [1, -1, -1, -1]


@pytest.mark.parametrize("text", ["v,1,", "v\t2\t1\t", "v 2.000000e+00 1.000000e+00"])
def test_trailing_separators_and_exponents_change_nothing(tmp_path, text):
    write_t7(tmp_path / "v", features(2, 3))
    domain = read(write(tmp_path / "list.csv", text))
    assert (domain.longest, domain.labels.tolist()) == (2, [1])


def test_all_problems_come_at_once_with_file_line_and_cause(tmp_path):
    for name in ("good", "short"):
        write_t7(tmp_path / name, features(7, 3))
    write_t7(tmp_path / "nan", np.array([[0, 0, 0], [0, np.nan, 0]], np.float32))
    path = write(tmp_path / "list.txt", "good 7 0\n\nshort 9 1\nabsent 3 1\nnan 2 0\ngood 7\ngood 7 1\n")
    assert sorted(refusal(path).replace(f"{tmp_path}/", "").splitlines()) == [
        "list.txt line 3: short: 9 frames listed, 7 found",
        "list.txt line 4: no such file or folder: absent",
        "list.txt line 5: nan: img_00002.t7 holds NaN, infinity or a value too large for float32",
        "list.txt line 6: expected `path frames label` as on the other lines, found 'good 7'",
        "list.txt line 7: good: labelled 1 here but 0 on line 1",
        "list.txt: to go on without the 1 not there, add --skip-missing",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("frames 0 1 3\n", "line 1: four columns are ambiguous"),
        ("Run/a.avi 3 5\n", "takes one label and no frame count"),
        ("frames 1\n", "equals each folder's number of frames"),
        ("frames 0 1\n", "0 frames listed"),
        ("path,kind\nRun/a.avi,jog\n", "line 1: is one of kind the label? Name it with --label-column"),
        ("Run/a.avi,0\nRun/b.avi,1\nWalk/a.avi,l\n", "the label l is not a whole number"),
        ("Run/a.avi 12345678\n", "the label 12345678 is not a whole number from 0 to 99,999"),
        ("My clips\nRun/a.avi 0\nRun/b.avi 0\n", "line 1: expected `path label`"),
        ("Run/a.avi,Run\nRun/b.avi,run\n", "b.avi: is run the class Run?"),
        ("path,label\n", "lists no videos"),
        ("x" * 40_000, "line 1 is over 32,768 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_ambiguous_lists_are_refused(clips, text, cause):
    write(clips / "frames/1.jpg", "")
    assert cause in objection(write(clips / "list.txt", text))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_refused(tmp_path, encoding):
    (tmp_path / "list.txt").write_text("caf\u00e9.mp4 0\n", encoding=encoding)
    assert "as UTF-8" in refusal(tmp_path / "list.txt")


def test_an_oversized_list_is_refused(tmp_path):
    with (tmp_path / "list.txt").open("wb") as file:
        file.truncate(lines.MAX_TEXT_BYTES + 1)
    assert "too large" in refusal(tmp_path / "list.txt")


def test_a_slow_list_shows_its_progress(clips, monkeypatch, capsys):
    path = write(clips / "list.txt", "Run/a.avi 0\nWalk/a.avi 1\n")
    parse(path)
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "DELAY", 0)
    parse(path)
    assert f"Checking {path}: 100%" in capsys.readouterr().err
