"""What users would write instead. Each holds the N x M x D tensor."""

import torch
import torch.nn.functional as F
from torch import nn

from abg_fast import FrameBipartiteGraph
from abg_fast.edges.network import EdgeDetails


class PlainEdges(nn.Module):
    """The formula in nn.Linear, with inputs cast before subtracting, and dropped channels masked.

    With `skip`, dropped channels are left out as we leave them out. With `onednn`, the products are 1x1
    convolutions, which go to oneDNN in float32 too. On Zen 5 it has twice the rate of nn.Linear's MKL.
    """

    def __init__(self, in_features, width, dropout, skip=False, onednn=False):
        super().__init__()
        self.linear1, self.norm1 = nn.Linear(in_features, 2 * width, bias=False), nn.BatchNorm1d(2 * width)
        self.linear2, self.norm2 = nn.Linear(2 * width, width, bias=False), nn.BatchNorm1d(width)
        self.score, self.dropout, self.skip, self.onednn = nn.Linear(width, 1), dropout, skip, onednn

    def forward(self, source, target, share=None, detailed=False):
        if torch.is_autocast_enabled(source.device.type):
            source, target = (x.to(torch.get_autocast_dtype(x.device.type)) for x in (source, target))
        gaps = (source[:, None] - target).abs().flatten(0, 1)
        scores = self.skipping(gaps) if self.skip and self.training else self.masking(gaps)
        logits = scores.view(source.shape[0], -1).to(torch.promote_types(scores.dtype, torch.float32))
        edges = F.logsigmoid(logits).log_softmax(0).softmax(1)
        return EdgeDetails(edges, logits, None, None) if detailed else edges

    def product(self, x, weight):
        if not self.onednn:
            return F.linear(x, weight)
        image = x.view(1, 1, *x.shape).permute(0, 3, 1, 2)
        return F.conv2d(image, weight[..., None, None]).permute(0, 2, 3, 1).flatten(0, 2)

    def masking(self, a):
        for linear, norm in ((self.linear1, self.norm1), (self.linear2, self.norm2)):
            a = F.leaky_relu(norm(self.product(a, linear.weight)))
            if self.training and self.dropout:
                a = a * F.dropout(torch.ones_like(a[0]), self.dropout)
        return self.score(a)

    def skipping(self, a):
        """It keeps no running statistics, which favours it slightly."""
        inputs, scale = slice(None), 1.0
        for linear, norm in ((self.linear1, self.norm1), (self.linear2, self.norm2)):
            count = round((1 - self.dropout) * norm.num_features)
            kept = torch.rand(norm.num_features, device=a.device).argsort()[:count]
            z = self.product(a, linear.weight[kept][:, inputs] * scale)
            a = F.leaky_relu(F.batch_norm(z, None, None, norm.weight[kept], norm.bias[kept], True))
            inputs, scale = kept, norm.num_features / count
        return F.linear(a, self.score.weight[:, inputs] * scale, self.score.bias)


def with_plain_edges(module, **form):
    """Swap the edge networks of a graph or a model, and keep everything else."""
    for graph in [child for child in module.modules() if isinstance(child, FrameBipartiteGraph)]:
        for layer in graph.layers:
            ours = layer.edge
            plain = PlainEdges(ours.in_features, ours.node_features, ours.dropout, **form)
            layer.edge = plain.to(ours.score.weight)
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
