"""Video domain adaptation by Adversarial Bipartite Graph learning."""

import pkgutil

# Run from a checkout, this finds the compiled extension in the installed copy.
__path__ = pkgutil.extend_path(__path__, __name__)

from abg_fast.data import Domain, ReadOptions, read_domain
from abg_fast.edges.network import EdgeNetwork
from abg_fast.errors import InputError
from abg_fast.graph import FrameBipartiteGraph, VideoBipartiteGraph
from abg_fast.model.abg import ABG, load
from abg_fast.model.settings import LossWeights
from abg_fast.report.page import write_report
from abg_fast.training.config import TrainConfig
from abg_fast.training.trainer import train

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
