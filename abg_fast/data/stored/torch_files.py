"""Features in files of `torch.save`."""

import pickle
import warnings
from pathlib import Path
from typing import Any

import torch

from abg_fast.domains.problems import cause
from abg_fast.errors import InputError
from abg_fast.pickles import load_plain

MAPPED_BYTES = 1 << 20  # a larger file is mapped, so that a segment of it costs only its own length


def is_dense(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def load_tensors(path: Path) -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about pickle protocols, once for each file
            return load_plain(path, mmap=path.stat().st_size > MAPPED_BYTES)
    except pickle.UnpicklingError:
        raise InputError(f"{path.name} is damaged or holds more than a tensor, and is never run") from None
    except Exception as error:  # a cut file ends in any of a dozen types
        raise InputError(f"{path.name} cannot be loaded ({cause(error).splitlines()[0]})") from error
