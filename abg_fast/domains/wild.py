"""Finding videos whose features lie so far from the rest that they would own every mean and variance."""

import numpy as np

from abg_fast.domains.domain import Domain
from abg_fast.domains.values import row_chunks

WILD_RATIO = 15  # the largest in 19 sets of real features was 5.8
CROWD_SHARE, CROWD_RATIO = 0.05, 300  # many far videos may be a class, beside a tight majority
SAMPLED_VIDEOS = 1024


def wild_videos(domain: Domain) -> np.ndarray:
    """The positions of the wild videos, in order. Reads every frame once, in bounded memory."""
    return too_remote(remoteness(domain))


def too_remote(ratios: np.ndarray) -> np.ndarray:
    far = ratios > WILD_RATIO
    crowded = far.sum() > max(2, CROWD_SHARE * len(ratios))
    return np.flatnonzero(ratios > CROWD_RATIO if crowded else far)


def remoteness(domain: Domain) -> np.ndarray:
    """(videos,): how far each video's farthest frame is from the median frame, where a usual one is at 1.

    Everything is a median, so that just under half of the videos may be wild.
    """
    domain.verify()
    drawn = np.random.default_rng(0).permutation(len(domain))[:SAMPLED_VIDEOS]
    sample = domain.centres(np.sort(drawn), 1).numpy()[:, 0]
    centre = np.median(sample, axis=0)
    spread = np.median(np.abs(sample - centre), axis=0)
    # A feature in large units must not hide the others, nor one that is mostly zero count for too much.
    scale = np.maximum(spread, _usual(spread))
    distances = np.empty(len(domain.frames))
    with np.errstate(over="ignore"):  # an infinite distance is wild too
        for rows in row_chunks(domain.frames):
            away = np.subtract(domain.frames[rows], centre, dtype=np.float32)
            away /= scale
            distances[rows] = np.sqrt(np.einsum("ij,ij->i", away, away))
    farthest = np.maximum.reduceat(distances, domain.offsets[:-1])
    return farthest / _usual(farthest)


def _usual(values: np.ndarray) -> float:
    """The median of those that are neither zero nor infinite."""
    ordinary = values[(values > 0) & np.isfinite(values)]
    return float(np.median(ordinary)) if len(ordinary) else 1.0
