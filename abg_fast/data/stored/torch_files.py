"""Files of `torch.save`, of which only tensors and plain containers are ever loaded."""

import pickle
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch

from abg_fast.domains.problems import cause
from abg_fast.errors import InputError

MAPPED_BYTES = 1 << 20  # a larger file is mapped, so that a segment of it costs only its own length


def is_dense(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def load_tensors(path: Path) -> Any:
    """From the old or the zip format."""
    try:
        mapped = path.stat().st_size > MAPPED_BYTES and zipfile.is_zipfile(path)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about pickle protocols, once for each file
            return torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
    except pickle.UnpicklingError:
        raise InputError(f"{path.name} is damaged or holds more than a tensor, and is never run") from None
    except Exception as error:  # a cut file ends in any of a dozen types
        raise InputError(f"{path.name} cannot be loaded ({cause(error).splitlines()[0]})") from error
