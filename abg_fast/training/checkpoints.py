"""Checkpoints: weights, momenta and a step number. Batches and dropout follow from that number."""

import logging
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from abg_fast.errors import InputError, TrainingError
from abg_fast.tensor_files import DamagedFile, Format, prefixed, under

log = logging.getLogger("abg_fast")

FORMAT = Format("checkpoint", 1)
_KEPT = 2


def _oldest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.safetensors"))


def save(folder: Path, step: int, model: nn.Module, momenta: Mapping[str, Tensor]) -> None:
    """Older checkpoints are removed only once this one is whole."""
    tensors = prefixed("weights", model.state_dict()) | prefixed("momenta", momenta)
    path = folder / f"step-{step:010d}.safetensors"
    try:
        FORMAT.write(path, tensors, {"step": step})
    except OSError as error:
        raise TrainingError(
            f"cannot write {path}: {error.strerror}. Earlier checkpoints are intact: "
            "make room, then run again with --resume"
        ) from error
    for old in [other for other in _oldest_first(folder) if other <= path][:-_KEPT]:
        old.unlink()


def restore(folder: Path, model: nn.Module) -> tuple[int, dict[str, Tensor]]:
    """Load the newest whole checkpoint into `model`. Returns its step and momenta, or 0 and none."""
    paths = _oldest_first(folder)
    for path in reversed(paths):
        try:
            tensors, header = FORMAT.read(path)
        except DamagedFile as error:
            log.warning("Passing over a checkpoint: %s", error)
            continue
        model.load_state_dict(under("weights", tensors))
        log.info("Resuming after step %d.", header["step"])
        return header["step"], under("momenta", tensors)
    if paths:
        raise InputError(f"every checkpoint in {folder} is damaged; start again with --overwrite")
    return 0, {}
