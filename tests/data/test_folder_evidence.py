"""Labels that the class folders contradict are put right or refused."""

import pytest
from data.samples import features, names_of, read, refusal, write, write_npy

from abg_fast.data import ReadOptions, align, read_domains
from abg_fast.errors import InputError

CLASSES = ("run", "swim", "walk")


@pytest.fixture
def listed(tmp_path):
    """Writes a list of three videos a folder, given each folder's labels."""

    def make(name="list.txt", **folders):
        lines = []
        for folder, labels in folders.items():
            for video, label in enumerate(labels.split()):
                write_npy(tmp_path / folder / f"{video}.npy", features(1, 2))
                lines.append(f"{folder}/{video}.npy {label}\n")
        return write(tmp_path / name, "".join(lines))

    return make


@pytest.mark.parametrize("numbers", ["012", "123", "750"])
def test_a_numbered_target_takes_the_classes_of_its_folders(listed, numbers):
    target = read(listed(run=numbers[0], walk=numbers[1], Swim=numbers[2]))
    assert names_of(align(target, CLASSES, 2, None)) == ["run", "walk", "swim"]


def test_folders_that_are_not_classes_leave_the_numbers_alone(listed):
    target = read(listed(monday="0 1", tuesday="2 0"))
    assert names_of(align(target, CLASSES, 2, None)) == ["run", "swim", "walk", "run"]


@pytest.mark.parametrize("folders", [{"run": "0", "walk": "1", "fly": "2"}, {"run": "0 1", "walk": "0 1"}])
def test_numbers_that_cannot_be_put_right_are_refused(listed, folders):
    with pytest.raises(InputError, match=r"it has the label \d in the folder"):
        align(read(listed(**folders)), CLASSES, 2, None)


def test_two_lists_that_number_one_folder_differently_are_refused(listed):
    paths = [listed("s.txt", run="0", walk="1"), listed("t.txt", run="1", walk="0")]
    with pytest.raises(InputError, match=r"the folder run is class 0 in .*s.txt but 1 in .*t.txt"):
        read_domains(paths)
    assert names_of(read_domains(paths, ReadOptions(labels_from="folders"))[1]) == ["run", "walk"]


@pytest.mark.parametrize(
    ("folders", "classes", "cause"),
    [
        ({"run": "run run", "walk": "walk run"}, None, "line 4: walk/1.npy: labelled run but in walk"),
        ({"run": "0 0 0", "walk": "1 0 1"}, None, "line 5: walk/1.npy: labelled 0 but in walk, whose other"),
        (
            {"run": "0", "walk": "1", "swim": "2"},
            "run\nswim\nwalk",
            "line 2: walk/0.npy: labelled swim but in walk",
        ),
    ],
)
def test_a_contradiction_is_refused_until_the_user_says_which_is_right(
    listed, tmp_path, folders, classes, cause
):
    path, classes = listed(**folders), classes and write(tmp_path / "classes.txt", classes)
    message = refusal(path, classes=classes).replace(f"{tmp_path}/", "")
    assert cause in message and "--labels-from" in message
    by_folder, by_list = (read(path, classes=classes, labels_from=right) for right in ("folders", "list"))
    assert names_of(by_folder) == [name.split("/")[0] for name in by_folder.ids]
    assert by_list.labels.tolist() != by_folder.labels.tolist()
