"""Compiling a part of a kernel once, for all the kernels in which it differs only by values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec

from ort_core.provider import DType
from ort_cpu.codegen.function import Function
from ort_cpu.codegen.values import Ptr, Val
from ort_cpu.kernels.base import Leaf, mapped

_Arguments = ParamSpec("_Arguments")


def outlined(
    write: Callable[Concatenate[Function, _Arguments], None],
) -> Callable[Concatenate[Function, _Arguments], None]:
    """What `write` writes becomes a function, which is called in its place.

    The pointers and integer values among its arguments, in tuples and dataclasses too, become the
    parameters. All else is built in, so pass a size through `f.index` to share the code across it.
    """

    def call(f: Function, /, *arguments: _Arguments.args, **_: _Arguments.kwargs) -> None:
        values: list[Val | Ptr] = []

        def abstracted(leaf: Any) -> Any:
            if not isinstance(leaf, Val | Ptr):
                return leaf
            values.append(leaf)
            return _Parameter(leaf.dtype, isinstance(leaf, Ptr))

        f.run(_Part(write, mapped(arguments, abstracted)), *values)

    return call


@dataclass(frozen=True)
class _Part:
    template: Callable[..., None]
    arguments: tuple[Any, ...]

    def write(self, f: Function) -> None:
        def declared(leaf: Any) -> Any:
            if not isinstance(leaf, _Parameter):
                return leaf
            if leaf.is_pointer:
                return f.pointer_parameter(leaf.dtype)
            return f.integer_parameter().to(leaf.dtype)

        self.template(f, *mapped(self.arguments, declared))


@dataclass(frozen=True)
class _Parameter(Leaf):
    dtype: DType
    is_pointer: bool
