"""The trial, with the fault that ABG_FAST_PLANTED names put into the backends that it names."""

import ctypes
import os
import tempfile
import threading

from abg_fast.edges import trial
from abg_fast.edges.backends.catalogue import BACKENDS


def wrong_value(dw):
    dw[dw.shape[0] // 2, 3] += dw.abs().max() / 4


def crash(dw):
    ctypes.string_at(0)


def endless_wait(dw):
    threading.Event().wait()


def no_compiler(dw):
    """Triton builds a launcher, as it does for a GPU, with no C compiler to be found."""
    from triton.runtime.build import compile_module_from_src

    os.environ.pop("CC", None)
    with tempfile.TemporaryDirectory() as empty:
        os.environ.update(PATH=empty, TRITON_CACHE_DIR=empty)
        compile_module_from_src("int launcher;", "launcher")


def spoiled(backend, fault):
    """`weight_grad` with one of the faults above."""
    sound = BACKENDS[backend].weight_grad

    def weight_grad(*arguments):
        dw = sound(*arguments)
        globals()[fault](dw)
        return dw

    return weight_grad


def compare(backend, *arguments):
    fault, *backends = os.environ["ABG_FAST_PLANTED"].split()
    if backend in backends:
        BACKENDS[backend].weight_grad = spoiled(backend, fault)
    return trial.compare(backend, *arguments)
