"""Typed element-wise expressions. Equal expressions are one object."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

from ort_core.graph.types import Array, DType

Operand: TypeAlias = "Expr | float"


@dataclass(frozen=True)
class Primitive:
    """An operation on elements of one type. Calling it builds an expression.

    `numexpr` is a template such as "sqrt({0})", where numexpr computes the same for floats.
    """

    name: str
    numpy: Callable[..., Any] = field(compare=False, repr=False)
    numexpr: str | None = field(default=None, compare=False, repr=False)
    is_test: bool = False

    def __call__(self, *operands: Operand) -> Expr:
        arguments = _unified(operands)
        return make_expr(self, arguments, np.dtype(bool) if self.is_test else arguments[0].dtype)


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind not in "iu":
        return np.divide(a, b)
    return (a - np.fmod(a, b)) // b  # ONNX truncates toward zero


def _no_kernel(*_: Any) -> Any:
    raise AssertionError("the evaluator handles this primitive itself")


INPUT = Primitive("input", _no_kernel)
CONSTANT = Primitive("constant", _no_kernel)
CAST = Primitive("cast", _no_kernel)
WHERE = Primitive("where", np.where, "where({0}, {1}, {2})")
add = Primitive("add", np.add, "({0} + {1})")
subtract = Primitive("subtract", np.subtract, "({0} - {1})")
multiply = Primitive("multiply", np.multiply, "({0} * {1})")
divide = Primitive("divide", _divide, "({0} / {1})")
negative = Primitive("negative", np.negative, "(-{0})")
absolute = Primitive("absolute", np.absolute, "abs({0})")
maximum = Primitive("maximum", np.maximum, "maximum({0}, {1})")
minimum = Primitive("minimum", np.minimum, "minimum({0}, {1})")
power = Primitive("power", np.power, "({0} ** {1})")
sqrt = Primitive("sqrt", np.sqrt, "sqrt({0})")
exp = Primitive("exp", np.exp, "exp({0})")
log = Primitive("log", np.log, "log({0})")
tanh = Primitive("tanh", np.tanh, "tanh({0})")
sin = Primitive("sin", np.sin, "sin({0})")
cos = Primitive("cos", np.cos, "cos({0})")
floor = Primitive("floor", np.floor, "floor({0})")
ceil = Primitive("ceil", np.ceil, "ceil({0})")
rint = Primitive("rint", np.rint, "round({0})")
less = Primitive("less", np.less, "({0} < {1})", is_test=True)
less_equal = Primitive("less_equal", np.less_equal, "({0} <= {1})", is_test=True)
equal = Primitive("equal", np.equal, "({0} == {1})", is_test=True)
bit_and = Primitive("and", np.bitwise_and, "({0} & {1})")
bit_or = Primitive("or", np.bitwise_or, "({0} | {1})")
bit_xor = Primitive("xor", np.bitwise_xor, "({0} ^ {1})")
invert = Primitive("invert", np.invert, "(~{0})")


def _method(primitive: Primitive, swapped: bool = False) -> Callable[[Expr, Operand], Expr]:
    return lambda self, other: primitive(other, self) if swapped else primitive(self, other)


@dataclass(frozen=True, eq=False, repr=False)
class Expr:
    """Build these with `variable`, operators and primitives. `==` is identity: use `equal`.

    `payload` is an input's position or a constant's bytes.
    """

    primitive: Primitive
    arguments: tuple[Expr, ...]
    dtype: DType
    payload: Any = None

    __add__, __radd__ = _method(add), _method(add, swapped=True)
    __sub__, __rsub__ = _method(subtract), _method(subtract, swapped=True)
    __mul__, __rmul__ = _method(multiply), _method(multiply, swapped=True)
    __truediv__, __rtruediv__ = _method(divide), _method(divide, swapped=True)
    __lt__, __gt__ = _method(less), _method(less, swapped=True)
    __le__, __ge__ = _method(less_equal), _method(less_equal, swapped=True)
    __and__, __or__, __xor__ = _method(bit_and), _method(bit_or), _method(bit_xor)
    __array_ufunc__ = None

    def __neg__(self) -> Expr:
        return negative(self)

    def __abs__(self) -> Expr:
        return absolute(self)

    def __invert__(self) -> Expr:
        return invert(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return make_expr, (self.primitive, self.arguments, self.dtype, self.payload)

    def astype(self, dtype: DTypeLike) -> Expr:
        """Convert as NumPy's `astype` does."""
        if np.dtype(dtype) == self.dtype:
            return self
        if self.value is not None:
            return constant(self.value.astype(dtype), dtype)
        return make_expr(CAST, (self,), np.dtype(dtype))

    @property
    def value(self) -> Array | None:
        """The value of a constant, with rank 0."""
        if self.primitive != CONSTANT:
            return None
        return np.frombuffer(self.payload, self.dtype).reshape(())

    def __repr__(self) -> str:
        if self.primitive == INPUT:
            return f"x{self.payload}"
        return f"{self.primitive.name}{self.arguments}" if self.arguments else str(self.value)


_interned: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()


def make_expr(
    primitive: Primitive, arguments: tuple[Expr, ...], dtype: DType, payload: Any = None
) -> Expr:
    key = primitive, arguments, dtype, payload
    return _interned.get(key) or _interned.setdefault(key, Expr(*key))


def variable(position: int, dtype: DTypeLike) -> Expr:
    """The input at `position`."""
    return make_expr(INPUT, (), np.dtype(dtype), position)


def constant(value: Any, dtype: DTypeLike) -> Expr:
    with np.errstate(over="ignore"):
        array = np.asarray(value).astype(dtype)
    return make_expr(CONSTANT, (), array.dtype, array.tobytes())


def where(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
    choices = _unified((if_true, if_false))
    return make_expr(WHERE, (condition, *choices), choices[0].dtype)


def walk(roots: Iterable[Expr], known: Container[Expr] = ()) -> list[Expr]:
    """Each subexpression once, after its arguments, but not what is `known`."""
    order: dict[Expr, None] = {}
    pending = [*roots][::-1]
    opened: set[Expr] = set()
    while pending:
        expr = pending.pop()
        if expr in order or expr in known:
            continue
        if expr in opened or not expr.arguments:
            order[expr] = None
        else:
            opened.add(expr)
            pending += expr, *expr.arguments[::-1]
    return list(order)


def _unified(operands: Iterable[Operand]) -> tuple[Expr, ...]:
    operands = tuple(operands)
    dtypes = {operand.dtype for operand in operands if isinstance(operand, Expr)}
    if len(dtypes) != 1:
        raise TypeError(f"operands must have one type, not {sorted(map(str, dtypes))}")
    (dtype,) = dtypes
    return tuple(o if isinstance(o, Expr) else constant(o, dtype) for o in operands)
