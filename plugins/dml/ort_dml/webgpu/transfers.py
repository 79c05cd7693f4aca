"""Copies between arrays and a device's buffers. One core alone would not fill the bus."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from wgpu.backends.wgpu_native._api import libf
from wgpu.backends.wgpu_native._ffi import ffi, lib

from ort_core.provider import Array, in_parallel
from ort_dml.webgpu.weights import as_bytes

_PIECE = 2 << 20
_THREADS = 4


def write(handle: Any, copies: Sequence[tuple[Any, Array]]) -> None:
    """Queues each array for the start of its buffer."""
    queue, sources = handle.queue._internal, [as_bytes(array) for _, array in copies]

    def copy(number: int, start: int, end: int) -> None:
        data = ffi.from_buffer(sources[number][start:end])
        libf.wgpuQueueWriteBuffer(queue, copies[number][0]._internal, start, data, len(data))

    _in_pieces(copy, [source.size for source in sources])


def gather(encoder: Any, target: Any, copies: Sequence[tuple[Any, int, int]]) -> None:
    """Copies the start of each buffer to an offset, in a size. Errors show in `finish`."""
    for buffer, offset, size in copies:
        if size:
            lib.wgpuCommandEncoderCopyBufferToBuffer(
                encoder._internal, buffer._internal, 0, target._internal, offset, size
            )


def copied(views: Sequence[Array]) -> list[Array]:
    if sum([view.nbytes for view in views]) < _THREADS * _PIECE // 2:
        return [view.copy() for view in views]
    arrays = [np.empty_like(view) for view in views]
    targets, sources = ([x.reshape(-1).view(np.uint8) for x in each] for each in (arrays, views))

    def copy(number: int, start: int, end: int) -> None:
        targets[number][start:end] = sources[number][start:end]

    _in_pieces(copy, [view.nbytes for view in views])
    return arrays


def _in_pieces(copy: Callable[[int, int, int], None], sizes: Sequence[int]) -> None:
    pieces = [(n, at, at + _PIECE) for n, size in enumerate(sizes) for at in range(0, size, _PIECE)]

    def work(share: Sequence[tuple[int, int, int]]) -> None:
        for piece in share:
            copy(*piece)

    if (count := min(sum(sizes) // _PIECE, _THREADS)) < 2:
        work(pieces)
    else:
        in_parallel(work, [pieces[n::count] for n in range(count)])
