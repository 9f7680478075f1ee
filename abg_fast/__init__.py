"""Video domain adaptation by Adversarial Bipartite Graph learning."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

__version__ = "0.3.1"

# Run from a checkout, this finds the compiled extensions in the installed copy.
__path__ = pkgutil.extend_path(__path__, __name__)

if TYPE_CHECKING:
    from abg_fast.data import Domain as Domain
    from abg_fast.data import ReadOptions as ReadOptions
    from abg_fast.data import read_domain as read_domain
    from abg_fast.edges.network import EdgeNetwork as EdgeNetwork
    from abg_fast.errors import InputError as InputError
    from abg_fast.estimator import ABGClassifier as ABGClassifier
    from abg_fast.graph import FrameBipartiteGraph as FrameBipartiteGraph
    from abg_fast.graph import VideoBipartiteGraph as VideoBipartiteGraph
    from abg_fast.model.abg import ABG as ABG
    from abg_fast.model.abg import load as load
    from abg_fast.model.methods import find_method as find_method
    from abg_fast.model.outputs import Embedded as Embedded
    from abg_fast.model.outputs import Encoded as Encoded
    from abg_fast.model.outputs import Output as Output
    from abg_fast.model.registry import Method as Method
    from abg_fast.model.serving import export as export
    from abg_fast.model.settings import Architecture as Architecture
    from abg_fast.model.settings import LossWeights as LossWeights
    from abg_fast.report.page import write_report as write_report
    from abg_fast.training.config import TrainConfig as TrainConfig
    from abg_fast.training.trainer import train as train

# Each name is imported when it is first used, so that the command starts before PyTorch has loaded.
_HOMES = {
    "ABG": "model.abg",
    "ABGClassifier": "estimator",
    "Architecture": "model.settings",
    "Domain": "data",
    "EdgeNetwork": "edges.network",
    "Embedded": "model.outputs",
    "Encoded": "model.outputs",
    "FrameBipartiteGraph": "graph",
    "InputError": "errors",
    "LossWeights": "model.settings",
    "Method": "model.registry",
    "Output": "model.outputs",
    "ReadOptions": "data",
    "TrainConfig": "training.config",
    "VideoBipartiteGraph": "graph",
    "export": "model.serving",
    "find_method": "model.methods",
    "load": "model.abg",
    "read_domain": "data",
    "train": "training.trainer",
    "write_report": "report.page",
}
__all__ = [name for name in _HOMES if name != "ABGClassifier"]  # which needs scikit-learn


def __getattr__(name: str) -> Any:
    if name in ("data", "errors"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
