"""Changes to QNN ops, by the type of op."""

from __future__ import annotations

from collections.abc import Callable

from ort_qnn.network.emitter import Emitter
from ort_qnn.network.ops import Op

_Adjustment = Callable[[Emitter, Op], Op]


class Adjustments:
    """Each gives the op that takes the place of one, and may emit others before it."""

    def __init__(self) -> None:
        self._by_type: dict[str, list[_Adjustment]] = {}

    def __call__(self, *op_types: str) -> Callable[[_Adjustment], _Adjustment]:
        def register(adjustment: _Adjustment) -> _Adjustment:
            for op_type in op_types:
                self._by_type.setdefault(op_type, []).append(adjustment)
            return adjustment

        return register

    def apply(self, g: Emitter, op: Op) -> Op:
        for adjust in self._by_type.get(op.type, ()):
            op = adjust(g, op)
        return op
