"""Finding a module's weights, also in the copies that `nn.DataParallel` runs."""

from torch import Tensor, nn


def first_weight(module: nn.Module) -> Tensor:
    """One that has the module's type and device. Reading it runs no parametrization."""
    for weight in module.parameters():
        return weight
    # A replica has no parameters of its own, only copies of the original's.
    return next(weight for part in module.modules() for weight in part._former_parameters.values())  # type: ignore[operator]
