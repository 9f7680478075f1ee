"""PyTorch's tools for modules give what the plain formula gives, or an error that says what to do."""

import copy

import pytest
import torch
import torch.nn.functional as F
from support import assert_exact, sharpened, variant
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations, prune
from torch.optim.swa_utils import update_bn
from torch.utils.flop_counter import FlopCounterMode

from abg_fast import EdgeNetwork, FrameBipartiteGraph, InputError


def make(**settings):
    torch.manual_seed(1)
    return sharpened(EdgeNetwork(6, 10, **{"dropout": 0.0} | settings)).double()


@pytest.fixture
def sides():
    return [torch.randn(rows, 6, dtype=torch.float64, requires_grad=True) for rows in (5, 7)]


def by_calling(edge, source, target):
    a = (source[:, None] - target).abs().flatten(0, 1)
    a = F.leaky_relu(edge.norm2(edge.linear2(F.leaky_relu(edge.norm1(edge.linear1(a))))))
    return edge.score(a).view(len(source), -1)


def trained(edge, logits, sides):
    optimizer = torch.optim.SGD(edge.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        logits(edge, *sides).sin().sum().backward()
        optimizer.step()
    return edge.state_dict()


def pruned(layer):
    prune.l1_unstructured(layer, "weight", 0.5)


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize(
    "change", [nn.utils.spectral_norm, nn.utils.weight_norm, parametrizations.spectral_norm, pruned]
)
def test_reparametrised_weights_learn_and_load(change, backend, sides):
    def changed():
        edge = make(backend=backend)
        change(edge.linear1), change(edge.linear2)
        return edge

    ours, plain, loaded = changed(), changed(), changed()
    assert_exact(trained(ours, EdgeNetwork.logits, sides), trained(plain, by_calling, sides))
    loaded.load_state_dict(plain.state_dict())
    assert_exact(loaded.eval().logits(*sides), by_calling(plain.eval(), *sides))


class LowRank(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base, self.weight = base, base.weight
        self.update = nn.Sequential(nn.Linear(base.in_channels, 2), nn.Linear(2, base.out_channels)).double()

    def forward(self, rows):
        return self.base(rows) + self.update(rows)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda edge: setattr(edge, "linear2", LowRank(edge.linear2)), "linear2 has been .* LowRank"),
        (lambda edge: setattr(edge, "norm1", nn.LayerNorm(20).double()), "norm1 has been .* LayerNorm"),
        (lambda edge: setattr(edge.score, "forward", lambda a: a.sum(1)), "score has been replaced"),
        (lambda edge: edge.norm2.register_forward_hook(lambda _, x, y: 2 * y), "norm2 has a hook"),
        (lambda edge: edge.linear1.register_forward_pre_hook(lambda _, x: x[0] ** 2), "linear1 has a hook"),
    ],
)
def test_a_changed_layer_is_refused_or_called(change, cause, sides):
    edge = make()
    change(edge)
    with pytest.raises(InputError, match=f'{cause}.*backend="reference"'):
        edge(*sides)
    edge.backend = "reference"
    assert_exact(edge.logits(*sides), by_calling(edge, *sides))


def test_called_layers_drop_the_same_channels(sides):
    edge = make(dropout=0.3)
    called = variant(edge, backend="reference")
    called.norm1.register_forward_hook(lambda *_: None)
    results = []
    for network in (edge, called):
        torch.manual_seed(2)
        results.append(network(*sides))
    assert_exact(*results)


def test_hooks_on_the_graph_and_its_networks_fire(sides):
    graph, fired = FrameBipartiteGraph(6, 4, 4).double(), []
    for module in (graph, graph.layers[0].edge, graph.layers[0].node):
        module.register_forward_hook(lambda module, *_: fired.append(type(module).__name__))
    graph(*sides)
    assert fired == ["EdgeNetwork", "NodeNetwork", "NodeNetwork", "FrameBipartiteGraph"]


def forward_mode(edge, source, target):
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(source.detach(), torch.ones_like(source))
        return forward_ad.unpack_dual(edge(dual, target)).tangent


def twice(edge, source, target):
    (first,) = torch.autograd.grad(edge.logits(source, target).sum(), source, create_graph=True)
    return torch.autograd.grad(first.square().sum(), edge.linear1.weight)[0]


def functional(edge, source, target):
    return torch.func.grad(lambda x: edge(x, target)[0, 0])(source)


def mapped(edge, source, target):
    return torch.func.vmap(lambda x: edge(x, target))(torch.stack([source, -source]))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("derivative", [forward_mode, twice, functional, mapped])
def test_other_derivatives_name_the_backend_that_has_them(derivative, sides):
    with pytest.raises(InputError, match='backend="reference"'):
        derivative(make().eval(), *sides)
    assert derivative(make(backend="reference").eval(), *sides).abs().max() > 1e-3


def test_create_graph_alone_is_no_error(sides):
    edge = make()
    grads = [torch.autograd.grad(edge(*sides)[0, 0], sides, create_graph=flag) for flag in (True, False)]
    assert_exact(*grads, 0)


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_update_bn_averages_every_channel_over_every_batch(backend):
    edge, batches = make(dropout=0.3, backend=backend), torch.randn(4, 12, 6).double()
    holder = nn.Sequential(edge)
    holder.forward = lambda rows: edge(rows[:5], rows[5:])
    update_bn(batches, holder)
    z = torch.stack([edge.linear1((rows[:5, None] - rows[5:]).abs().flatten(0, 1)) for rows in batches])
    assert_exact([edge.norm1.running_mean, edge.norm1.running_var], [z.mean((0, 1)), z.var(1).mean(0)])


def test_a_plain_average_of_statistics_leaves_dropout_as_it_is(sides):
    edge, results = make(dropout=0.3), []
    for momentum in (0.1, None):
        edge.norm1.momentum = edge.norm2.momentum = momentum
        torch.manual_seed(2)
        results.append(torch.autograd.grad(edge(*sides)[0, 0], [*sides, *edge.parameters()]))
    assert_exact(*results)


@pytest.mark.parametrize("training", [True, False])
def test_flops_are_counted(training, sides):
    counts = []
    for backend in ("auto", "reference"):
        with FlopCounterMode(display=False) as counter:
            make(dropout=0.3, backend=backend).train(training)(*sides)[0, 0].backward()
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize("weights", [torch.float32, torch.float16])
def test_float16_inputs_under_bfloat16_autocast(weights):
    graph = FrameBipartiteGraph(6, 4, 4, num_layers=2).eval()
    source, target = torch.randn(2, 9, 6).half()
    want = graph(source.float(), target.float()).targets[-1]
    with torch.autocast("cpu", torch.bfloat16):
        got = copy.deepcopy(graph).to(weights)(source, target).targets[-1]
    torch.testing.assert_close(got.float(), want, rtol=0.03, atol=0.003)
