"""Triton's launches against the driver's limits, and how many launches a call makes."""

import json

from outside.doubles import run_script

MOST_OPERATIONS = {"bfloat16": 110, "float16": 150}


def launched(*arguments):
    process = run_script("launch_layer.py", *arguments)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def test_hopper_launches_within_the_limits_and_sparingly():
    for precision, found in launched("90", *MOST_OPERATIONS).items():
        assert found["triton"] and found["extension"] and found["maps"]
        assert found["pytorch"] <= MOST_OPERATIONS[precision], found["operations"]


def test_other_gpus_launch_within_the_limits():
    for found in launched("80", "bfloat16", "float32").values():
        assert found["triton"] and not found["maps"]


def test_control_a_grid_on_its_side_is_refused():
    process = run_script("launch_layer.py", "90", "--plant")
    assert process.returncode and "violated: config->gridDimY < 65536" in process.stderr
