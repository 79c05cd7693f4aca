"""Looking bytes up in a table of 256, with shuffles."""

from __future__ import annotations

from ort_cpu.codegen.target import Target
from ort_cpu.codegen.values import I32, U8, U32, Ptr, Val

_AT_ONCE = 16


def has_shuffles(target: Target) -> bool:
    return target.architecture == "aarch64" or "ssse3" in target.features


def looked_up(table: Ptr, index: Val) -> Val:
    """The index is uint8: a scalar, or a vector whose lanes are a power of two."""
    if not (lanes := index.lanes):
        return (table + index).load()
    if lanes < _AT_ONCE:
        repeated = index.shuffle([lane % lanes for lane in range(_AT_ONCE)])
        return looked_up(table, repeated).shuffle(range(lanes))
    if lanes > _AT_ONCE:
        halves = range(lanes // 2), range(lanes // 2, lanes)
        low, high = (looked_up(table, index.shuffle(half)) for half in halves)
        return low.shuffle(range(lanes), high)
    if index.f.target.architecture == "aarch64":
        return _by_tbl(table, index)
    return (_by_words if "avx512f" in index.f.target.features else _by_pshufb)(table, index)


def _by_tbl(table: Ptr, index: Val) -> Val:
    """Each instruction covers 64 entries, and leaves the lanes whose index is beyond those."""
    result = index.like(0)
    for first in range(0, 256, 64):
        parts = [(table + (first + start)).load(16) for start in range(0, 64, 16)]
        result = index.f.intrinsic("aarch64.neon.tbx4.v16i8", index, result, *parts, index - first)
    return result


def _by_words(table: Ptr, index: Val) -> Val:
    """Two registers hold half of the table, with four entries in each lane."""
    f, wide = index.f, index.to(I32)
    a, b, c, d = ((table.cast(U32) + first).load(16) for first in range(0, 64, 16))
    low, high = (
        f.intrinsic("x86.avx512.vpermi2var.d.512", a, first, wide >> 2, second)
        for first, second in ((a, b), (c, d))
    )
    return (f.select(wide < 128, low, high) >> ((wide & 3) << 3)).to(U8)


def _by_pshufb(table: Ptr, index: Val) -> Val:
    """Each 16 bytes of a register cover as many entries. An index with its top bit set gives 0."""
    f, count = index.f, 32 if "avx2" in index.f.target.features else 16
    name = "x86.avx2.pshuf.b" if count == 32 else "x86.ssse3.pshuf.b.128"
    repeated = index.shuffle([lane % 16 for lane in range(count)])
    found = repeated.like(0)
    for first in range(0, 256, count):
        within = repeated ^ f.vector([first + lane // 16 * 16 for lane in range(count)], U8)
        chosen = f.apply("uadd.sat", within, 0x70)
        found |= f.intrinsic(name, found, (table + first).load(count), chosen)
    return found.shuffle(range(16)) | found.shuffle(range(count - 16, count))
