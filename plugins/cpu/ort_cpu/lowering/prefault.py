"""Getting the pages for packed weights on another thread, while the graph is being translated.

The system's first touch of a page can take longer than packing weights into it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from mmap import PAGESIZE

from ort_core.provider import Graph, start_thread, system_lock
from ort_cpu.arithmetic.float32 import exact_storage
from ort_cpu.codegen.target import Target
from ort_cpu.codegen.values import F32
from ort_cpu.runtime.memory import WeightStore

_PIECE = 16 << 20  # bytes, after each of which the thread waits for the GIL
_SAMPLE = 4096  # weights


@contextmanager
def prefaulting(store: WeightStore, size: int) -> Iterator[None]:
    """Meanwhile, up to `size` bytes of the empty `store` get their pages."""
    if size < _PIECE:
        yield
        return
    memory, turn = store.reserve(size), system_lock()
    is_wanted = True

    def work() -> None:
        with turn:
            for start in range(0, size, _PIECE):
                if is_wanted:
                    memory[start : start + _PIECE : PAGESIZE] = 0

    start_thread(work)
    try:
        yield
    finally:
        is_wanted = False
        with turn:
            pass


def packed_bytes(graph: Graph, target: Target) -> int:
    """What the weights of its float32 products take at least."""
    sizes = {}
    for node in graph.nodes:
        weights = value.constant if (value := node.optional_input(1)) else None
        if weights is None or weights.dtype != F32 or weights.size < _SAMPLE:
            continue
        is_matrix = node.is_op("MatMul", "Gemm") and weights.ndim == 2
        if is_matrix or node.is_op("Conv", "ConvTranspose"):
            is_narrow = exact_storage(target, weights.flat[:_SAMPLE]) != "float32"
            sizes[weights.ctypes.data] = weights.nbytes >> is_narrow
    return sum(sizes.values())
