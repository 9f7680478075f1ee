"""Starting a job under torchrun."""

import os
import subprocess
import sys

from support import ROOT


def torchrun(processes, *arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    paths = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"}
    command = [*launcher, f"--nproc-per-node={processes}", *arguments]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


def finish(process, seconds=300):
    try:
        return process.communicate(timeout=seconds)[1]
    finally:
        process.terminate()
