import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from data.samples import features, names_of

from abg_fast.data import Backbone, Domain, ReadOptions, align, class_names_of, describe
from abg_fast.errors import InputError


def labelled(labels, names=None):
    return Domain.from_arrays(features(len(labels), 2, 3), labels, names)


def test_importing_loads_no_video_library():
    code = "import sys, abg_fast.data; print({'av', 'PIL', 'transformers', 'tyro'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_every_array_shape_gives_frames_end_to_end():
    x = features(3, 4, 5)
    for given in (x, torch.tensor(x, requires_grad=True), list(x), np.asfortranarray(x)):
        domain = Domain.from_arrays(given)
        assert (len(domain), domain.width, domain.longest) == (3, 5, 4)
        np.testing.assert_array_equal(domain.video(1), x[1])
    assert Domain.from_arrays(x[:, 0]).offsets.tolist() == [0, 1, 2, 3]


def test_centres_span_the_video_and_repeat_when_it_is_short():
    domain = Domain.from_arrays([np.arange(n, dtype=np.float16)[:, None] for n in (20, 2, 5)])
    centres = domain.centres(torch.tensor([0, 1, 2]), 5)
    assert centres.dtype == torch.float32
    assert centres[..., 0].tolist() == [[2, 6, 10, 14, 18], [0, 0, 1, 1, 1], [0, 1, 2, 3, 4]]


def test_select_keeps_frames_ids_and_labels_together():
    videos = [features(n, 3, seed=n) for n in (1, 2, 3)]
    domain = Domain.from_arrays(videos, [0, 1, -1], ids=["a", "b", "c"])
    chosen = domain.select([2, 0])
    assert (chosen.ids, chosen.labels.tolist()) == (["c", "a"], [-1, 0])
    np.testing.assert_array_equal(chosen.frames, np.concatenate([videos[2], videos[0]]))
    assert domain.select(domain.labels >= 0).ids == ["a", "b"]
    assert len(domain.select([])) == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"features": np.zeros(3)}, "must be .videos, frames, width."),
        ({"features": np.zeros((0, 2, 3))}, "empty"),
        ({"features": [np.zeros((2, 3)), np.zeros((2, 4))]}, "differ in width: 3, 4"),
        ({"features": np.array([[0.0], [1e300]])}, "video 1 holds NaN, infinity or a value too large"),
        ({"labels": [0]}, "2 videos need 2 labels"),
        ({"labels": [0, 0.5]}, "video 1 has 0.5"),
        ({"labels": [0, -2]}, "video 1 has -2"),
        ({"labels": [1, 2], "class_names": ["a", "b"]}, "label 2 has no name"),
        ({"labels": ["a", "c"], "class_names": ["a", "b"]}, "not among the class names: c"),
        ({"ids": ["a", "a"]}, "these repeat: a"),
    ],
)
def test_bad_arrays_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Domain.from_arrays(**{"features": features(2, 2, 3), **arguments})


def test_labels_may_be_names():
    assert names_of(labelled(["walk", "", "run"])) == ["walk", None, "run"]
    assert labelled(["walk", "", "run"], ["walk", "run"]).labels.tolist() == [0, -1, 1]


def test_source_classes_may_include_one_without_videos():
    assert class_names_of(labelled([0, 2], ["a", "b", "c"])) == ("a", "b", "c")
    assert class_names_of(labelled([0, 2])) == ("0", "1", "2")


@pytest.mark.parametrize(
    ("labels", "cause"), [([-1, -1], "has no labels"), ([0, 1, -1], "have none: 2"), ([1, 1], "two classes")]
)
def test_unusable_sources_are_refused(labels, cause):
    with pytest.raises(InputError, match=cause):
        class_names_of(labelled(labels))


def test_classes_are_matched_by_name_whatever_their_order_case_or_accent_encoding():
    target = labelled([0, 1, -1], ["Walk", "cafe\u0301", "unused"])
    assert align(target, ["caf\u00e9", "run", "walk"], 3, None).labels.tolist() == [2, 0, -1]


def test_a_class_that_the_source_lacks_is_named_or_ignored():
    target = labelled([0, 1], ["swim", "walk"])
    with pytest.raises(InputError, match="the source lacks the class swim"):
        align(target, ["run", "walk"], 3, None)
    assert align(target, ["run", "walk"], 3, None, unknown="ignore").labels.tolist() == [-1, 1]


def test_numbers_are_matched_as_numbers_and_never_shifted():
    assert align(labelled([0, 2]), ["a", "b", "c"], 3, None).labels.tolist() == [0, 2]
    assert align(labelled([1, 2]), ["1", "2"], 3, None).labels.tolist() == [0, 1]
    with pytest.raises(InputError, match="from 0 or from 1"):
        align(labelled([1, 2]), ["a", "b", "c"], 3, None)
    with pytest.raises(InputError, match="lacks the class 3"):
        align(labelled([0, 3]), ["a", "b", "c"], 3, None)


def test_other_widths_and_backbones_are_refused():
    target = replace(labelled([0, 1]), backbone=Backbone("i3d"))
    with pytest.raises(
        InputError, match=r"width 3, but the source has 4\n.*from i3d, but the source from resnet"
    ):
        align(target, ["a", "b"], 4, Backbone("resnet"), unknown="ignore")
    assert align(target, ["a", "b"], 3, None).backbone == Backbone("i3d")


def test_a_backbone_is_known_by_its_weights_and_preprocessing():
    record = Backbone("a", "0123", 224, (0.5, 0.5, 0.5), (0.2, 0.2, 0.2), 16)
    assert Backbone.from_dict(json.loads(json.dumps(record.to_dict()))) == record
    assert record.matches(replace(record, name="moved", frames=8))
    assert not record.matches(replace(record, digest="4567"))
    assert not record.matches(replace(record, image_size=160))


def test_describe_counts_classes_and_lists_problems():
    domain = replace(labelled([0, 0, -1], ["run", "walk"]), skipped=("x.mp4: the file is empty",))
    assert " ".join(describe(domain).split()) == (
        "features videos 3 frames 6 (2 a video) width 3 (float32, 0.0 MiB) backbone not recorded "
        "classes 2 run 2 walk 0 (no label) 1 problems 1 x.mp4: the file is empty"
    )


def test_options_out_of_range_are_refused():
    with pytest.raises(InputError, match="--sampled-frames must be from 1"):
        ReadOptions(sampled_frames=0)
