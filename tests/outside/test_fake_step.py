"""A training step on fake CUDA tensors never involves the host, and mixes no types or devices."""

import json
from pathlib import Path

import pytest
import torch
from outside.doubles import build_library, run_script


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    library = tmp_path_factory.mktemp("preloaded") / "no_accelerator.so"
    home = Path(torch.__file__).parent
    links = [f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-lc10", "-lstdc++"]
    build_library("no_accelerator.cpp", library, "-std=c++20", f"-I{home}/include", *links)
    process = run_script("fake_step.py", LD_PRELOAD=str(library))
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def test_every_method_stays_on_the_device(found):
    assert found["cases"] and not {case: faults for case, faults in found["cases"].items() if faults}


@pytest.mark.parametrize(("fault", "sign"), [("a wait", "local_scalar"), ("a copy", "on the host")])
def test_control_a_planted_use_of_the_host_is_caught(found, fault, sign):
    assert sign in " ".join(found["planted"][fault])
