"""The layer behaves like any other module. These use the kernels where there is a GPU."""

import copy
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import DEVICE, assert_exact, error, sharpened
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

from abg_fast import EdgeNetwork, FrameBipartiteGraph, InputError, VideoBipartiteGraph
from abg_fast.edges import custom_ops, logits_op, normalize_op
from abg_fast.edges.backends import catalogue, choice


@pytest.fixture
def graph():
    return sharpened(FrameBipartiteGraph(16, 8, 12, dropout=0.0)).to(DEVICE)


@pytest.fixture
def sides():
    return [torch.randn(rows, 16, device=DEVICE, requires_grad=True) for rows in (6, 10)]


def loss_of(out):
    return sum(layers[-1].square().sum() for layers in out)


def gradients(call, graph, sides):
    graph.zero_grad()
    leaves = [x.detach().requires_grad_() for x in sides]
    call(*leaves).backward()
    return [x.grad for x in (*leaves, *graph.parameters())]


def plain(graph, sides):
    return gradients(lambda s, t: loss_of(graph(s, t)), graph, sides)


def test_videos_keep_their_shape(graph, sides):
    edges, sources, targets = graph(sides[0].view(3, 2, 16), sides[1].view(2, 5, 16))
    assert [x[0].shape for x in (edges, sources, targets)] == [(6, 10), (3, 2, 12), (2, 5, 12)]
    assert_exact(sources[0].flatten(0, 1), graph(*sides).sources[0], 0)
    assert VideoBipartiteGraph().in_features == 512


def test_sliced_transposed_and_misaligned_inputs(graph, sides):
    graph.layers[0].edge.precision = "float32"  # rounding to half would magnify last-bit differences
    source = torch.cat([sides[0].new_zeros(1), sides[0].flatten()])[1:].view(6, 16)
    for target in (sides[1].T.contiguous().T, sides[1].repeat_interleave(2, 1)[:, ::2]):
        assert_exact(plain(graph, [source, target]), plain(graph, sides), 1e-4)


def test_the_gradient_of_a_sum_and_a_retained_graph(graph, sides):
    logits = graph.layers[0].edge.eval().logits(*sides)
    first = torch.autograd.grad(logits.sum(), sides, retain_graph=True)
    assert_exact(torch.autograd.grad(logits, sides, torch.ones_like(logits)), first, 0)


@pytest.mark.parametrize("reentrant", [True, False])
def test_activation_checkpointing(sides, reentrant):
    graph = FrameBipartiteGraph(16, 8, 12, dropout=0.3).to(DEVICE)
    torch.manual_seed(1)
    want = plain(graph, sides)
    torch.manual_seed(1)
    wrapped = lambda *x: checkpoint(lambda s, t: loss_of(graph(s, t)), *x, use_reentrant=reentrant)  # noqa: E731
    assert_exact(gradients(wrapped, graph, sides), want, 0)


def test_two_threads_give_the_same_bits(graph, sides):
    with ThreadPoolExecutor(2) as pool:
        first, *others = pool.map(lambda twin: plain(twin, sides), [copy.deepcopy(graph) for _ in range(6)])
    assert_exact(others, [first] * 5, 0)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_opcheck(sides, monkeypatch, precision):
    graph, calls = FrameBipartiteGraph(16, 8, 12, precision=precision).to(DEVICE), []

    def recording(operation):
        op = operation.op
        return lambda *args, **kwargs: calls.append((op, args, kwargs)) or op(*args, **kwargs)

    monkeypatch.setattr(normalize_op, "_PLAIN_PAIRS", 0)
    for module in (logits_op, normalize_op, custom_ops):
        monkeypatch.setattr(module, "is_watched", lambda x: True)
    for module, name in ((logits_op, "edge_logits"), (normalize_op, "double_normalize")):
        for operation in (getattr(module, name), getattr(module, f"{name}_backward")):
            monkeypatch.setattr(operation, "op", recording(operation))
    plain(graph, sides)
    with torch.no_grad():
        graph.eval()(*sides)
    assert len(calls) == 6
    monkeypatch.undo()
    for index, (op, args, kwargs) in enumerate(calls):
        # The first two calls are the forward pass of training, and only they are differentiated.
        leaves = tree_map_only(
            torch.Tensor, lambda x, i=index: x.detach().requires_grad_(x.requires_grad and i < 2), args
        )
        torch.library.opcheck(op, leaves, kwargs)


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_compile_with_no_graph_break(graph, sides):
    twin = copy.deepcopy(graph)
    compiled = torch.compile(twin, fullgraph=True)
    torch.testing.assert_close(plain(compiled, sides), plain(graph, sides), rtol=1e-2, atol=1e-3)
    torch.testing.assert_close(twin.state_dict(), graph.state_dict())


def test_tracing_with_dropout_autocast_and_changing_sizes():
    graph = FrameBipartiteGraph(16, 8, 12, num_layers=2, memory_budget=60_000).to(DEVICE)
    torch.compiler.reset()
    compiled = torch.compile(graph, fullgraph=True, backend="aot_eager")
    for rows in (4, 7, 9, 30):
        sides, results = torch.randn(2, rows, 16, device=DEVICE), []
        for module in (graph, compiled):
            torch.manual_seed(rows)
            with (
                torch.compiler.set_stance("fail_on_recompile" if rows > 7 else "default"),
                torch.autocast(DEVICE, torch.bfloat16),
            ):
                edges = module(*sides).edges
            results.append(
                (edges, torch.autograd.grad(edges[0][0, 0], graph.layers[0].edge.linear1.weight)[0])
            )
        torch.testing.assert_close(results[0][0], results[1][0], rtol=0.02, atol=0)
        assert error(results[0][1], results[1][1]) < 0.02


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x[0], r"shape \(16,\)"),
        (lambda x: x[:, :15], r"expected \(rows, 16\)"),
        (lambda x: x[:0], "from 1 to"),
        (lambda x: x[:1], "two rows a side"),
        (lambda x: x[:1].expand(3_000_000, 16), "2,097,152 rows"),
        (lambda x: x.long(), "torch.int64"),
        (lambda x: x.double(), "torch.float64 but the weights"),
        (lambda x: x.to("meta"), "is on meta"),
        (lambda x: x.tolist(), "is a list"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(graph, sides, change, message):
    before = copy.deepcopy(graph.state_dict())
    with pytest.raises(InputError, match=message):
        graph(sides[0], change(sides[1]))
    assert_exact(graph.state_dict(), before, 0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dropout": 1.0}, "dropout is 1.0"),
        ({"backend": "triton"}, "choose from auto"),
        ({"node_features": 0}, "node_features is 0"),
        ({"memory_budget": 0.5}, "in bytes"),
        ({"memory_budget": "lots"}, "not a size"),
        ({"memory_budget": 100}, "too small"),
        ({"backend": "cuda"}, "inputs are on cpu"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        EdgeNetwork(4, **settings)(torch.ones(2, 4), torch.ones(2, 4))


def test_a_gpu_without_the_extension_is_told_once(monkeypatch, recwarn):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(catalogue.CudaBackend, "fault", lambda self, device: "it was not built")
    choice._choose.cache_clear()
    types = torch.bfloat16, torch.float32
    chosen = [choice.choose_backend("auto", torch.device("cuda", 0), operand) for operand in types]
    choice._choose.cache_clear()
    assert chosen == ["torch", "torch"]
    assert sum("it was not built" in str(warning.message) for warning in recwarn) == 1


def test_float32_on_a_gpu_follows_the_tf32_flag_also_when_traced():
    from abg_fast.precision import operand_type

    def cast(x):
        return x.to(operand_type("auto", x.dtype, "cuda"))

    assert torch.compile(cast, fullgraph=True, backend="eager")(torch.ones(1)).dtype == torch.float16
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert cast(torch.ones(1)).dtype == torch.float32
    assert cast(torch.ones(1)).dtype == torch.float16
