"""Time and peak memory of several contenders, taken in turns so that they meet the same conditions."""

import ctypes
import gc
import os
import re
import statistics
import sys
import time
import timeit
from pathlib import Path

import torch

from abg_fast.edges.backends import processor

GIB = 1 << 30
RACE_SECONDS = 30  # on a CPU, long calls get as many rounds as fit in this
# The GPU rows then run on the CPU at tiny sizes and against no bar, so that a slip shows without a GPU.
REHEARSAL = os.environ.get("ABG_REHEARSAL") == "1"


def place(device):
    return "cpu" if REHEARSAL else device


def size(count, rehearsed):
    return min(count, rehearsed) if REHEARSAL else count


def hardware(device):
    if device == "cuda":
        return torch.cuda.get_device_name()
    return f"{cpu_name()}, {instruction_set()}, {torch.get_num_threads()} threads"


def cpu_name():
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return name[1] if name else "CPU"


def instruction_set():
    return "no kernels" if processor.problem() else processor.instruction_set()


def on_hopper():
    return torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0)


def bars_are_set_for(device):
    """Hopper, CPUs whose matrix library has only AVX-512 with bfloat16 as our kernels do, and AMD's AVX2."""
    if device == "cuda":
        return on_hopper()
    if processor.has_bfloat16():
        return not processor.has_matrix_unit()
    return "AMD" in cpu_name() and instruction_set() == "avx2"


def seconds(work, device, repeats=1, slowdown=0.0):
    """Per call, with `repeats` calls queued back to back as a training loop would."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    wait()
    until = start + (time.perf_counter() - start) * (1 + slowdown)
    while time.perf_counter() < until:
        pass
    return (time.perf_counter() - start) / repeats


def best_seconds(work, repeat=5):
    return min(timeit.repeat(work, number=1, repeat=repeat))


def resident_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peak_bytes(work, device):
    """The most that one call adds to what is already in use. On a CPU this needs Linux."""
    gc.collect()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    if sys.platform != "linux":
        return None
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_bytes("VmRSS")
    work()
    return resident_bytes("VmHWM") - before


def take_turns(benchmark, contenders, device, rounds, repeats, slowdown):
    """Median seconds and peak bytes by name. pytest-benchmark records "ours", for saved runs."""
    times, peaks, one_round = {name: [] for name in contenders}, {}, 0.0
    for name, work in contenders.items():
        work()
        start = time.perf_counter()
        peaks[name] = peak_bytes(work, device)  # before a CUDA graph is captured, which hides its memory
        one_round += time.perf_counter() - start
        for _ in range(repeats - 1):
            work()

    def settle(name):
        if repeats > 1:  # the last contender left the caches and the heap its own way
            contenders[name]()

    def turn(name):
        times[name].append(seconds(contenders[name], device, repeats, slowdown * (name == "ours")))

    def peers_first():
        for name in contenders:
            if name != "ours":
                settle(name)
                turn(name)
        settle("ours")
        return ("ours",), {}

    if device == "cpu":
        rounds = min(rounds, max(1, round(RACE_SECONDS / one_round)))
    benchmark.pedantic(turn, setup=peers_first, rounds=rounds)
    return {name: statistics.median(found) for name, found in times.items()}, peaks
