"""Whether a backend has passed its trial on this machine, remembered between processes."""

import ctypes
import hashlib
import json
import logging
import os
import platform
import re
import shutil
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import torch
from filelock import FileLock

from abg_fast.edges.backends.isolation import Outcome, run_trial
from abg_fast.files import write_text

log = logging.getLogger("abg_fast")

_FOLDER_VARIABLE = "ABG_FAST_VERDICTS"
_LONGEST_WAIT = 300  # seconds for another process's trial, before running one's own
_BUILD = ("edges/*.py", "edges/backends/*.py", "kernels/*.py", "precision.py", "_*.so", "_*.pyd")


def verdict(backend: str, device: torch.device, operand: torch.dtype) -> str:
    """Why `backend` is not to be trusted here, or "". Unless that is remembered, it is tried now."""
    path = _path(backend, device, operand)
    if (known := _recall(path)) is not None:
        return known
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # a folder that cannot be written or locked
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock"), _LONGEST_WAIT))
        if (known := _recall(path)) is not None:
            return known
        if device.type == "cuda":
            log.info("Checking the %s kernels on this GPU, which is needed only once.", backend)
        return try_afresh(backend, device, operand).problem


def try_afresh(backend: str, device: torch.device, operand: torch.dtype) -> Outcome:
    """Run the trial, and let its outcome replace what is remembered."""
    path, outcome = _path(backend, device, operand), run_trial(backend, device, operand)
    with suppress(OSError):
        if outcome.lasting:
            write_text(path, json.dumps({"problem": outcome.problem, **circumstances(device)}, indent=1))
        else:
            path.unlink(missing_ok=True)
    return outcome


def circumstances(device: torch.device) -> dict[str, str]:
    """All that a verdict depends on besides the backend and the type. A change in any repeats the trial."""
    settings = sorted(
        f"{name}={os.environ[name]}"
        for name in os.environ
        if name.startswith(("ABG_FAST_", "TRITON_INTERPRET")) and name != _FOLDER_VARIABLE
    )
    facts = _gpu(device) if device.type == "cuda" else _cpu()
    return facts | {
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "build": _build(),
        "settings": " ".join(settings),
    }


def _path(backend: str, device: torch.device, operand: torch.dtype) -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "abg-fast", "verdicts")
    folder = os.path.expanduser(os.environ.get(_FOLDER_VARIABLE) or default)  # noqa: PTH111, as Path's can raise
    key = _digest([str(operand), circumstances(device)])
    return Path(folder, f"{backend}-{key}.json")


def _recall(path: Path) -> str | None:
    with suppress(OSError, ValueError, KeyError, TypeError):  # a damaged file is as good as none
        return str(json.loads(path.read_bytes())["problem"])
    return None


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def _build() -> str:
    """The kernels and the code around them, by size and time, as Python tells its own files apart."""
    roots = map(Path, dict.fromkeys(sys.modules["abg_fast"].__path__))
    files = sorted(file for root in roots for pattern in _BUILD for file in root.glob(pattern))
    return _digest([(file.name, (status := file.stat()).st_size, status.st_mtime_ns) for file in files])


def _start_of(path: str) -> str:
    with suppress(OSError), Path(path).open(errors="replace") as file:
        return file.read(4096)
    return ""


def _cpu() -> dict[str, str]:
    first = _start_of("/proc/cpuinfo").partition("\n\n")[0]
    fields = dict(re.findall(r"(?m)^(.+?)\s*: (.*)$", first))
    flags = _digest(fields.get("flags") or fields.get("Features"))
    return {
        "device": fields.get("model name") or fields.get("CPU part") or platform.machine(),
        "instructions": f"{torch.backends.cpu.get_cpu_capability()}, flags {flags}",
    }


def _gpu(device: torch.device) -> dict[str, str]:
    card = torch.cuda.get_device_properties(device)
    facts = {
        "device": f"{card.name}, sm_{card.major}{card.minor}, {card.multi_processor_count} multiprocessors",
        "driver": _driver(),
    }
    with suppress(ImportError):
        import triton

        # Triton builds its launchers with a C compiler, in its cache, whenever it meets a new kernel.
        cache = Path(triton.knobs.cache.dir)
        nearest = next(folder for folder in (cache, *cache.absolute().parents) if os.access(folder, os.F_OK))
        compiler = shutil.which(os.environ.get("CC") or "gcc") or shutil.which("clang")
        facts["triton"] = triton.__version__
        facts["triton's cache"] = "writable" if os.access(nearest, os.W_OK) else "read-only"
        facts["C compiler"] = compiler or "none"
    return facts


def _driver() -> str:
    """Its own version where Linux shows that, and the version of CUDA that it serves."""
    cuda = ctypes.c_int()
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(cuda))
    own = re.search(r"\d{3,}\.[\d.]+", _start_of("/proc/driver/nvidia/version"))
    return f"{own[0] if own else 'unknown'}, CUDA {cuda.value // 1000}.{cuda.value % 1000 // 10}"
