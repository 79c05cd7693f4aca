"""The arithmetic of a product's step: four terms, for each of four columns."""

from __future__ import annotations

from dataclasses import dataclass

from ort_core.provider import DType
from ort_dml.webgpu.storage import F32, wgsl_type


@dataclass(frozen=True)
class Step:
    """The types of a row's terms, of the `parts` of a `$Block` of weights, and of the sums.

    Each of the `terms` is added to a sum, with a row for `{a}` and a block for `{b}`.
    """

    left: str
    part: str
    parts: str
    sums: str
    terms: tuple[str, ...]
    rounds: bool = False

    @property
    def block(self) -> str:
        return f"struct $Block {{ {', '.join(f'{name}: {self.part}' for name in self.parts)} }}"

    def add(self, total: str, a: str, b: str) -> str:
        return " ".join(f"{total} += {term.format(a=a, b=b)};" for term in self.terms)


def plain(dtype: DType, has_absent_taps: bool = False) -> Step:
    """If it `has_absent_taps`, a weight of -0 adds no term."""
    kind, term = f"vec4<{wgsl_type(dtype)}>", "{a}.? * {b}.?"
    if has_absent_taps:
        term = f"select({term}, vec4f(), bitcast<vec4u>({{b}}.?) == vec4u(0x80000000u))"
    terms = tuple(term.replace("?", lane) for lane in "xyzw")
    return Step(kind, kind, "xyzw", kind, terms, rounds=dtype == F32)


def packed(has_zero_points: bool) -> Step:
    """Four int8 are a word. A block has one for each column, and then the columns' zero points."""
    dots = f"vec4i({', '.join(f'dot4I8Packed({{a}}, {{b}}.x.{lane})' for lane in 'xyzw')})"
    if not has_zero_points:
        return Step("u32", "vec4u", "x", "vec4i", (dots,))
    zeros = "dot4I8Packed({a}, 0xffffffffu) * bitcast<vec4i>({b}.y)"
    return Step("u32", "vec4u", "xy", "vec4i", (dots, zeros))
