"""Every kernel compiles for every supported GPU, within its limits. None of this needs one."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from support import ROOT

SHARED_LIMITS = {80: 166_912, 89: 101_376, 90: 232_448, 100: 232_448, 120: 101_376}
SPILL_LIMIT = 16  # bytes. nvcc 12.0 spills one register in input_grad; an array in local memory is far larger


@pytest.mark.parametrize("capability", SHARED_LIMITS)
def test_triton_kernels(capability):
    pytest.importorskip("triton")
    command = [sys.executable, ROOT / "tests/backends/compile_triton.py", str(capability)]
    output = subprocess.run(
        command, env=os.environ | {"TRITON_INTERPRET": "0"}, stdout=subprocess.PIPE, check=True
    ).stdout
    kernels = [json.loads(line) for line in output.splitlines()]
    assert {kernel["name"] for kernel in kernels} == {"_project", "_hidden", "_score", "_normalize"}
    assert {kernel["name"] for kernel in kernels if kernel["matrix"]} == {"_project", "_hidden"}
    assert all(kernel["pipelined"] for kernel in kernels if kernel["matrix"])
    assert max(kernel["shared"] for kernel in kernels) <= SHARED_LIMITS[capability]
    assert not [kernel for kernel in kernels if kernel["again"]], "a new batch size compiled a kernel again"
    assert not [kernel for kernel in kernels if kernel.get("races")], "ptxas miscompiled wgmma; see sass.py"


@pytest.mark.parametrize("capability", SHARED_LIMITS)
def test_cuda_kernels(capability, tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    if (
        f"sm_{capability}"
        not in subprocess.run(["nvcc", "--list-gpu-code"], capture_output=True, text=True).stdout
    ):
        pytest.skip("this nvcc is too old for that GPU")
    hopper = capability == 90
    sources = sorted((ROOT / "csrc").glob("**/*.cu" if hopper else "*.cu"))
    (tmp_path / "all.cu").write_text("".join(f'#include "{source}"\n' for source in sources))
    target = f"{capability}{'a' * hopper}"
    flags = ["-std=c++17", "-O3", f"-gencode=arch=compute_{target},code=sm_{target}", "-Xptxas=-v", "-cubin"]
    log = subprocess.run(
        ["nvcc", *flags, "all.cu"], cwd=tmp_path, capture_output=True, text=True, check=True
    ).stderr
    frames = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores", log)
    assert len(frames) == 21 + 8 * hopper
    assert max(int(size) for frame in frames for size in frame) <= SPILL_LIMIT
    assert max(map(int, re.findall(r"(\d+) bytes smem", log))) <= 48 * 1024
    assert "warning" not in log.lower() and "serialized" not in log  # ptxas says so when it gives up on wgmma
    if hopper:
        pytest.importorskip("triton")
        from backends import sass

        listings = sass.disassemble((tmp_path / "all.cubin").read_bytes(), shutil.which("cuobjdump"))
        assert not [line for listing in listings for line in sass.early_writes(listing)]
        assert sum("BPT.TRAP" in listing for listing in listings) == 8  # no barrier wait is endless
        # Without their waits, the two kernels that multiply from registers race, in both half types.
        hasty = [listing.replace("WARPGROUP.DEPBAR", "NOP") for listing in listings]
        assert sum(bool(sass.early_writes(listing)) for listing in hasty) == 4
