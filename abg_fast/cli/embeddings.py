"""The .npz file of `predict --embeddings`, written without holding its arrays."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from abg_fast.model.outputs import Embedded


def recording(
    batches: Iterable[Embedded], path: Path, ids: Sequence[str], class_names: Sequence[str]
) -> Iterator[Embedded]:
    """Pass the batches on. Once they end, `path` holds them all, with the ids and class names."""
    # A zip file takes one member at a time, so the arrays wait beside it.
    with tempfile.TemporaryFile(dir=path.parent) as one, tempfile.TemporaryFile(dir=path.parent) as other:
        spools = dict(zip(Embedded._fields, (one, other), strict=True))
        for batch in batches:
            for spool, tensor in zip(spools.values(), batch, strict=True):
                rows = np.ascontiguousarray(tensor.numpy())
                if not spool.tell():
                    header = npy.header_data_from_array_1_0(rows) | {"shape": (len(ids), rows.shape[1])}
                    npy.write_array_header_1_0(spool, header)
                spool.write(rows.data)
            yield batch
        with path.open("wb") as file:
            np.savez(file, ids=np.array(list(ids)), class_names=np.array(class_names))
        with zipfile.ZipFile(path, "a") as archive:
            for name, spool in spools.items():
                spool.seek(0)
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    shutil.copyfileobj(spool, member)
