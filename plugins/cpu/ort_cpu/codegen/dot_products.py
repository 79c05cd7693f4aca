"""Several products of narrow values, summed into each 32-bit lane."""

from __future__ import annotations

from ort_cpu.codegen.values import I8, I16, I32, U8, U16, Val


def dot4(unsigned: Val, signed: Val, total: Val, is_small: bool = False) -> Val:
    """`total` plus the products of the uint8 and the int8 values that each int32 lane packs.

    `is_small` promises that the unsigned values are below 128.
    """
    f, features, bits = total.f, total.f.target.features, 32 * total.lanes
    if f.target.has_vnni:
        operands = (unsigned.bits_as(U8), signed.bits_as(I8))
        return f.intrinsic(f"x86.avx512.vpdpbusd.{bits}", total, total, *operands)
    if "dotprod" in features:
        # sdot is signed in both. A value of A is twice its half plus its low bit.
        a, name = unsigned.bits_as(U8), "aarch64.neon.sdot.v4i32.v16i8"
        for part in (a,) if is_small else (a >> 1, a >> 1, a & 1):
            total = f.intrinsic(name, total, total, part, signed.bits_as(I8))
        return total
    if is_small and "ssse3" in features:
        return total + widened_pair_sums(byte_pair_sums(unsigned, signed))
    # In 16 bits, even and odd bytes apart, since pmaddubsw would saturate.
    a, b = unsigned.bits_as(U16), signed.bits_as(I16)
    for x, y in ((a & 0xFF, (b << 8) >> 8), (a >> 8, b >> 8)):
        total = total + _pair_sums(x.bits_as(I16), y, total)
    return total


def dot2(a: Val, b: Val, total: Val) -> Val:
    """`total` plus the products of each int32 lane's two int16 values, wrapping. For x64."""
    if total.f.target.has_vnni:
        return total.f.intrinsic(f"x86.avx512.vpdpwssd.{32 * total.lanes}", total, total, a, b)
    return total + _pair_sums(a, b, total)


def signed_dot4(a: Val, b: Val, total: Val) -> Val:
    """As `dot4`, for int8 values in both. For ARM's dotprod."""
    operands = a.bits_as(I8), b.bits_as(I8)
    return total.f.intrinsic("aarch64.neon.sdot.v4i32.v16i8", total, total, *operands)


def less_128(unsigned: Val) -> Val:
    """Each uint8 value in the int32 lanes, moved down into the range of int8."""
    return unsigned ^ 0x80808080 - (1 << 32)


def byte_pair_sums(unsigned: Val, signed: Val) -> Val:
    """The products of neighbouring bytes, added in int16 with saturation. For SSSE3 and later."""
    name = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}
    f, like = signed.f, signed.bits_as(I16)
    return f.intrinsic(f"x86.{name[signed.lanes]}", like, unsigned.bits_as(U8), signed.bits_as(I8))


def widened_pair_sums(halves: Val) -> Val:
    """The sum of the two int16 values in each int32 lane."""
    return _pair_sums(halves, halves.like(1), halves.bits_as(I32))


def _pair_sums(x: Val, y: Val, like: Val) -> Val:
    if x.f.target.architecture == "x86_64":
        name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[like.lanes]
        return x.f.intrinsic(f"x86.{name}", like, x, y)
    products = (x * y).to(I32)  # each fits in 16 bits
    return products.shuffle(range(0, x.lanes, 2)) + products.shuffle(range(1, x.lanes, 2))
