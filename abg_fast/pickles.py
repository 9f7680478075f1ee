"""Files of `torch.save`, of which only tensors and plain values are ever built.

PyTorch 2.16's safe loader takes the zip format alone. The field's `.t7` features and the authors'
checkpoints are in the format before it, which is read here: five pickles, and then each storage's bytes.
"""

import io
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

_ZIP = b"PK\x03\x04"
_MAGIC, _VERSION = 0x1950A86A20F9469CFC6C, 1001
_STORAGES = {
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Float": torch.float32,
    "Double": torch.float64,
    "Bool": torch.bool,
    "Byte": torch.uint8,
    "Char": torch.int8,
    "Short": torch.int16,
    "Int": torch.int32,
    "Long": torch.int64,
}


def load_plain(path: Path, mmap: bool = False) -> Any:
    """Raises `pickle.UnpicklingError` for any other object. Only the zip format can be mapped."""
    with path.open("rb") as file:
        if not file.peek(len(_ZIP)).startswith(_ZIP):
            return _OldFormat(file, path.stat().st_size).read_all()
    return torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)


def _tensor(
    storage: Tensor, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any
) -> Tensor:
    return storage.as_strided(shape, strides, offset)  # which refuses a view past the storage's end


def _number(kind: str, data: bytes) -> float:
    """A NumPy scalar, as scores are often saved."""
    return np.frombuffer(data, {"f4": "<f4", "f8": "<f8", "i4": "<i4", "i8": "<i8"}[kind]).item()


# All that a file can name, and what stands for it. Nothing is imported.
_NAMES: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "torch.Size": tuple,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "_codecs.encode": lambda text, _: text.encode("latin-1"),
    "numpy.dtype": lambda kind, *_: kind,
    "numpy.core.multiarray.scalar": _number,
    "numpy._core.multiarray.scalar": _number,
    **{f"torch.{name}Storage": dtype for name, dtype in _STORAGES.items()},
}


class _OldFormat(pickle._Unpickler):
    """On Python's own unpickler, because the one in C cannot be kept from setting objects' attributes."""

    dispatch: ClassVar[Any] = pickle._Unpickler.dispatch | {pickle.BUILD[0]: lambda self: self.stack.pop()}

    def __init__(self, file: io.BufferedReader, size: int) -> None:
        super().__init__(file, encoding="utf-8")
        self.file, self.unclaimed = file, size
        self.storages: dict[str, Tensor] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (found := _NAMES.get(f"{module}.{name}")) is None:
            raise pickle.UnpicklingError(f"it names {module}.{name}")
        return found

    def persistent_load(self, description: Any) -> Tensor:
        """A storage, which is filled once the pickles have ended."""
        _, dtype, key, _, count, part = description
        if key not in self.storages:
            self.unclaimed -= count * dtype.itemsize
            if self.unclaimed < 0:
                raise EOFError("it is shorter than its tensors")
            self.storages[key] = torch.empty(count, dtype=dtype, device="cpu")
        if part is not None or self.storages[key].dtype != dtype:
            raise pickle.UnpicklingError("it has a view of a storage")
        return self.storages[key]

    def load(self) -> Any:
        self.memo: dict[int, Any] = {}  # each pickle numbers its own objects
        return super().load()

    def read_all(self) -> Any:
        if self.load() != _MAGIC or self.load() != _VERSION:
            raise pickle.UnpicklingError("it is not from torch.save")
        _machine, saved, keys = self.load(), self.load(), self.load()
        if sorted(keys) != sorted(self.storages):
            raise pickle.UnpicklingError("its storages are not its tensors'")
        for key in keys:
            storage = self.storages[key]
            count = int.from_bytes(self.file.read(8), "little")
            if (
                count != len(storage)
                or self.file.readinto(storage.view(torch.uint8).numpy().data) != storage.nbytes
            ):
                raise EOFError("it is shorter than its tensors")
        return saved
