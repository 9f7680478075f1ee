"""The runner of .ci/gpu. Its real stages are rehearsed by `.ci/gpu --rehearse`."""

import json
import os
import runpy
import sys
from types import SimpleNamespace

import pytest
from support import ROOT

script = SimpleNamespace(**runpy.run_path(str(ROOT / ".ci/gpu")))


def test_each_group_ends_within_nine_minutes(tmp_path):
    groups = script.groups(False, tmp_path)
    build = groups.pop("build")
    for stages in groups.values():
        assert sum(stage.seconds + script.GRACE for stage in build + stages) <= 9 * 60


@pytest.mark.skipif(sys.platform == "win32", reason="it signals process groups")
def test_a_crash_or_a_hang_is_recorded_and_stops_nothing(tmp_path):
    def stage(name, seconds, code):
        return script.Stage(name, seconds, [sys.executable, "-c", code])

    stages = [
        stage("hang", 1, "import time; time.sleep(600)"),
        stage("crash", 60, "import os; os.kill(os.getpid(), 9)"),
        stage("nothing", 60, "print('== 3 skipped in 0.1s ==')"),
        stage("sound", 60, f"assert 'crash' in open({str(tmp_path / 'summary.md')!r}).read()"),
    ]
    assert not script.run(stages, tmp_path, tmp_path, os.environ)
    results = json.loads((tmp_path / "results.json").read_text())["stages"]
    assert [found["result"] for found in results.values()] == ["timed out", "failed", "skipped", "passed"]
