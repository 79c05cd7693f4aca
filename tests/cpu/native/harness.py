"""Running generated code between guard pages, on every target, against onnxruntime."""

import ctypes
import mmap
import sys
import warnings
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np

import ort_core
from ort_cpu import compiler
from ort_cpu.codegen.host import host_architecture
from ort_cpu.codegen.loader import Library
from ort_cpu.codegen.target import TARGETS as ALL_TARGETS
from ort_cpu.codegen.target import Target, host_targets
from ort_cpu.runtime import memory, memory_pool, region
from tests.models import assert_same, oracle

# NEON's vectors and registers, so that its tile shapes are also run on other machines.
NEON_SHAPED = Target("neon-shaped", host_architecture(), 4, 32, host_targets()["plain"].features)
WITH_ADDERS = replace(NEON_SHAPED, name="with-adders", has_adders=True)
MADE_UP = {target.name: target for target in (NEON_SHAPED, WITH_ADDERS)}
# avx2-zen differs from avx2 only in its paired products.
TARGETS = [*(name for name in host_targets() if name != "avx2-zen"), NEON_SHAPED.name]
WIDTHS = [*{target.lanes: name for name, target in reversed(host_targets().items())}.values()]
"""The best target for each width of vector."""
OTHER_TARGETS = [
    *(target for target in ALL_TARGETS if target.name not in host_targets()),
    Target("plain-windows", "x86_64", 4, 16, on_windows=True),
]
# What every system's C library has. Windows also has __chkstk, which probes the stack.
SYSTEM_FUNCTIONS = {"yield_core", "__chkstk", "memcpy", "memset"} | {
    name + suffix
    for name in ("ceil", "cos", "floor", "fmod", "nearbyint", "rint", "sin", "tan", "trunc")
    for suffix in ("", "f")
}
PAIRING_TARGETS = [name for name, target in (host_targets() | MADE_UP).items() if target.has_adders]


def guarded(shape, dtype, at_start=False):
    """Bytes of all ones, which are NaN as floats, beside memory that faults when it is touched."""
    size = int(np.prod(shape, dtype=int)) * np.dtype(dtype).itemsize
    inner = size + -size % mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE), np.uint8)
    pages[:] = 255
    for offset in (0, mmap.PAGESIZE + inner):
        page = ctypes.c_void_p(pages.ctypes.data + offset), ctypes.c_size_t(mmap.PAGESIZE)
        if sys.platform == "win32":
            assert ctypes.windll.kernel32.VirtualProtect(*page, 1, ctypes.byref(ctypes.c_ulong()))
        else:
            assert ctypes.CDLL(None).mprotect(*page, 0) == 0
    start = mmap.PAGESIZE + (0 if at_start else inner - size)
    return pages[start : start + size].view(dtype).reshape(shape)


def guarded_copy(array, at_start=False):
    copy = guarded(array.shape, array.dtype, at_start)
    copy[...] = array
    return copy


@contextmanager
def guard_pages():
    """Every arena, output and packed weight ends at a guard page."""
    with (
        mock.patch.object(memory_pool.MemoryPool, "arena", lambda _, size: guarded(size, np.uint8)),
        mock.patch.object(memory.WeightStore, "empty", lambda _, *form: guarded(*form)),
        mock.patch.object(region, "_allocator", lambda *form: partial(guarded, *form[:2])),
    ):
        yield


def native_session(source, target="", threads=2, **config):
    options = ort_core.SessionOptions(intra_op_num_threads=threads, config_entries=config)
    with mock.patch.dict(host_targets(), MADE_UP):
        return ort_core.InferenceSession(source, options, [("cpu", {"target": target})])


def check_compiles(sources, target):
    """Assert that the models become linked code for a CPU or a system that this machine is not."""
    libraries = []

    def keep(library):
        library.address = 1
        libraries.append(library)

    with (
        mock.patch.object(compiler, "choose_target", lambda *_: target),
        mock.patch.object(Library, "load", keep),
        warnings.catch_warnings(action="error", category=RuntimeWarning),
    ):
        for source in sources:
            native_session(source)
    assert any(library.image for library in libraries)
    assert {name for library in libraries for name in library.imports} <= SYSTEM_FUNCTIONS


def on_array_tier(session):
    return [node.op_type for node in session.explain() if node.note.startswith("array tier")]


def check_native(source, *feeds, target="", threads=2, expected=oracle, **tolerances):
    """Assert that generated code runs all of the model, and gives the expected outputs."""
    with guard_pages(), mock.patch.dict(host_targets(), MADE_UP):  # a run may compile too
        session = native_session(source, target, threads)
        assert not on_array_tier(session)
        for feed in feeds:
            wanted = expected(source, feed)
            for at_start in (False, True):
                fenced = {name: guarded_copy(array, at_start) for name, array in feed.items()}
                assert_same(session.run(None, fenced), wanted, **tolerances)
    return session


def steps_of(session, feed):
    """The op types of the steps that a run takes."""
    from ort_core.execution.run_state import RunState, active_run

    token = active_run.set(state := RunState(events=[]))
    try:
        session.run(None, feed)
    finally:
        active_run.reset(token)
    return [event.op_type for event in state.events]
