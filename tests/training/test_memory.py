"""What a GPU has left for resident data."""

from types import SimpleNamespace

import pytest
import torch

from abg_fast.training import memory

GIB = 1 << 30


@pytest.mark.parametrize(("step", "free", "room"), [(2, 99, 45), (90, 99, 1), (2, 9, 4), (50, 9, 0)])
def test_resident_data_takes_half_of_what_the_step_and_other_programs_leave(monkeypatch, step, free, room):
    weight = SimpleNamespace(device=torch.device("cuda", 0))
    model = SimpleNamespace(classifier=SimpleNamespace(weight=weight))
    monkeypatch.setattr(memory, "_estimate", lambda *_: (step * GIB, []))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free * GIB, 100 * GIB))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: GIB)
    assert memory.room_for_data(model, memory.Batch(8, 8), True) == pytest.approx(room * GIB)
