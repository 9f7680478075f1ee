from contextlib import closing
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from abg_fast.data import BatchStream, Domain

LENGTHS = (20, 3, 7, 1, 5, 11, 6)
# Each frame is (its video, its position).
DOMAIN = Domain.from_arrays(
    [np.array([(video, frame) for frame in range(n)], np.float16) for video, n in enumerate(LENGTHS)]
)


def draw(count, domain=DOMAIN, batch_size=3, seed=0, device="cpu", **options):
    with closing(BatchStream(domain, batch_size, 5, seed, device, **options)) as stream:
        return tuple(torch.stack(part) for part in zip(*islice(stream, count), strict=True))


def test_every_video_comes_once_in_each_shuffle():
    features, videos = draw(7)
    assert (features.shape, features.dtype, videos.dtype) == ((7, 3, 5, 2), torch.float32, torch.int64)
    assert (features[..., 0] == videos[..., None]).all()
    shuffles = videos.reshape(3, 7).tolist()
    assert all(sorted(shuffle) == list(range(7)) for shuffle in shuffles)
    assert shuffles[0] != shuffles[1]


def test_the_batch_shrinks_to_a_small_domain():
    assert draw(2, batch_size=128)[1].sort().values.tolist() == [list(range(7))] * 2


def test_frames_come_one_from_each_segment_and_all_get_their_turn():
    features, videos = draw(100, batch_size=7)
    for video, length in enumerate(LENGTHS):
        frames = features[videos == video][..., 1]
        assert frames.unique().tolist() == list(range(length))
        assert (frames.diff() >= (length >= 5)).all()
    assert (features[videos == 0][..., 1] // 4 == torch.arange(5)).all()


def test_a_batch_depends_only_on_the_seed_and_its_number():
    features, _ = draw(9, seed=(1, 0))
    assert torch.equal(draw(4, seed=(1, 0), start=5)[0], features[5:])
    assert torch.equal(draw(9, replace(DOMAIN, labels=np.arange(7)), seed=(1, 0))[0], features)
    assert not any(torch.equal(draw(9, seed=seed)[0], features) for seed in (1, (1, 1), -1))


def test_shares_make_up_the_whole_batch():
    shares = [draw(5, share=share)[0] for share in (slice(0, 2), slice(2, 3))]
    assert torch.equal(torch.cat(shares, dim=1), draw(5)[0])


def test_resident_and_gathered_batches_agree():
    assert torch.equal(draw(9, resident=True)[0], draw(9, resident=False)[0])


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("resident", [None, False])
def test_gpu_batches_equal_the_cpus_and_never_wait_for_the_device(resident):
    with closing(BatchStream(DOMAIN, 3, 5, 0, "cuda", resident=resident)) as stream:
        torch.cuda.set_sync_debug_mode("error")
        try:
            batches = [batch.features for batch in islice(stream, 50)]
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(torch.stack(batches).cpu(), draw(50)[0])


def test_batches_keep_to_the_videos_and_chances_given():
    among = np.array([1, 4, 6])
    assert draw(4, among=among)[1].sort().values.tolist() == [[1, 4, 6]] * 4
    options = {"among": among, "chances": np.array([0.8, 0.0, 0.2])}
    videos = draw(300, **options)[1]
    assert videos.unique().tolist() == [1, 6] and (videos == 1).float().mean() == pytest.approx(0.8, abs=0.04)
    assert torch.equal(draw(5, start=295, **options)[1], videos[295:])
