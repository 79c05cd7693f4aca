"""Attention for many queries, as two products of tiles in workgroup memory.

An invocation has `rows` queries. Of a tile's keys it scores four, and of the values' columns it
sums a share. Both lie `across` apart, so that neighbours read different banks.
"""

from __future__ import annotations

from ort_core.provider.shapes import ceil_div, product
from ort_dml.webgpu.kernels.scores import Scores
from ort_dml.webgpu.shader import Kernel, lines
from ort_dml.webgpu.storage import View


def _arrays(a: Scores) -> dict[str, int]:
    """The vectors of each array. The keys' tile also takes the values."""
    t, (depth, size) = a.tiling, a.sizes
    height = t.lanes // t.across * t.rows
    return {
        "queries": height * (depth | 1),
        "tile": 4 * t.across * max(depth | 1, size + -size % t.across),
        "weights": height * (t.across + 1),
    }


def memory_of(a: Scores) -> int:
    return 16 * sum(_arrays(a).values()) + 4 * a.tiling.lanes * a.tiling.rows + 64


def _place(first: int, width: int) -> str:
    """The row and the column of a tile's element that an invocation loads."""
    return f"let m = (lane + {first}u) / {width}u; let d = (lane + {first}u) % {width}u;"


def tiled(a: Scores) -> Kernel:
    s, t, (*batch, queries, _), (depth, size) = a.s, a.tiling, a.out.shape, a.sizes
    down, keys, pitch, own = t.lanes // t.across, 4 * t.across, depth | 1, -(-size // t.across)
    height, wide, rows, four = down * t.rows, own * t.across, range(t.rows), range(4)
    grid = *batch, ceil_div(queries, height)
    code, (*_, top) = s.unravel("group", grid, "g")
    for name, count in _arrays(a).items():
        s.declare(f"var<workgroup> ${name}: array<vec4f, {count}>;")
    s.declare(f"var<workgroup> $shares: array<f32, {t.lanes * t.rows}>;")
    s.declare("var<workgroup> $bounds: array<atomic<u32>, 2>;")
    s.declare("var<workgroup> $range: vec2u;")
    q, k, v = (s.quads(x, len(batch) + 1) for x in (a.q, a.k, a.v))
    last_query = s.size(queries - 1)

    def fetched(name: str, count: int, width: int, element: str) -> str:
        """The invocation's part of a tile of `count` rows, into registers."""
        return lines(
            f"var {name}{n} = vec4f();\n{{ {_place(n, width)} {element.format(f'{name}{n}')} }}"
            for n in range(0, count * width, t.lanes)
        )

    def placed(name: str, count: int, width: int, array: str, pitch: int) -> str:
        target = f"${array}[m * {pitch}u + d]"
        return lines(
            f"{{ {_place(n, width)} if (m < {count}u) {{ {target} = {name}{n}; }} }}"
            for n in range(0, count * width, t.lanes)
        )

    def of_key(function: str, view: View) -> str:
        start = s.offset(view, [*a.at, "(first + m)", None])
        return f"if (first + m < range.y) {{{{ {{}} = {function}({start}, d * 4u); }}}}"

    def shares(r: int) -> list[str]:
        return [f"$shares[y * {t.across}u + {r * t.lanes + n}u]" for n in range(t.across)]

    def scores(r: int) -> str:
        names = [f"{r}_{j}" for j in four]
        found = lines(a.score(r, f"key{j}", f"dot{r}_{j}", names[j]) for j in four)
        tests = (f"counts{n} & is_key{j} & (score{n} > high{r})" for j, n in enumerate(names))
        higher = (
            f"high{r} = select(high{r}, score{n}, {test});"
            for n, test in zip(names, tests, strict=True)
        )
        shared = f"$shares[lane + {r * t.lanes}u] = high{r};"
        return lines([found, f"var high{r} = peak{r};", *higher, shared])

    def weights(r: int) -> str:
        each = (
            f"select(0.0, exp_nonpositive(score{r}_{j} - high{r}), counts{r}_{j} & is_key{j})"
            for j in four
        )
        return f"""{lines(f"high{r} = max(high{r}, {share});" for share in shares(r))}
let kept{r} = exp_nonpositive(peak{r} - high{r});
let weights{r} = vec4({", ".join(each)});
$weights[(y + {r * down}u) * {t.across + 1}u + x] = weights{r};
peak{r} = high{r};
total{r} = total{r} * kept{r} + dot(weights{r}, vec4f(1.0));
{lines(f"sum{r}_{d} *= kept{r};" for d in range(own))}"""

    def weighted(j: int, d: int) -> str:
        value = f"let u{j}_{d} = $tile[i * {wide}u + x + {(j * wide + d) * t.across}u];"
        return lines([value, *(f"sum{r}_{d} += w{r}[{j}] * u{j}_{d};" for r in rows)])

    def finish(r: int) -> str:
        sums = [f"sum{r}_{d}" for d in range(own)]
        return f"""if (top + y + {r * down}u == query{r}) {{
total{r} = {" + ".join(shares(r))};
{a.normalized(r, sums)}
{lines(a.store(r, f"x + {d * t.across}u", name) for d, name in enumerate(sums))}
}}"""

    query = s.offset(a.q, [*a.at, f"min(top + m, {last_query})", None])
    dots = (f"dot{r}_{j} += a{r}.{c} * b{j}.{c};" for c in "xyzw" for r in rows for j in four)
    body = f"""{code}
let top = {top} * {height}u;
let y = lane / {t.across}u;
let x = lane % {t.across}u;
{lines(f"let query{r} = min(top + y + {r * down}u, {last_query});" for r in rows)}
{a.start("x == 0u")}
if (lane < 2u) {{ atomicStore(&$bounds[lane], 0u); }}
workgroupBarrier();
if (x == 0u) {{ atomicMax(&$bounds[0], ~start); atomicMax(&$bounds[1], end); }}
{fetched("q", height, depth, f"{{}} = {q}({query}, d * 4u);")}
{placed("q", height, depth, "queries", pitch)}
workgroupBarrier();
if (lane == 0u) {{ $range = vec2u(~atomicLoad(&$bounds[0]), atomicLoad(&$bounds[1])); }}
let range = workgroupUniformLoad(&$range);
{lines(f"var sum{r}_{d} = vec4f();" for r in rows for d in range(own))}
for (var first = range.x; first < range.y; first += {keys}u) {{
{fetched("k", keys, depth, of_key(k, a.k))}
{fetched("v", keys, size, of_key(v, a.v))}
workgroupBarrier();
{placed("k", keys, depth, "tile", pitch)}
workgroupBarrier();
{lines(f"var dot{r}_{j} = 0.0;" for r in rows for j in four)}
for (var d = 0u; d < {depth}u; d++) {{
{lines(f"let a{r} = $queries[y * {pitch}u + {r * down * pitch}u + d];" for r in rows)}
{lines(f"let b{j} = $tile[x * {pitch}u + {j * t.across * pitch}u + d];" for j in four)}
{lines(dots)}
}}
{lines(f"let is_key{j} = first + x + {j * t.across}u < range.y;" for j in four)}
{lines(f"let key{j} = min(first + x + {j * t.across}u, range.y - 1u);" for j in four)}
{lines(map(scores, rows))}
workgroupBarrier();
{placed("v", keys, size, "tile", wide)}
{lines(map(weights, rows))}
workgroupBarrier();
for (var i = 0u; i < {t.across}u; i++) {{
{lines(f"let w{r} = $weights[(y + {r * down}u) * {t.across + 1}u + i];" for r in rows)}
{lines(weighted(j, d) for j in four for d in range(own))}
}}
}}
{lines(f"$shares[lane + {r * t.lanes}u] = total{r};" for r in rows)}
workgroupBarrier();
{lines(map(finish, rows))}"""
    turns = ceil_div(a.k.shape[-2], keys) * (depth + t.across * own + 4)
    return s.each_group(product(grid), t.lanes, body, turns)
