"""A backbone's files: in a folder, in Hugging Face's cache, or on its hub."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import torch

from abg_fast.domains.problems import cause
from abg_fast.errors import InputError, import_extra
from abg_fast.sizes import format_bytes

log = logging.getLogger("abg_fast")

_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")  # in order of preference
# Where transformers looks for a processor's settings, in its order: a file, and the key within it.
_PROCESSORS = (
    ("processor_config.json", "image_processor"),
    ("preprocessor_config.json", None),
    ("processor_config.json", "video_processor"),
    ("video_preprocessor_config.json", None),
    ("config.json", "pretrained_cfg"),
)


def weight_files(folder: Path) -> list[Path]:
    if not (folder / "config.json").is_file():
        return []
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in _WEIGHTS)), [])


def processor_settings(folder: Path) -> dict[str, Any] | None:
    return next(filter(None, (settings_in(folder / name, key) for name, key in _PROCESSORS)), None)


def settings_in(path: Path, key: str | None = None) -> dict[str, Any]:
    """A JSON file's object, or the one under `key`. Empty if there is none."""
    try:
        settings = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error})") from error
    if key and isinstance(settings, dict):
        settings = settings.get(key)
    return settings if isinstance(settings, dict) else {}


def download(name: str, with_processor: bool) -> Path:
    """A copy from an earlier run is used as it is: no network, and no new weights behind an old name."""
    hub = import_extra("huggingface_hub", "video")
    for weights in _WEIGHTS:
        with suppress(OSError, ValueError):
            folder = Path(
                hub.snapshot_download(name, allow_patterns=["*.json", weights], local_files_only=True)
            )
            if weight_files(folder) and (not with_processor or processor_settings(folder)):
                return folder
    try:
        files = hub.model_info(name, files_metadata=True).siblings
        kinds = [weights for weights in _WEIGHTS if any(fnmatch(file.rfilename, weights) for file in files)]
        if not kinds:
            raise InputError("it has no model.safetensors or pytorch_model.bin")
        patterns = ["*.json", kinds[0]]
        size = sum(file.size or 0 for file in files if any(fnmatch(file.rfilename, p) for p in patterns))
        amount = f" (at most {format_bytes(size)})" if size else ""
        log.warning("Downloading %s%s from Hugging Face into %s", name, amount, hub.constants.HF_HUB_CACHE)
        return Path(hub.snapshot_download(name, allow_patterns=patterns))
    except Exception as error:  # its HTTP library has types of its own
        raise InputError(
            f"the backbone {name} is not a folder and could not be fetched from Hugging Face. Give a model's "
            f"name or folder with --backbone.\n{_explanation(error)}"
        ) from error


def _explanation(error: Exception) -> str:
    """The hub's own words, without the status line that opens them."""
    status, _, words = cause(error).strip().partition("\n\n")
    return words if words and "Client Error" in status else cause(error).strip()


@contextmanager
def loading(what: str) -> Iterator[Any]:
    """Yield transformers, silenced: it would report that a classifier's head is unused, as is meant."""
    transformers = import_extra("transformers", "video")
    logs = transformers.utils.logging
    verbosity, bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        # Loading draws random numbers, and a seeded run must not depend on what was cached.
        with torch.random.fork_rng(devices=[]):
            yield transformers
    except InputError:
        raise
    except Exception as error:  # each architecture and weight format has types of its own
        raise InputError(f"{what} cannot be loaded: {cause(error).strip()}") from error
    finally:
        logs.set_verbosity(verbosity)
        if bars:
            logs.enable_progress_bar()
