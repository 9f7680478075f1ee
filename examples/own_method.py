"""Add a method: Deep CORAL (Sun and Saenko, 2016), which matches the domains' covariances.

python examples/own_method.py
abg-fast compare --plugin examples/own_method.py --methods dann coral --source S --target T --out cmp/
"""

import tempfile

import torch

import abg_fast


class Coral(abg_fast.Method, name="coral"):
    separate_norms = True  # each domain has its own input norm; graphs = 1 would add the frame graph
    default_weight = 10.0  # --domain-weight overrides it

    def forward(self, source, target, labels, weights):
        difference = torch.cov(source.videos.T) - torch.cov(target.videos.T)
        return difference.square().mean() / 4


if __name__ == "__main__":
    torch.manual_seed(0)
    labels, centres = torch.arange(120) % 4, torch.randn(4, 1, 32)
    source = abg_fast.Domain.from_arrays(centres[labels] + torch.randn(120, 5, 32), labels)
    target = abg_fast.Domain.from_arrays(centres[labels] + torch.randn(120, 5, 32) + 4, labels)
    for method in ("source-only", "coral"):
        with tempfile.TemporaryDirectory() as run:
            result = abg_fast.train(source, target, run, method=method, width=16, batch_size=32, steps=60)
        print(f"{method}: {result.accuracy:.0f}%")
