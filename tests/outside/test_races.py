"""SentryWard's proof that the PTX of csrc/ has no race or deadlock, for one ragged launch of each kernel."""

import json
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
from sentryward import verify
from support import ROOT


class Boxes(NamedTuple):
    """A tensor map, as `describe_boxes` makes it."""

    name: str
    shape: tuple
    box: tuple


class Launch(NamedTuple):
    """A parameter is a count, an array's name, `Boxes`, or a structure's fields by offset."""

    file: str
    grid: tuple
    parameters: list
    block: tuple = (32, 8, 1)
    shared: int = 0


def hopper(name, grid, stages, stage_bytes, *parameters):
    return Launch(f"hopper/{name}.cu", grid, parameters, (384, 1, 1), stages * (stage_bytes + 16) + 1024)


PAIRS = {8: "source", 16: "target", 24: 4, 28: 70, 32: 160}
NORM = {8: "grad", 16: "z", 24: "affine", 32: 270, 36: 0, 40: 96}
EDGES = {0: "grad", 8: "edges", 16: 11, 20: 40}
# Each of Hopper's launches goes round its ring more than once.
LAUNCHES = {
    "fill_gaps": Launch("portable.cu", (8, 1, 1), [PAIRS, "gaps"]),
    "reduce_by_sign": Launch("portable.cu", (2, 2, 1), [PAIRS, "dx", {0: "ds", 8: "dt", 16: 1}]),
    "norm_sums": Launch("batch_norm.cu", (2, 1, 1), [NORM, "sums", "active"]),
    "norm_grad": Launch("batch_norm.cu", (2, 1, 1), [NORM, "terms", "grad"]),
    "row_sums": Launch("normalize.cu", (2, 1, 1), [EDGES, "p"]),
    "column_sums": Launch("normalize.cu", (2, 1, 1), [EDGES, "p", "q"]),
    "logit_grad": Launch(
        "normalize.cu", (11, 1, 1), [EDGES, "logits", "columns", "p", "q", "out"], (256, 1, 1)
    ),
    "hidden_sums": hopper(
        "hidden_sums", (1, 1, 1), 6, 32768,
        Boxes("dz", (96, 500, 1), (64, 1)), Boxes("z", (96, 500, 1), (64, 1)),
        "affine", "sums", 500, 96, 96,
    ),
    "hidden_grad": hopper(
        "hidden_grad", (1, 1, 1), 4, 49152,
        Boxes("dz", (96, 250, 1), (128, 1)), Boxes("weight", (96, 160, 1), (256, 1)),
        Boxes("z", (160, 250, 1), (128, 1)), "affine", "terms", "out", 250, 160, 96,
    ),
    "weight_grad": hopper(
        "weight_grad", (1, 1, 1), 8, 16384,
        Boxes("dz", (96, 70, 5), (64, 1)), "source", "target", "dw", 5, 70, 96, 96,
    ),
    "input_grad": hopper(
        "input_grad", (1, 1, 1), 4, 49152,
        Boxes("dz", (160, 37, 6), (64, 4)), Boxes("weight", (160, 96, 1), (128, 1)),
        "source", "target", "ds", "dt", 6, 37, 96, 160,
    ),
}  # fmt: skip


@cache
def ptx_of(file):
    """The file's PTX, less the two things that SentryWard has no semantics for."""
    with tempfile.NamedTemporaryFile("r", suffix=".ptx") as out:
        flags = ["-std=c++17", "-ptx", "-arch=sm_90a", "-o", out.name]
        subprocess.run(["nvcc", *flags, ROOT / "csrc" / file], check=True)
        ptx = Path(out.name).read_text()
    ptx = re.sub(r"(?s)mov\.u32 now, %clock_hi;.*?trap;", "bra AGAIN;", ptx)  # a wait's time limit
    ptx = re.sub(r"(?s)mbarrier\.try_wait[^;]*;\s*@p bra DONE;\s*mov[^;]*;\s*mov[^;]*;", "", ptx)
    ptx = re.sub(r"@p bra DONE;\s*bra AGAIN;", "@!p bra AGAIN;", ptx)
    ptx = re.sub(r"wgmma\.wait_group[^;]*;", "bar.warp.sync -1;", ptx)  # it is also a barrier for the warp
    return re.sub(r"wgmma\.[^;]*;", "", ptx)


def tensor_map(number, boxes):
    x, y, _ = boxes.shape
    return {
        "parameter": number,
        "object": boxes.name,
        "element_type": "bf16",
        "rank": 3,
        "base_byte_offset": 0,
        "global_shape": boxes.shape,
        "box_shape": [64, *boxes.box],
        "global_strides_bytes": [2 * x, 2 * x * y],
        "element_strides": [1, 1, 1],
        "swizzle": "128B",
        "interleave": "none",
        "oob_fill": "zero",
    }


def describe(entry, launch):
    declarations, arguments, maps = [], [], []
    for number, parameter in enumerate(launch.parameters):
        if isinstance(parameter, Boxes):
            declarations.append({"parameter": number, "type": "tensor_map", "object": parameter.name})
            maps.append(tensor_map(number, parameter))
            continue
        for offset, value in (parameter if isinstance(parameter, dict) else {0: parameter}).items():
            place = {"parameter": number, "offset": offset}
            if isinstance(value, str):
                declarations.append(place | {"type": "pointer", "space": "global", "object": value})
            else:
                arguments.append(place | {"type": "u32", "value": value})
    return {
        "schema": "spverify.kernel-input/v1",
        "entry": entry,
        "launch": {"grid_dim": launch.grid, "block_dim": launch.block, "dynamic_shared_bytes": launch.shared},
        "declarations": declarations,
        "arguments": arguments,
        "tma_descriptors": maps,
    }


def judge(folder, kernel, mutate=str):
    launch = LAUNCHES[kernel]
    ptx = mutate(ptx_of(launch.file))
    entries = [entry for entry in re.findall(r"\.entry (\w+)", ptx) if f"{kernel}_kernel" in entry]
    entry = max(entries, key=lambda name: ("bfloat16" in name, "Lb0" in name))  # a gradient for each channel
    (folder / "kernel.ptx").write_text(ptx)
    (folder / "input.json").write_text(json.dumps(describe(entry, launch)))
    return verify(
        folder / "kernel.ptx", input=folder / "input.json", timeout_seconds=200, memory_limit_mib=4000
    )


def test_every_kernel_has_a_launch():
    sources = "".join(path.read_text() for path in (ROOT / "csrc").rglob("*.cu"))
    assert set(re.findall(r"void\s+(\w+)_kernel\(", sources)) == set(LAUNCHES)


@pytest.mark.parametrize("kernel", LAUNCHES)
def test_no_race(tmp_path, kernel):
    found = judge(tmp_path, kernel)
    assert found["result"] == "race_free", found.get("diagnostics")


def test_control_a_removed_barrier_is_a_race(tmp_path):
    found = judge(tmp_path, "reduce_by_sign", lambda ptx: re.sub(r"bar\.sync\s+0;", "", ptx))
    assert found["result"] == "potential_race"


def test_control_a_stage_that_is_never_released_is_a_deadlock(tmp_path):
    found = judge(tmp_path, "weight_grad", lambda ptx: re.sub(r"mbarrier\.arrive\.shared[^;]*;", "", ptx))
    assert found["checks"]["synchronization"] == "failed"
