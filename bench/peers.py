"""What users would write instead. Each holds the N x M x D tensor."""

import torch
import torch.nn.functional as F
from torch import nn

from abg_fast import FrameBipartiteGraph
from abg_fast.edges.network import Scores


class PlainEdges(nn.Module):
    """The formula in nn.Linear, with dropped channels masked and inputs cast before subtracting."""

    normalize = "columns-first"

    def __init__(self, in_features, width, dropout):
        super().__init__()
        self.linear1, self.norm1 = nn.Linear(in_features, 2 * width, bias=False), nn.BatchNorm1d(2 * width)
        self.linear2, self.norm2 = nn.Linear(2 * width, width, bias=False), nn.BatchNorm1d(width)
        self.score, self.dropout = nn.Linear(width, 1), dropout

    def scores(self, source, target, share=None, independent=False):
        if torch.is_autocast_enabled(source.device.type):
            source, target = (x.to(torch.get_autocast_dtype(x.device.type)) for x in (source, target))
        a = (source[:, None] - target).abs().flatten(0, 1)
        for linear, norm in ((self.linear1, self.norm1), (self.linear2, self.norm2)):
            a = F.leaky_relu(norm(linear(a)))
            if self.training and self.dropout:
                a = a * F.dropout(torch.ones_like(a[0]), self.dropout)
        return Scores(self.score(a).view(source.shape[0], -1).float(), "reference")


def with_plain_edges(module):
    """Swap the edge networks of a graph or a model, and keep everything else."""
    for graph in [child for child in module.modules() if isinstance(child, FrameBipartiteGraph)]:
        for layer in graph.layers:
            ours = layer.edge
            layer.edge = PlainEdges(ours.in_features, ours.norm2.num_features, ours.dropout).to(
                ours.score.weight
            )
    return module


class Convolutional(nn.Module):
    """The authors' formulation: pairs are the pixels of one image, and layers are 1x1 convolutions."""

    def __init__(self, in_features, width, dropout):
        super().__init__()

        def block(inputs, outputs):
            return nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs), nn.LeakyReLU()

        drop = nn.Dropout2d(dropout)
        self.edge = nn.Sequential(
            *block(in_features, 2 * width), drop, *block(2 * width, width), drop, nn.Conv2d(width, 1, 1)
        )
        self.node = nn.Sequential(
            *block(2 * in_features, 2 * width), *block(2 * width, width), nn.Dropout(dropout)
        )

    def forward(self, source, target):
        image = (source[None, :, None] - target[None, None]).abs().transpose(1, 3)
        affinities = self.edge(image)[0, 0].T.sigmoid()
        edges = F.normalize(F.normalize(affinities, p=1, dim=0), p=1, dim=1)
        inputs = torch.cat([source, edges @ target], 1), torch.cat([target, edges.T @ source], 1)
        return [edges], *([self.node(rows.T[None, :, :, None])[0, :, :, 0].T] for rows in inputs)
