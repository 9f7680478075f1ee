"""What this machine can run, for `abg-fast info`."""

import torch

from abg_fast.edges.backends import extension, processor
from abg_fast.edges.backends.catalogue import FAMILIES, backend_named
from abg_fast.sizes import format_bytes


def describe_machine() -> list[str]:
    lines = [
        f"{built.title} extension: {built.problem() or 'built'}" for built in (extension.CPU, extension.CUDA)
    ]
    kernels = "" if processor.problem() else f", {processor.instruction_set()}"
    lines.append(f"CPU: {torch.get_num_threads()} threads{kernels}; {_backends(torch.device('cpu'))}")
    for index in range(torch.cuda.device_count()):
        gpu, backends = torch.cuda.get_device_properties(index), _backends(torch.device("cuda", index))
        lines.append(f"GPU {index}: {gpu.name}, {format_bytes(gpu.total_memory)}; {backends}")
    return lines if torch.cuda.device_count() else [*lines, "GPU: none"]


def _backends(device: torch.device) -> str:
    """What `auto` tries first for each type that training takes."""
    in_bfloat16, in_float32 = (_first(device, operand) for operand in (torch.bfloat16, torch.float32))
    if in_bfloat16 == in_float32:
        return f"backend {in_float32}"
    return f"backend {in_bfloat16} in bfloat16, {in_float32} in float32"


def _first(device: torch.device, operand: torch.dtype) -> str:
    suited = [
        backend for backend in map(backend_named, FAMILIES["auto"]) if not backend.mismatch(device, operand)
    ]
    if fault := suited[0].fault(device):
        return f"torch, because {fault}"
    return next(backend.name for backend in suited if backend.preferred(operand))
