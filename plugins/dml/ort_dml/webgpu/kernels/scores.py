"""What the kernels of attention share: which keys a query sees, their scores, and its result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from ort_core.provider.expr import variable
from ort_core.provider.loops import RULED_OUT, AttentionForm
from ort_dml.webgpu.expressions import literal
from ort_dml.webgpu.kernels.epilogues import Results
from ort_dml.webgpu.shader import Shader, lines
from ort_dml.webgpu.storage import F32, I64, View
from ort_dml.webgpu.tuning import Tiling

_LOWEST = literal(np.finfo(F32).min, F32)


@dataclass(frozen=True)
class Scores:
    """An invocation has the queries `query{r}`, of the batch whose coordinates are `at`.

    Its `total{r}` and its sums are weighed against `peak{r}`, the largest score so far.
    """

    s: Shader
    form: AttentionForm
    q: View
    k: View
    v: View
    given: Mapping[str, View]
    out: View
    tiling: Tiling

    @property
    def at(self) -> list[str]:
        return [f"g{axis}" for axis in range(len(self.out.shape) - 2)]

    @cached_property
    def sizes(self) -> tuple[int, int]:
        """Of a key and of a value, in fours."""
        depth, size = self.q.shape[-1], self.out.shape[-1]
        assert isinstance(depth, int) and isinstance(size, int)
        return -(-depth // 4), -(-size // 4)

    def _operand(self, role: str, r: int, absent: str = "", key: str | None = None) -> str:
        if (view := self.given.get(role)) is None:
            return absent
        text = self.s.load(view, [*self.at, f"query{r}", key])
        return f"narrowed({text})" if view.dtype == I64 else text

    def start(self, is_first: str) -> str:
        """It sets the range of keys from `start` to `end`. A sink counts where `is_first`."""
        rows, count = range(self.tiling.rows), f"i32({self.s.size(self.k.shape[-2])})"
        code = [f"let count = clamp({self._operand('keys', 0, count)}, 0, {count});"]
        for r in rows:
            code.append(f"""let first{r} = max({self._operand("first", r, "0")}, 0);
let last{r} = min({self._operand("last", r, "count")}, count - 1);
var peak{r} = {_LOWEST};
var total{r} = 0.0;""")
            if "sink" in self.given:
                code.append(f"""let sink{r} = {self._operand("sink", r)};
peak{r} = max(sink{r}, peak{r});
total{r} = select(0.0, exp_nonpositive(sink{r} - peak{r}), {is_first});""")
        start, last = "0", "count - 1"
        if self.form.hidden is None:
            start = reduce("min({}, {})".format, (f"first{r}" for r in rows))
            last = reduce("max({}, {})".format, (f"last{r}" for r in rows))
        return lines([*code, f"let start = u32({start});", f"let end = u32(max({last} + 1, 0));"])

    def score(self, r: int, key: str, dot: str, name: str) -> str:
        """It sets `score{name}`, and `counts{name}`, without which the weight is 0."""
        form, score = self.form, f"{dot} * {literal(self.form.scale, F32)}"
        if form.cap:
            score = f"hyperbolic_tangent({score}) * {literal(form.cap, F32)}"
        is_hidden, counts = f"((i32({key}) < first{r}) | (i32({key}) > last{r}))", "true"
        bias = f"bias{name}"
        biased = f"{score} + {bias}"
        if form.replaces:
            biased = f"select({score}, {bias}, {bias} <= {literal(RULED_OUT, F32)})"
        elif form.hidden is not None:
            lowered = f"smaller({bias}, {literal(form.hidden, F32)})"
            biased = f"{score} + select({bias}, {lowered}, {is_hidden})"
        elif "first" in self.given or "last" in self.given:
            counts = f"!{is_hidden}"
        return f"""let {bias} = {self._operand("mask", r, "0.0f", key)};
let score{name} = {biased};
let counts{name} = {counts};"""

    def normalized(self, r: int, sums: Sequence[str]) -> str:
        counts = f"total{r} > 0.0 && !is_nan(total{r})" if self.form.zero_for_nan else "count > 0"
        return f"""let is_seen = {counts} && !{self._operand("blind", r, "false")};
let factor = select(1.0 / total{r}, not_a_number(), total{r} == 0.0);
{lines(f"{name} = select(vec4f(), {name} * factor, is_seen);" for name in sums)}"""

    def store(self, r: int, quad: str, values: str) -> str:
        at, results = [*self.at, f"query{r}", "n"], Results(variable(0, F32), [self.out])
        store = results.store_four(self.s, at, len(at) - 1, values, F32)
        return f"if ({quad} < {self.sizes[1]}u) {{\nlet n = ({quad}) * 4u;\n{store}\n}}"
