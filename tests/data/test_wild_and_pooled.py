from dataclasses import replace

import numpy as np
import pytest
from data.samples import features, names_of

from abg_fast.data import Backbone, Domain, ReadOptions, examine, pool, wild_videos
from abg_fast.errors import InputError

ORDINARY = {
    "normal": features(200, 5, 16),
    "far from zero": 5000 + features(200, 5, 16),
    "sparse": np.maximum(features(200, 5, 16) - 1, 0),
    "heavy tails": np.exp(features(200, 5, 16)),
    "mixed units": features(200, 5, 16) * np.array([1e5, *[1] * 14, 0], np.float32),
    "mostly alike": features(200, 5, 16) * (np.arange(200) > 150)[:, None, None],
    "a far class": features(200, 5, 16) / 20 + 3 * (np.arange(200) > 150)[:, None, None],
    "five videos": features(5, 5, 16),
    "half precision": features(200, 5, 16, dtype=np.float16),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_only_a_wild_video_is_named(kind):
    x = ORDINARY[kind].copy()
    assert wild_videos(Domain.from_arrays(x)).tolist() == []
    x[1], x[3, 4, 2] = 9999, -9999
    assert wild_videos(Domain.from_arrays(x)).tolist() == [1, 3]


@pytest.mark.parametrize("value", [9999, 3e38])
def test_many_wild_videos_do_not_hide_each_other(value):
    x = features(100, 2, 8)
    x[:40] = value
    assert wild_videos(Domain.from_arrays(x)).tolist() == list(range(40))


@pytest.mark.parametrize("x", [np.zeros((4, 2, 3)), features(1, 5, 3), features(2, 1, 3)])
def test_too_little_to_judge_by_is_not_wild(x):
    assert not len(wild_videos(Domain.from_arrays(x)))


def test_info_names_a_wild_video(tmp_path):
    x = features(9, 2, 8)
    x[4] = 9999
    np.savez(tmp_path / "a.npz", features=x, ids=list("abcdefghi"))
    text, problems = examine(tmp_path / "a.npz", ReadOptions())
    assert problems == 1 and "problems  1\n  e: wild" in text


def test_sources_are_pooled_by_class_name():
    first = Domain.from_arrays(features(2, 3, 4, dtype=np.float16), ["run", "walk"])
    second = replace(
        Domain.from_arrays(features(3, 2, 4), [0, 1, 2], ["Walk", "swim", "run"]), backbone=Backbone("i3d")
    )
    pooled = pool([first, second])
    assert (names_of(pooled), pooled.backbone) == (["run", "walk", "walk", "swim", "run"], Backbone("i3d"))
    assert list(pooled.ids) == ["1:0", "1:1", "2:0", "2:1", "2:2"]
    np.testing.assert_array_equal(pooled.video(3), second.video(1))
    assert pool([first]) is first


def test_sources_without_names_are_pooled_by_number():
    pooled = pool([Domain.from_arrays(features(2, 4), labels) for labels in ([0, 1], [2, 0])])
    assert (pooled.labels.tolist(), pooled.class_names) == ([0, 1, 2, 0], None)


@pytest.mark.parametrize(
    ("width", "labels", "cause"),
    [
        (5, [0, 1], "has features of width 5"),
        (4, None, "has no labels"),
        (4, ["a", "b"], "name the numbers with --classes"),
        (4, [1, 2], "has labels 1 to 2"),
    ],
)
def test_sources_that_do_not_fit_together_are_refused(width, labels, cause):
    with pytest.raises(InputError, match=cause):
        pool([Domain.from_arrays(features(2, 4), [0, 1]), Domain.from_arrays(features(2, width), labels)])
