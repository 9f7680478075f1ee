"""`abg-fast demo`."""

import logging
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from abg_fast.data import Domain
from abg_fast.training.config import TrainConfig
from abg_fast.training.run_folder import RunFolder
from abg_fast.training.trainer import train

_CLASSES, _VIDEOS, _FRAMES, _PIXELS = 6, 360, 12, 8


def synthetic_domain(seed: int, shifted: bool) -> Domain:
    """Clips of drifting stripes, whose class is their angle. The pixels are the features.

    The shifted domain is filmed with less contrast, under uneven light, against a fixed background.
    """
    random = np.random.default_rng([seed, shifted])
    labels = random.permutation(_VIDEOS) % _CLASSES
    angle = np.pi * (labels + random.normal(0, 0.15, _VIDEOS))[:, None, None] / _CLASSES
    y, x = np.indices((_PIXELS, _PIXELS)).reshape(2, -1)
    phase = random.uniform(0, 2 * np.pi, (_VIDEOS, 1, 1)) + 0.5 * np.arange(_FRAMES)[:, None]
    clips = np.sin(1.3 * (x * np.cos(angle) + y * np.sin(angle)) + phase)
    clips += random.normal(0, 1.0, clips.shape)
    if shifted:
        clips = clips * (0.3 + 0.5 * x / _PIXELS) + random.normal(0, 1.0, _PIXELS**2)
    names = [f"{180 * label // _CLASSES} degrees" for label in range(_CLASSES)]
    origin = f"synthetic {'target' if shifted else 'source'}"
    return Domain.from_arrays(clips.astype(np.float32), labels, names, origin=origin)


@dataclass
class Demo:
    """Generate two domains of small synthetic clips, then train without and with adaptation."""

    out: Path | None = None
    """Keep the two runs in this folder."""
    steps: int = 240
    """Steps of each run."""
    seed: int = 0
    """Sets the clips and the runs."""

    def run(self) -> int:
        config = TrainConfig(width=64, batch_size=32, steps=self.steps, seed=self.seed)
        print(
            f"The data is synthetic: {_VIDEOS} clips a domain of drifting stripes, "
            f"{_PIXELS} x {_PIXELS} pixels, at {_CLASSES} angles.\n"
            "The target has other lighting and a background, and its labels stay hidden."
        )
        logging.getLogger("abg_fast").setLevel(logging.WARNING)  # the trainer's hints name flags of `train`
        source, target = (synthetic_domain(self.seed, shifted) for shifted in (False, True))
        with tempfile.TemporaryDirectory() as scratch:
            folders = {method: (self.out or Path(scratch)) / method for method in ("source-only", "abg")}
            for folder in folders.values():
                RunFolder(folder).check()
            for method, folder in folders.items():
                result = train(source, target, folder, config, method=method)
                print(f"{method} target accuracy: {result.accuracy:.1f}%")
        return 0
