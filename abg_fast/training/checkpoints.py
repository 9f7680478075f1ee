"""Checkpoints: weights, momenta and a step number. Batches and dropout follow from that number."""

import logging
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from abg_fast.errors import InputError, TrainingError
from abg_fast.tensor_files import DamagedFile, Format, prefixed, under

log = logging.getLogger("abg_fast")

FORMAT = Format("checkpoint", 2, "copy it again, or delete it")
_KEPT = 2


def saved(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("step-*.safetensors"))


def _path(folder: Path, step: int) -> Path:
    return folder / f"step-{step:010d}.safetensors"


def save(
    folder: Path,
    step: int,
    model: nn.Module,
    momenta: Mapping[str, Tensor],
    guidance: Mapping[str, Tensor] | None = None,
) -> None:
    """Older checkpoints are removed only once this one is whole."""
    tensors = prefixed("weights", model.state_dict()) | prefixed("momenta", momenta)
    tensors |= prefixed("guidance", guidance or {})
    path = _path(folder, step)
    try:
        FORMAT.write(path, tensors, {"step": step})
    except OSError as error:
        raise TrainingError(
            f"cannot write {path}: {error.strerror}. Earlier checkpoints are intact: "
            "make room, then run again with --resume"
        ) from error
    for old in [other for other in saved(folder) if other <= path][:-_KEPT]:
        old.unlink()


def restore(folder: Path, model: nn.Module) -> tuple[int, dict[str, Tensor], dict[str, Tensor]]:
    """Load the newest whole checkpoint into `model`. Returns its step, momenta and guidance, if any."""
    paths = saved(folder)
    for path in reversed(paths):
        try:
            step, tensors = _read(path, model)
        except DamagedFile as error:
            log.warning("Passing over a checkpoint: %s", error)
            continue
        model.load_state_dict(under("weights", tensors))
        log.info("Resuming after step %d.", step)
        return step, under("momenta", tensors), under("guidance", tensors)
    if paths:
        raise InputError(f"every checkpoint in {folder} is damaged; start again with --overwrite")
    return 0, {}, {}


def _read(path: Path, model: nn.Module) -> tuple[int, dict[str, Tensor]]:
    """Checked against the model too, since format 1 has no checksum."""
    tensors, header = FORMAT.read(path)
    step = header.get("step")
    if not isinstance(step, int) or path != _path(path.parent, step):
        raise FORMAT.damaged(path, f"it says that it is of step {step}")
    expected = prefixed("weights", model.state_dict()) | prefixed("momenta", dict(model.named_parameters()))
    found, wanted = ({(name, x.shape) for name, x in named.items()} for named in (tensors, expected))
    misfits = sorted(name for name, _ in found ^ wanted if not name.startswith("guidance/"))
    if misfits:
        raise FORMAT.damaged(path, f"{misfits[0]} is missing, or does not fit this run's model")
    return step, tensors
