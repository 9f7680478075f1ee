import pytest
from data.samples import features, names_of, read, refusal, write, write_npy
from hypothesis import given, settings
from hypothesis import strategies as st

from abg_fast.data.classes.class_file import read_class_file
from abg_fast.errors import InputError

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=100)
NAMES = st.lists(
    st.from_regex(r"[A-Zé][a-z#&(_]{0,4}( [xyz]{1,3})?", fullmatch=True), min_size=2, unique=True
)


def labelled_list(folder, labels):
    for video in range(len(labels)):
        write_npy(folder / f"v{video}.npy", features(1, 2))
    return write(
        folder / "list.txt", "".join(f"v{video}.npy {label}\n" for video, label in enumerate(labels))
    )


@SEEDED
@given(
    names=NAMES.filter(lambda names: names[0] not in ("Id", "Name", "Class", "Label", "Index", "Names")),
    start=st.sampled_from([None, 0, 1]),
    separator=st.sampled_from([" ", "  ", "\t", ",", ";", ", ", ": "]),
    end=st.sampled_from(["\n", "\r\n", "\r", " \t\r\n", "\n\n"]),
    head=st.sampled_from(["", "\ufeff", "\n", "id,name\n"]),
    random=st.randoms(use_true_random=False),
)
def test_any_spelling_gives_the_same_classes(tmp_path_factory, names, start, separator, end, head, random):
    lines = list(names)
    if start is not None:
        lines = [f"{number}{separator}{name}" for number, name in enumerate(names, start)]
        random.shuffle(lines)
    classes = read_class_file(write(tmp_path_factory.getbasetemp() / "classes.txt", head + end.join(lines)))
    assert classes.names == tuple(names)
    assert classes.ids == (None if start is None else tuple(range(start, start + len(names))))


@SEEDED
@given(st.binary(max_size=40) | st.text('01 a,;"\t\r\n', max_size=40).map(str.encode))
def test_any_bytes_give_classes_or_a_message(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "classes.txt"
    path.write_bytes(content)
    try:
        names = read_class_file(path).names
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert 0 < len(set(names)) == len(names)


def test_names_that_share_an_id_are_one_class(tmp_path):
    classes = write(tmp_path / "classes.txt", "1 Jog \t\r\n0 Sit\r\n1 Sprint\t\r\n")
    for name in ("Jog", "Sit", "Sprint"):
        write_npy(tmp_path / "videos" / name / "a.npy", features(1, 2))
    assert names_of(read(tmp_path / "videos", classes=classes)) == ["Jog+Sprint", "Sit", "Jog+Sprint"]


@pytest.mark.parametrize(
    ("text", "labels", "expected"),
    [
        ("0 a\n1 b\n2 c", [1, 2, -1], ["b", "c", None]),
        ("1 a\n2 b\n3 c", [1, 2, -1], ["a", "b", None]),
        ("7 a\n30 b", [30, 7], ["b", "a"]),
        ("a\nb\nc", [0, 1], ["a", "b"]),
        ("a\nb\nc", [2, 3], ["b", "c"]),
        ("a\nb\n3 point shot", [0, 2], ["a", "3 point shot"]),
        ("camera 1\ncamera 2", [0, 1], ["camera 1", "camera 2"]),
        ("1\n2\n3", [1, 2], ["1", "2"]),
        ("0 b\n1 a", ["a", "B"], ["a", "b"]),
    ],
)
def test_labels_get_the_right_names(tmp_path, text, labels, expected):
    classes = write(tmp_path / "classes.txt", text)
    assert names_of(read(labelled_list(tmp_path, labels), classes=classes)) == expected


@pytest.mark.parametrize(
    ("text", "labels", "cause"),
    [
        ("1 a\n2 b", [1, 0], "v1.npy: class 0 is not in"),
        ("0 a\n1 b", ["a", "c"], "v1.npy: class c is not in"),
        ("a\nb\nc", [1, 2], "from 0 or from 1"),
        ("My study\n0 a\n1 b", [0], "classes.txt line 1: expected `id name`"),
        ("0 a\n1 b\n2 a", [0], "classes.txt line 3: a is already a class, on line 1"),
        ("My study\n\na\nb", [0], "line 1: 'My study' looks like a title"),
        ("walk 1\nrun 0", [0], "put the id first"),
        ("\n", [0], "classes.txt is empty"),
    ],
)
def test_doubtful_classes_are_refused(tmp_path, text, labels, cause):
    assert cause in refusal(labelled_list(tmp_path, labels), classes=write(tmp_path / "classes.txt", text))


@pytest.mark.parametrize("title", ["HMDB51 classes", "Exported on 3 May"])
def test_an_unmarked_title_over_bare_names_is_refused(tmp_path, title):
    with pytest.raises(InputError, match=r"line 1.*looks like a title"):
        read_class_file(write(tmp_path / "a.txt", f"{title}\nwalk\nrun\n"))
    assert read_class_file(write(tmp_path / "b.txt", "ride bike\nwalk\nrun\n")).names[0] == "ride bike"


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ('[\n "run",\n "walk, fast"\n]', None),
        ('[["run"], ["walk,", "fast"]]', None),
        ('{\n"walk, fast": "1",\n"run": "0"\n}', (0, 1)),
        ('{"walk, fast": 7, "run": 3}', (3, 7)),
        ('{"id2label": {"10": "walk, fast", "9": "run"}}', (9, 10)),
        ('[{"name": "walk, fast", "id": 2}, {"name": "run", "id": 1}]', (1, 2)),
        ("id,name\n0,run\n1,walk, fast", (0, 1)),
        ("Verbs\n\nName;ID\nwalk, fast;2\nrun;1", (1, 2)),
        ("verb_id,class_key,verbs\n0,run,\"['run', 'jog']\"\n1,\"walk, fast\",['walk']", (0, 1)),
    ],
)
@pytest.mark.parametrize("name", ["classes.json", "classes.txt"])
def test_json_and_tables_give_the_same_classes(tmp_path, name, text, ids):
    path = write(tmp_path / name, text)
    if name.endswith(".json") and text[0] not in "[{":
        with pytest.raises(InputError, match="line 1 is not valid JSON"):
            read_class_file(path)
    else:
        assert (read_class_file(path).names, read_class_file(path).ids) == (("run", "walk, fast"), ids)
