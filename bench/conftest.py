"""The gate: a benchmark fails below its ratio to a peer in the same run, or above its memory ceiling."""

import pytest
import torch
from measure import GIB, REHEARSAL, bars_are_set_for, hardware, on_hopper, place, take_turns
from tables import table
from workloads import Layer, compile_peer, fastest_mode

ROWS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption(
        "--slowdown", type=float, default=0.0, help="slow our side by this share, to test the gate"
    )
    parser.addoption("--compile-mode", help="torch.compile's mode for GPU peers; by default, the fastest")


def pytest_configure():
    torch.set_num_threads(min(2, torch.get_num_threads()))  # the CPU's bars are set for two cores


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (torch.cuda.is_available() or REHEARSAL):
        pytest.skip("needs a GPU")


def pytest_terminal_summary(terminalreporter, config):
    if rows := config.stash.get(ROWS, []):
        terminalreporter.section("side by side")
        terminalreporter.write(table(rows))


@pytest.fixture(scope="session")
def gpu_mode(request):
    """The mode that makes the strongest peer on this GPU."""
    return request.config.getoption("--compile-mode") or fastest_mode(Layer.of("cuda", 128))


@pytest.fixture
def compiled():
    torch.compiler.reset()
    return compile_peer


@pytest.fixture
def race(benchmark, request):
    """Run the contenders, one of them "ours", and return their times and peaks.

    `at_least` maps peers to ratios. On hardware that they were not set for, we must only not lose.
    """
    torch.manual_seed(0)

    def run(work, device, contenders, at_least=None, at_most_gib=None, rounds=7, repeats=None, **facts):
        if REHEARSAL:
            device, at_least, at_most_gib, rounds, repeats = place(device), None, None, 1, 1
        repeats = repeats or (5 if device == "cuda" else 1)
        try:
            times, peaks = take_turns(
                benchmark, contenders, device, rounds, repeats, request.config.getoption("--slowdown")
            )
        except torch.OutOfMemoryError:
            if on_hopper():
                raise
            pytest.skip("this GPU is too small for the contenders")
        bars = {
            peer: bar if bars_are_set_for(device) else min(bar, 1.0) for peer, bar in (at_least or {}).items()
        }
        row = {
            "work": work,
            "hardware": hardware(device),
            "seconds": times,
            "bytes": peaks,
            "bars": bars,
            **facts,
        }
        benchmark.extra_info.update(row)
        request.config.stash.setdefault(ROWS, []).append(row)
        for peer, bar in bars.items():
            assert times[peer] / times["ours"] >= bar, f"under {bar}x as fast as {peer}"
        if at_most_gib and peaks["ours"] is not None:
            assert peaks["ours"] <= at_most_gib * GIB
        return times, peaks

    return run
