"""Versioned safetensors files: tensors, one JSON header and a checksum, with nothing that can be executed."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from abg_fast.errors import InputError
from abg_fast.files import atomic_path

_LONGEST_HEADER = 100_000_000  # bytes, as in safetensors
_UNCHECKED_VERSION = 1  # of every format: it need not have a checksum
_DAMAGE = (safetensors.SafetensorError, ValueError, KeyError, TypeError, AttributeError)


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": value for name, value in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors that `prefixed` named, with their own names back."""
    start = f"{prefix}/"
    return {name.removeprefix(start): value for name, value in tensors.items() if name.startswith(start)}


class DamagedFile(InputError):
    """The file is cut short, has changed since it was written, or is something else."""


class Format(NamedTuple):
    name: str
    version: int
    remedy: str = "copy it again"  # what to do about a damaged file

    def write(self, path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
        # Copies, because safetensors refuses views that share memory, such as cuDNN's RNN weights.
        copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
        header = {"format": self.name, "version": self.version, **header}
        metadata = {"abg_fast": json.dumps(header | {"checksum": checksum_of(copies, header)})}
        with atomic_path(path) as scratch:
            scratch.write_bytes(safetensors.torch.save(copies, metadata))

    def marks(self, path: Path) -> bool:
        """Whether `path` says that it is of this format."""
        try:
            with path.open("rb") as file:
                return _header(file).get("format") == self.name
        except (OSError, *_DAMAGE):
            return False

    def read(self, path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The verified tensors and header. They are copies: what happens to the file later is harmless."""
        try:
            with path.open("rb") as file:
                header = _header(file)
                if header.get("format") != self.name:
                    raise DamagedFile(f"{path} is not an abg_fast {self.name}")
                file.seek(0)
                tensors = safetensors.torch.load(file.read())
            checksum, version = header.pop("checksum", None), header["version"]
            if (checksum or version != _UNCHECKED_VERSION) and checksum != checksum_of(tensors, header):
                raise self.damaged(path, "it has changed since it was written")
        except InputError:
            raise
        except _DAMAGE as error:
            raise DamagedFile(
                f"{path} is truncated, or not a {self.name} ({error}): {self.remedy}"
            ) from error
        if version > self.version:
            raise InputError(
                f"{path} has {self.name} format {version}, and this abg_fast reads "
                f"up to {self.version}: upgrade abg_fast"
            )
        return tensors, header

    def damaged(self, path: Path, cause: str) -> DamagedFile:
        return DamagedFile(f"{path} is damaged ({cause}): {self.remedy}")


def _header(file: BinaryIO) -> dict[str, Any]:
    """Ours, from within that of safetensors, whose own reader would map the file."""
    length = int.from_bytes(file.read(8), "little")
    if length > _LONGEST_HEADER:
        raise ValueError("it does not begin as one")
    metadata = json.loads(file.read(length)).get("__metadata__") or {}
    return json.loads(metadata.get("abg_fast", "{}"))


def checksum_of(tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> str:
    """SHA-256 of the header, and of each tensor's name, type, shape and bytes."""
    digest = hashlib.sha256(json.dumps(header).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, str(tensor.dtype), tensor.shape]).encode())
        if tensor.numel():
            digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
