"""Choosing one frame from each of K equal segments of a video."""

import numpy as np


def centre_frames(lengths: np.ndarray, k: int) -> np.ndarray:
    """(videos,) frame counts -> (videos, k) positions of the segments' centres."""
    return (2 * np.arange(k) + 1) * lengths[:, None] // (2 * k)


def random_frames(lengths: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """(videos,) frame counts -> (videos, k) positions, each uniform within its segment.

    A frame belongs to the segment that holds its midpoint. In a video of fewer than k frames some
    segments get none, and repeat the frame at their centre.
    """
    bounds = (2 * np.arange(k + 1) * lengths[:, None] + k) // (2 * k)
    sizes = np.diff(bounds)
    drawn = bounds[:, :-1] + rng.integers(np.maximum(sizes, 1))
    return np.where(sizes > 0, drawn, centre_frames(lengths, k))
