"""Versioned safetensors files: tensors and one JSON header, with nothing that can be executed."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
from torch import Tensor

from abg_fast.errors import InputError
from abg_fast.files import atomic_path

_DAMAGE = (safetensors.SafetensorError, json.JSONDecodeError)


def _header(file: Any) -> dict[str, Any]:
    return json.loads((file.metadata() or {}).get("abg_fast", "{}"))


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": value for name, value in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors that `prefixed` named, with their own names back."""
    start = f"{prefix}/"
    return {name.removeprefix(start): value for name, value in tensors.items() if name.startswith(start)}


class DamagedFile(InputError):
    """The file is cut short, or is not safetensors."""


class Format(NamedTuple):
    name: str
    version: int

    def write(self, path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
        # Copies, because safetensors refuses views that share memory, such as cuDNN's RNN weights.
        copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
        metadata = {"abg_fast": json.dumps({"format": self.name, "version": self.version, **header})}
        with atomic_path(path) as scratch:
            scratch.write_bytes(safetensors.torch.save(copies, metadata))

    def marks(self, path: Path) -> bool:
        """Whether `path` says that it is of this format."""
        try:
            with safetensors.safe_open(path, "pt") as file:
                return _header(file).get("format") == self.name
        except (OSError, *_DAMAGE):
            return False

    def read(self, path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
        try:
            with safetensors.safe_open(path, "pt") as file:
                header = _header(file)
                if header.get("format") != self.name:
                    raise InputError(f"{path} is not an abg_fast {self.name}")
                if header["version"] > self.version:
                    raise InputError(
                        f"{path} has {self.name} format {header['version']}, and this abg_fast reads "
                        f"up to {self.version}: upgrade abg_fast"
                    )
                return {name: file.get_tensor(name) for name in file.keys()}, header  # noqa: SIM118
        except _DAMAGE as error:
            raise DamagedFile(f"{path} is truncated, or not a {self.name}: {error}") from error
