"""`auto` trusts kernels only after a trial. These tests use the CPU's."""

import json
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from backends import planted
from support import error, run_edge, sharpened, variant

from abg_fast import EdgeNetwork
from abg_fast.cli.main import main
from abg_fast.edges import trial
from abg_fast.edges.backends import choice, isolation, verdicts
from abg_fast.edges.backends.catalogue import BACKENDS, FAMILIES
from abg_fast.edges.backends.isolation import Outcome
from abg_fast.edges.backends.processor import has_bfloat16

CPU, FIRST = torch.device("cpu"), "cpu-portable"
pytestmark = pytest.mark.skipif(bool(BACKENDS[FIRST].fault(CPU)), reason="needs the CPU extension")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A machine on which nothing has been tried, with one kernel backend."""
    monkeypatch.setenv("ABG_FAST_VERDICTS", str(tmp_path / "verdicts"))
    monkeypatch.setitem(FAMILIES, "auto", (FIRST, "torch"))
    new_process()
    yield tmp_path / "verdicts"
    new_process()


def new_process():
    choice._choose.cache_clear()
    choice._tell_once.cache_clear()


@pytest.fixture
def trials(monkeypatch):
    """Stands in for the trials, and lists them."""
    found = SimpleNamespace(tried=[], outcomes={})

    def run_trial(backend, device, operand):
        found.tried.append(backend)
        time.sleep(0.05)  # long enough for threads to meet
        return found.outcomes.get(backend, Outcome("", True, 0.1))

    monkeypatch.setattr(verdicts, "run_trial", run_trial)
    return found


def auto(operand=torch.float32):
    return choice.choose_backend("auto", CPU, operand)


def plant(monkeypatch, fault):
    monkeypatch.setattr(isolation, "TRIAL", planted.__name__)
    monkeypatch.setenv("ABG_FAST_PLANTED", f"{fault} {FIRST}")


@pytest.mark.parametrize(
    ("fault", "cause", "remembered"),
    [
        ("wrong_value", "the gradient of linear1.weight at 9 x 203 rows", True),
        ("crash", "it crashed", True),
        ("endless_wait", "did not finish", True),
        ("no_compiler", "Failed to find C compiler", False),
    ],
)
def test_a_faulty_backend_gives_way_with_one_message(monkeypatch, folder, fault, cause, remembered):
    if fault == "no_compiler":
        pytest.importorskip("triton")
    if fault == "endless_wait":
        monkeypatch.setitem(isolation.PATIENCE, "cpu", 2.0)
        monkeypatch.setattr(isolation, "_WHOLE", 60)  # a slow start is not what is tested
    plant(monkeypatch, fault)
    monkeypatch.setattr(BACKENDS[FIRST], "weight_grad", planted.spoiled(FIRST, "wrong_value"))
    edge, data = sharpened(EdgeNetwork(20, 8)), (torch.randn(5, 20), torch.randn(7, 20), torch.randn(5, 7))
    with pytest.warns(UserWarning) as messages:
        run_edge(edge, *data)
        ours = run_edge(edge, *data)
    exact = run_edge(variant(edge, backend="reference"), *data)
    assert error(ours["linear1.weight"], exact["linear1.weight"]) < 1e-4
    assert len(messages) == 1 and "slower torch backend" in str(messages[0].message)
    assert cause in str(messages[0].message)
    assert any(folder.glob("*.json")) == remembered


@pytest.mark.parametrize("child", [True, False], ids=["child", "thread"])
def test_a_sound_backend_passes_and_leaves_no_trace(monkeypatch, tmp_path, child):
    if not child:
        monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    (tmp_path / "torch.py").write_text("raise SystemExit(3)")  # the current folder is not imported from
    monkeypatch.chdir(tmp_path)
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        assert auto() == FIRST
        assert child == (isolation._in_child("torch", CPU, torch.float32, 60) is not None)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_trial_that_was_suspended_is_no_failure(monkeypatch):
    outcomes = iter([isolation._unfinished(isolation.PATIENCE["cpu"]), Outcome("", True, 0.1)])
    monkeypatch.setattr(isolation, "_in_child", lambda *_: next(outcomes))
    assert auto() == FIRST


def test_steps_down_one_backend_at_a_time(monkeypatch, trials):
    monkeypatch.setitem(FAMILIES, "auto", ("cpu-fused", FIRST, "torch"))
    monkeypatch.setattr(BACKENDS["cpu-fused"], "preferred", lambda operand: True)
    trials.outcomes["cpu-fused"] = Outcome("it was wrong", True)
    with pytest.warns(UserWarning, match=f"slower {FIRST} backend: cpu-fused failed.*it was wrong"):
        assert auto() == FIRST


def test_a_verdict_holds_until_something_changes(monkeypatch, folder, trials):
    def tries_again():
        before = len(trials.tried)
        new_process()
        assert auto() == FIRST
        return len(trials.tried) > before

    assert tries_again() and not tries_again()
    next(folder.glob("*.json")).write_text('{"prob')
    assert tries_again()
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    assert tries_again()
    monkeypatch.setattr(sys.modules["abg_fast"], "__path__", [*sys.modules["abg_fast"].__path__, str(folder)])
    assert not tries_again()
    (folder / "_cpu.so").write_text("another build")
    assert tries_again() and not tries_again()


def test_a_gpus_verdict_follows_its_card_driver_triton_and_compiler(monkeypatch):
    triton, gpu = pytest.importorskip("triton"), torch.device("cuda", 0)
    card = SimpleNamespace(name="H100", major=9, minor=0, multi_processor_count=132)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    changes = [
        lambda: None,
        lambda: setattr(card, "name", "H200"),
        lambda: monkeypatch.setattr(verdicts, "_start_of", lambda path: "NVRM version: x86_64 999.12.01 Mon"),
        lambda: monkeypatch.setattr(triton, "__version__", "9.9"),
        lambda: monkeypatch.setenv("PATH", "/nowhere"),
    ]
    paths = set()
    for change in changes:
        change()
        paths.add(verdicts._path("cuda-hopper", gpu, torch.bfloat16))
    assert len(paths) == len(changes)


def test_a_folder_that_cannot_be_written_costs_only_the_remembering(monkeypatch, tmp_path, trials):
    (tmp_path / "file").touch()  # unlike permissions, this stops root too
    monkeypatch.setenv("ABG_FAST_VERDICTS", str(tmp_path / "file/verdicts"))
    assert auto() == auto() == FIRST and trials.tried == [FIRST]


def test_threads_share_one_trial_and_one_message(trials):
    trials.outcomes[FIRST] = Outcome("it was wrong", False)
    with pytest.warns(UserWarning) as messages, ThreadPoolExecutor(4) as pool:
        assert set(pool.map(auto, [torch.float32] * 4)) == {"torch"}
    assert trials.tried == [FIRST] and len(messages) == 1


def test_processes_share_one_trial_through_the_lock(trials):
    with ThreadPoolExecutor(4) as pool:  # below the threads' own lock, as separate processes are
        assert set(pool.map(lambda _: verdicts.verdict(FIRST, CPU, torch.float32), range(4))) == {""}
    assert trials.tried == [FIRST]


def test_a_named_backend_is_not_tried(trials):
    assert choice.choose_backend(FIRST, CPU, torch.float32) == FIRST and not trials.tried


def test_first_use_inside_a_compiled_graph(monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)  # the harder case: a trial in this process
    edge, sides = EdgeNetwork(6, 4, dropout=0.0), torch.randn(2, 5, 6)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "abg_fast")
        compiled = torch.compile(edge, fullgraph=True, backend="aot_eager")(*sides)
    assert auto() == FIRST
    torch.testing.assert_close(compiled, edge(*sides))


def test_no_trial_in_this_process_during_a_capture(monkeypatch):
    monkeypatch.setattr(isolation, "_in_child", lambda *_: None)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    outcome = isolation.run_trial("cuda-hopper", torch.device("cuda", 0), torch.bfloat16)
    assert "graph capture" in outcome.problem and not outcome.lasting


@pytest.mark.parametrize("capability", [(9, 0), (8, 0)])
def test_the_problems_reach_every_tile(capability):
    pytest.importorskip("triton")
    from abg_fast.kernels import tiles

    def reached(shapes):
        machine = tiles.Machine(capability, 100)
        padded = [(rows, -(-channels // 32) * 32) for rows, channels in shapes]
        return {run.tile for shape in padded for run in tiles.channel_runs(machine, torch.bfloat16, *shape)}

    widths = range(1, 600)
    first_layers = [(problem.targets, 2 * problem.width) for problem in trial.PROBLEMS]
    assert reached(first_layers) == reached([(rows, width) for rows in (64, 128) for width in widths])
    assert reached([(128, problem.width) for problem in trial.PROBLEMS]) == reached(
        [(128, w) for w in widths]
    )


@pytest.mark.parametrize("operand", [torch.float32, torch.bfloat16], ids=str)
def test_the_trial_sees_slopes_taken_from_the_wrong_pairs(monkeypatch, operand):
    sound = BACKENDS[FIRST].score_grad

    def score_grad(grad, z2, affine, terms):
        """Right but for the slope: the term in z2 is put back."""
        wrong = z2.roll(1, 0)
        return (sound(grad, wrong, affine, terms) + terms[1] * (z2.float() - wrong.float())).to(z2.dtype)

    monkeypatch.setattr(BACKENDS[FIRST], "score_grad", score_grad)
    assert "is off by" in trial.compare(FIRST, CPU, operand, lambda: None).problem


@pytest.mark.parametrize("wrong", [False, True])
def test_check_reports_every_backend_and_renews_the_verdict(capsys, trials, wrong):
    assert auto() == FIRST
    if wrong:
        trials.outcomes[FIRST] = Outcome("it was wrong", True)
    assert main(["check", "--device", "cpu", "--videos", "2", "--json"]) == wrong
    rows = json.loads(capsys.readouterr().out)["devices"][0]["backends"]
    assert {row["backend"] for row in rows} == {"cpu-fused", FIRST, "torch"}
    for row in rows:
        failed = wrong and row["backend"] == FIRST
        assert row["result"] == ("failed" if failed else "passed")
        untimed = failed or (row["type"] == "bfloat16" and not has_bfloat16())
        assert row["ms"] is None if untimed else row["ms"] > 0 and row["eager_ms"] > 0
    assert bool(verdicts.verdict(FIRST, CPU, torch.float32)) == wrong


def test_check_prints_a_table(capsys, trials):
    trials.outcomes[FIRST] = Outcome("a | b", True)
    assert main(["check", "--device", "cpu", "--videos", "2"]) == 1
    out = capsys.readouterr().out
    assert f"| {FIRST} | float32 | failed |" in out and "a | b" in out and torch.__version__ in out
