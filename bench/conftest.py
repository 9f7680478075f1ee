"""The gate: a benchmark fails below its ratio to a peer in the same run, or above its memory ceiling."""

import pytest
import torch
from measure import GIB, hardware, on_hopper, take_turns
from tables import table

ROWS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption(
        "--slowdown", type=float, default=0.0, help="slow our side by this share, to test the gate"
    )
    parser.addoption("--compile-mode", default="default", help="torch.compile's mode for the peers")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


def pytest_terminal_summary(terminalreporter, config):
    if rows := config.stash.get(ROWS, []):
        terminalreporter.section("side by side")
        terminalreporter.write(table(rows))


@pytest.fixture
def compiled(request):
    torch.compiler.reset()
    mode = request.config.getoption("--compile-mode")
    return lambda module, mode=mode: torch.compile(module, mode=mode, dynamic=False)


@pytest.fixture
def race(benchmark, request):
    """Run the contenders, one of them "ours", and return their times and peaks.

    `at_least` maps peers to ratios. Those for GPUs are set for Hopper; other GPUs must only not lose.
    """
    torch.manual_seed(0)

    def run(work, device, contenders, at_least=None, at_most_gib=None, rounds=7, repeats=5, **facts):
        try:
            times, peaks = take_turns(
                benchmark, contenders, device, rounds, repeats, request.config.getoption("--slowdown")
            )
        except torch.OutOfMemoryError:
            if on_hopper():
                raise
            pytest.skip("this GPU is too small for the contenders")
        bars = {
            peer: bar if device == "cpu" or on_hopper() else min(bar, 1.0)
            for peer, bar in (at_least or {}).items()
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
