"""Writing one kernel in WGSL.

Fixed sizes and strides are literals and free ones are uniforms, so that any shape runs the same
pipeline. Offsets are u32, and wrap around for negative steps. A kernel's own names start with `$`,
which becomes a prefix when kernels are joined into a shader. Workgroup memory starts with any
values: wgpu does not clear it, though WGSL says that it is.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ort_core.provider import Expr
from ort_core.provider.expr import INPUT, walk
from ort_core.provider.loops import LOOKUP
from ort_core.provider.shapes import Dim, Shape, ceil_div
from ort_core.provider.strides import collapse
from ort_dml.webgpu.expressions import statements, wrapped
from ort_dml.webgpu.plan import STATUS_BYTES, Failure
from ort_dml.webgpu.storage import BOOL, F16, F32, I32, NARROW_VECTORS, U32, Buffer, View, wgsl_type

WORKGROUP_SIZE = 64
_SMALL = 8  # up to which a size is always a literal
STATUS = Buffer(U32, STATUS_BYTES // 4)

Coordinates = Sequence[str | None]
"""A coordinate of None is 0."""


@dataclass(frozen=True)
class Binding:
    buffer: Buffer
    element: str
    is_written: bool = False


@dataclass(frozen=True)
class Kernel:
    """`code` has `fn $main(group, lane)`, whose loops run `iterations` times in all.

    It runs at the sizes where `condition` is 1. One that `is_light` may share a dispatch.
    """

    code: str
    uniforms: tuple[Dim, ...]
    bindings: tuple[Binding, ...]
    size: int
    groups: Dim
    iterations: Dim
    node: int
    scratch: tuple[str, ...]
    is_light: bool = True
    condition: Dim = 1
    follows: tuple[Buffer, ...] = ()  # what it writes must have been written by others first


class Shader:
    """In one that `is_costly` to compile, most numbers are uniforms, so that layers share it."""

    def __init__(self, node: int, is_costly: bool = False) -> None:
        self._node, self._is_costly = node, is_costly
        self._uniforms: list[Dim] = []
        self._bindings: dict[Binding, int] = {}
        self._declarations: dict[str, None] = {}
        self._scratch: dict[str, None] = {}

    def uniform(self, dim: Dim) -> str:
        """For a number that should not make the code differ, even if it is fixed."""
        if isinstance(dim, int) or dim not in self._uniforms:
            self._uniforms.append(dim & 0xFFFFFFFF if isinstance(dim, int) else dim)
            return f"$u{len(self._uniforms) - 1}"
        return f"$u{self._uniforms.index(dim)}"

    def size(self, dim: Dim) -> str:
        if isinstance(dim, int) and (not self._is_costly or 0 <= dim <= _SMALL):
            return f"{dim & 0xFFFFFFFF}u"
        return self.uniform(dim)

    def long(self, dim: Dim) -> str:
        return f"vec2u({self.size(dim)}, {self.size(dim // (1 << 32))})"

    def declare(self, text: str) -> None:
        self._declarations[text] = None

    def scratch(self, element: str, count: int) -> str:
        """An array in workgroup memory. The kernels of one dispatch use the same one."""
        name = f"scratch_{element.replace('<', '').rstrip('>')}_{count}"
        self._scratch[f"var<workgroup> {name}: array<{element}, {count}>;"] = None
        return name

    def function(self, signature: str, body: str) -> str:
        """Declare a function, and return its name."""
        name = f"$f{len(self._declarations)}"
        self.declare(f"fn {name}{signature} {{\n{body}\n}}")
        return name

    def bind(self, buffer: Buffer | None, element: str, is_written: bool = False) -> str:
        assert buffer is not None
        binding = Binding(buffer, element, is_written)
        return f"$b{self._bindings.setdefault(binding, len(self._bindings))}"

    def fail(self, failure: Failure, value: str = "vec2u()", size: str = "0u") -> str:
        """The statement that fails the run."""
        status = self.bind(STATUS, "atomic<u32>", True)
        words = f"{failure.value}u", self.uniform(self._node), f"{value}.x", f"{value}.y", size
        stores = " ".join(f"atomicStore(&{status}[{n}], {w});" for n, w in enumerate(words))
        return f"if (atomicExchange(&{status}[7], 1u) == 0u) {{ {stores} }}"

    def offset(self, view: View, at: Coordinates) -> str:
        pairs = zip(at, view.shape, view.strides, strict=True)
        terms = [f"{c} * {self.size(step)}" for c, n, step in pairs if c and n != 1 and step != 0]
        return f"({' + '.join([self.uniform(view.offset), *terms])})"

    def read(self, view: View, offset: str) -> str:
        """The element of the view's buffer at `offset`."""
        assert view.buffer is not None
        stored = view.buffer.dtype
        if stored.itemsize >= 4:
            element = f"{self.bind(view.buffer, wgsl_type(stored))}[{offset}]"
        else:
            words, count = self.bind(view.buffer, "u32"), 4 // stored.itemsize
            bits = f"{words}[{offset} / {count}u] >> ({offset} % {count}u * {32 // count}u)"
            if stored == F16:
                return f"from_half({bits})"
            element = f"i32(({bits}) & 255u)" if stored == BOOL else wrapped(f"i32({bits})", stored)
        return f"({element} != 0)" if view.dtype == BOOL else element

    def load(self, view: View, at: Coordinates) -> str:
        if view.buffer is not None:
            return self.read(view, self.offset(view, at))
        value = self.long(view.offset)
        for c, step in zip(at, view.strides, strict=True):
            if c and step != 0:
                term = f"vec2u({c}, 0u)"
                term = term if step == 1 else f"long_product({term}, {self.long(step)})"
                value = f"long_sum({value}, {term})"
        return value

    def store(self, view: View, at: Coordinates, value: str) -> str:
        assert view.buffer is not None and view.buffer.dtype.itemsize >= 4
        element = wgsl_type(view.buffer.dtype)
        name = self.bind(view.buffer, element, True)
        return f"{name}[{self.offset(view, at)}] = {element}({value});"

    def read_four(self, view: View, offset: str) -> str:
        """Where the view `has_vectors`."""
        element, widened, _ = _vector_forms(view)
        return widened.format(f"{self.bind(view.buffer, element)}[{offset} >> 2u]")

    def store_four(self, view: View, at: Coordinates, values: str) -> str:
        element, _, narrowed = _vector_forms(view)
        name = self.bind(view.buffer, element, True)
        return f"{name}[{self.offset(view, at)} >> 2u] = {narrowed.format(values)};"

    def quads(self, view: View, axis: int, less: str = "", may_overrun: bool = False) -> str:
        """A function `(start, first)` for four neighbours along `axis`, each `less` a number.

        `start` is the offset of the axis's first element, and `first` a multiple of 4 which is
        within the axis unless it `may_overrun`. Elements past the end are 0.
        """
        assert view.buffer is not None
        kind, size, step = f"vec4<{wgsl_type(view.dtype)}>", view.shape[axis], view.strides[axis]
        end, less = self.size(size), less and f" - {less}"
        is_whole = size % 4 == 0
        if view.has_vectors(axis):
            first = f"min(first, {end} - 4u)" if may_overrun else "first"
            body = f"let x = {self.read_four(view, f'(start + {first})')}{less};"
        else:
            elements = ", ".join(self.read(view, f"at.{lane}") for lane in "xyzw")
            body = f"""let places = min(first + vec4u(0, 1, 2, 3), vec4u({end} - 1u));
let at = start + places * {self.size(step)};
let x = {kind}({elements}){less};"""
        inside = f"first + vec4u(0, 1, 2, 3) < vec4u({end})"
        result = "x" if is_whole and not may_overrun else f"select({kind}(), x, {inside})"
        return self.function(f"(start: u32, first: u32) -> {kind}", f"{body}\nreturn {result};")

    def unravel(self, index: str, sizes: Shape, stem: str) -> tuple[str, list[str]]:
        """Statements that turn a row-major index into coordinates, and the coordinates' names."""
        names, lines = [f"{stem}{axis}" for axis in range(len(sizes))], []
        for name, size in zip(names[:0:-1], map(self.size, sizes[:0:-1]), strict=True):
            lines.append(f"let {name}_up = {index} / {size};")
            lines.append(f"let {name} = {index} - {name}_up * {size};")
            index = f"{name}_up"
        return "\n".join([*lines, *(f"let {name} = {index};" for name in names[:1])]), names

    def coordinates(self, index: str, view: View) -> tuple[str, list[str]]:
        """As `unravel`, for an index that counts the view's elements as they lie in memory."""
        order = view.order
        code, names = self.unravel(index, view.transposed(order).shape, "c")
        return code, [names[order.index(axis)] for axis in range(len(order))]

    def evaluate(
        self, root: Expr, known: dict[Expr, str], views: Sequence[View], at: Coordinates
    ) -> str:
        """Statements for `root`, whose inputs are `views` at the coordinates `at`."""

        def load(expr: Expr, arguments: Sequence[str]) -> str:
            if expr.primitive == INPUT:
                return self.load(views[expr.payload], at)
            if expr.primitive == LOOKUP:
                return self._looked_up(views[expr.payload], at, arguments[0])
            body = f"if (f32(i32(x)) != x) {{ {self.fail(Failure.EXPONENT)} }}\nreturn x;"
            return f"{self.function('(x: f32) -> f32', body)}({arguments[0]})"

        for expr in walk([root], known) if self._is_costly else ():
            if expr.value and expr.dtype in (F32, I32):
                bits = self.uniform(int(expr.value.view(U32)))
                known[expr] = f"bitcast<{wgsl_type(expr.dtype)}>({bits})"
        return statements(root, known, load)

    def _looked_up(self, table: View, at: Coordinates, index: str) -> str:
        step, size = table.lookup
        place = f"{self.position(size)}({index})"
        if table.buffer is None:
            moved = f"long_product(vec2u({place}, 0u), {self.long(step)})"
            return f"long_sum({self.load(table, at)}, {moved})"
        return self.read(table, f"({self.offset(table, at)} + {place} * {self.size(step)})")

    def position(self, size: Dim) -> str:
        """A function from an int64 index to its place. A bad one fails the run, and gives 0."""
        body = f"""let size = {self.size(size)};
let place = select(index, long_sum(index, vec2u(size, 0u)), i32(index.y) < 0);
if (place.y == 0u && place.x < size) {{ return place.x; }}
{self.fail(Failure.INDEX, "index", "size")}
return 0u;"""
        return self.function("(index: vec2u) -> u32", body)

    def each(self, count: Dim, body: str, iterations: Dim = 0) -> Kernel:
        """Run `body` for each `index` below `count`."""
        start = f"let index = group * {WORKGROUP_SIZE}u + lane;"
        body = f"{start}\nif (index >= {self.uniform(count)}) {{ return; }}\n{body}"
        return self.each_group(ceil_div(count, WORKGROUP_SIZE), WORKGROUP_SIZE, body, iterations)

    def each_group(self, count: Dim, size: int, body: str, iterations: Dim = 0) -> Kernel:
        """Run `body` for each `group` below `count`, and each `lane` below `size`."""
        code = "\n".join([*self._declarations, f"fn $main(group: u32, lane: u32) {{\n{body}\n}}"])
        uniforms, bindings = tuple(self._uniforms), tuple(self._bindings)
        return Kernel(
            code, uniforms, bindings, size, count, iterations, self._node, (*self._scratch,)
        )


def _vector_forms(view: View) -> tuple[str, str, str]:
    assert view.buffer is not None
    stored = view.buffer.dtype
    return NARROW_VECTORS.get(stored) or (f"vec4<{wgsl_type(stored)}>", "{}", "{}")


def lines(parts: Iterable[str]) -> str:
    return "\n".join(parts)


def collapsed(views: Sequence[View], *runs: Sequence[int]) -> tuple[list[Shape], list[View]]:
    """`views`, which have one shape, with as few axes as can be for each run of their axes."""
    sizes: list[Shape] = []
    strides: list[Shape] = [()] * len(views)
    for axes in runs:
        steps = [[view.strides[axis] for axis in axes] for view in views]
        shape, found = collapse([views[0].shape[axis] for axis in axes], steps)
        sizes.append(shape)
        strides = [before + own for before, own in zip(strides, found, strict=True)]
    whole = tuple(size for shape in sizes for size in shape)
    pairs = zip(views, strides, strict=True)
    return sizes, [View(v.buffer, v.dtype, whole, steps, v.offset, v.lookup) for v, steps in pairs]
