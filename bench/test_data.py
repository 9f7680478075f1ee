"""Speed of the data layer. Run with `pytest bench/test_data.py -s` to see the figures."""

import time
import tracemalloc
from contextlib import closing

import numpy as np
import torch
from data.listings import surveyed
from data.samples import features, read, write, write_t7
from measure import best_seconds

from abg_fast.data import BatchStream, Domain, ReadOptions
from abg_fast.data.conversion import pack_input
from abg_fast.data.stored.pack_file import write_pack
from abg_fast.data.stored.torch_files import load_tensors
from abg_fast.data.unread import Unread

BATCH, FRAMES, WIDTH = 128, 5, 2048  # the paper's batch
KINETICS = 45_000
LINEAR = 10 * 1.5  # ten times the size, with room for noise


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def report(benchmark, **figures):
    benchmark.extra_info.update(figures)
    print("\n" + ", ".join(f"{name} {value:.4g}" for name, value in figures.items()))


def test_a_batch_from_a_pack_is_50_times_as_fast_as_from_t7_files(benchmark, tmp_path):
    for video, frames in enumerate(features(2 * BATCH, 2 * FRAMES, WIDTH)):
        write_t7(tmp_path / f"v{video}", frames)
    listing = write(
        tmp_path / "list.txt", "".join(f"v{video} {2 * FRAMES} 0\n" for video in range(2 * BATCH))
    )
    packed = pack_input(listing, tmp_path / "a.pack", ReadOptions())
    files = [tmp_path / f"v{video}/img_{2 * k + 1:05}.t7" for video in range(BATCH) for k in range(FRAMES)]
    loose = best_seconds(lambda: torch.stack([load_tensors(file) for file in files]))

    def hundred_batches():  # back to back, so that prefetching hides nothing
        with closing(BatchStream(packed, BATCH, FRAMES, 0, "cpu")) as stream:
            for _ in range(100):
                next(stream)

    benchmark.pedantic(hundred_batches, rounds=3)
    mapped = best_seconds(hundred_batches) / 100
    report(benchmark, t7_ms=1e3 * loose, pack_ms=1e3 * mapped, ratio=loose / mapped)
    assert loose / mapped >= 50


def measure_pack(path, videos):
    frames = np.broadcast_to(features(WIDTH, dtype=np.float16), (FRAMES * videos, WIDTH))
    ids = [f"class {video % 30}/clip_{video:06}.mp4" for video in range(videos)]
    domain = Domain(frames, FRAMES * np.arange(videos + 1), ids, np.arange(videos) % 30)
    unread = Unread(domain, ids, lambda start: map(domain.video, range(start, videos)))
    return {
        "write_MiB": peak_bytes(lambda: write_pack(path, unread)) / 2**20,
        "open_ms": 1e3 * best_seconds(lambda: read(path), repeat=20),
        "verify_ms": 1e3 * best_seconds(lambda: read(path).verify(), repeat=3),
        "open_MiB": peak_bytes(lambda: read(path)) / 2**20,
    }


def test_a_pack_of_kinetics_size_opens_in_milliseconds_and_scales_linearly(benchmark, tmp_path):
    path = tmp_path / "a.pack"
    tenth, whole = measure_pack(path, KINETICS // 10), measure_pack(path, KINETICS)
    assert len(benchmark(read, path)) == KINETICS
    path.unlink()
    report(benchmark, **{f"tenth_{name}": value for name, value in tenth.items()}, **whole)
    assert whole["open_ms"] < 50
    assert all(whole[name] <= LINEAR * tenth[name] for name in whole)


def seconds_to_check(folder, rows):
    """A Kinetics table over clips in 400 class folders. Empty files serve, since nothing is decoded."""
    lines = ["label,youtube_id,time_start,time_end,split"]
    for label in range(400):
        (folder / f"class_{label}").mkdir(parents=True)
    for row in range(rows):
        (folder / f"class_{row % 400}/{row:011}_000003_000013.mp4").touch()
        lines.append(f"class {row % 400},{row:011},3,13,train")
    path = write(folder / "train.csv", "\n".join(lines))
    start = time.process_time()
    assert len(surveyed(path).items) == rows
    return time.process_time() - start


def test_a_list_of_500_000_rows_is_checked_in_linear_time(benchmark, tmp_path):
    tenth = seconds_to_check(tmp_path / "tenth", 50_000)
    whole = benchmark.pedantic(seconds_to_check, (tmp_path / "whole", 500_000))
    report(benchmark, tenth_seconds=tenth, seconds=whole)
    assert whole <= LINEAR * tenth
