"""Video domain adaptation by Adversarial Bipartite Graph learning."""

import pkgutil

# Run from a checkout, this finds the compiled extension in the installed copy.
__path__ = pkgutil.extend_path(__path__, __name__)

from .data import Domain, ReadOptions, read_domain
from .edges.network import EdgeNetwork
from .errors import InputError
from .graph import FrameBipartiteGraph, VideoBipartiteGraph
from .model.abg import ABG, load
from .model.config import LossWeights
from .report.page import write_report
from .training.config import TrainConfig
from .training.trainer import train

__all__ = [
    "ABG",
    "Domain",
    "EdgeNetwork",
    "FrameBipartiteGraph",
    "InputError",
    "LossWeights",
    "ReadOptions",
    "TrainConfig",
    "VideoBipartiteGraph",
    "load",
    "read_domain",
    "train",
    "write_report",
]
