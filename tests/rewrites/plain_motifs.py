"""Motifs that fit any float tensor. Each takes a sketch and a tensor, and returns a tensor.

Each choice that a rewrite or a fusion tests is drawn at random, so that a motif lands on the
pattern or just beside it.
"""

import numpy as np

from tests.rewrites.sketch import Abandoned

UNARY = "Abs Elu Erf Gelu HardSigmoid HardSwish LeakyRelu Neg Relu Sigmoid Sin Softplus Tanh"
REDUCTIONS = "Sum Mean Max Min L1 L2 SumSquare"


def flags(s):
    return lambda shape: s.numbers.random(shape) < 0.7


def elementwise(s, x):
    start = x
    for _ in range(s.pick(1, 1, 2, 3, 6)):
        other = start if s.chance(0.3) else s.operand(x)
        match s.rng.randrange(8):
            case 0 | 1 | 2:
                x = s.op(s.pick(*UNARY.split()), x)
            case 3 | 4:
                x = s.op(s.pick("Add", "Sub", "Mul", "Max", "Min"), *s.pick((x, other), (other, x)))
            case 5:
                x = s.op("Div", x, s.op("Add", s.op("Abs", other), 0.5))
            case 6:
                x = s.op("Where", s.operand(x, flags(s)), x, other)
            case 7:
                x = s.pick(lambda x: s.op("Clip", x, -1.0, 2.0), lambda x: s.op("Pow", x, 2.0))(x)
    return x


def long_chain(s, x):
    """More nodes and more inputs than one loop takes."""
    for _ in range(s.pick(13, 26)):
        x = s.op("Tanh", s.op("Add", x, s.operand(x)))
    return x


def near_no_op(s, x):
    match s.rng.randrange(7):
        case 0:
            one = np.full(s.pick((), (1,), (1,) * (x.rank + 1), (2,) + (1,) * x.rank), 1, "f4")
            return s.op("Mul", *s.pick((x, one), (one, x)))
        case 1:
            return s.op(s.pick("Mul", "Div", "Add", "Sub"), x, s.pick(1.0, 0.0, 1.001) or 1e-3)
        case 2:
            return s.op("Cast", s.op("Cast", x, to=s.pick(1, 11)), to=1)
        case 3:
            start, end, step = s.pick((0, 2**63 - 1, 1), (0, 3, 1), (-1, -(2**63), -1), (-4, 4, 1))
            return s.op("Slice", x, [start], [end], [s.axis(x)], [step])
        case 4:
            return s.op("Expand", x, [s.pick(1, 1, 2)] + [1] * s.pick(0, x.rank))
        case 5:
            return s.op("Reshape", x, s.op("Shape", x), allowzero=s.pick(0, 1))
    return s.op(s.pick("Identity", "Dropout"), x)


def repeated(s, x):
    """Nodes that merge only if their attributes are equal too."""
    twins = (s.op("LeakyRelu", x, alpha=s.pick(0.1, 0.5)) for _ in range(2))
    return s.op(s.pick("Add", "Mul"), *twins)


def transposed(s, x):
    if x.rank < 2:
        raise Abandoned
    return s.op("Transpose", x, perm=s.rng.sample(range(x.rank), x.rank))


def reshaped(s, x):
    axis = s.axis(x) % x.rank
    match s.rng.randrange(5):
        case 0:
            return s.op("Flatten", x, axis=axis)
        case 1:
            return s.op("Reshape", x, [0] * axis + [-1])
        case 2:
            spaced = s.op("Unsqueeze", x, [axis])
            return s.op("Squeeze", elementwise(s, spaced), [axis]) if s.chance(0.5) else spaced
        case 3:
            size = x.size(axis)
            parts = s.pick(*(n for n in (1, 2, 3, 4) if size % n == 0))
            before, after = s.op("Shape", x, end=axis), s.op("Shape", x, start=axis + 1)
            return s.op("Reshape", x, s.op("Concat", before, [parts, size // parts], after, axis=0))
    backwards = s.op("Slice", s.op("Shape", x), [-1], [-9], [0], [-1])
    return s.op("Reshape", x, backwards, allowzero=1)


def sliced(s, x):
    axis = s.axis(x)
    match s.rng.randrange(4):
        case 0:
            start, end, step = s.pick(
                (1, 99, 1), (0, -1, 1), (-3, 2**31, 1), (1, 9, 2), (-2, -99, -1), (7, 0, -3)
            )
            return s.op("Slice", x, [start], [end], [axis], [step])
        case 1:
            half = s.op("Div", s.op("Gather", s.op("Shape", x), [axis]), [2])
            low, high = s.op("Slice", x, [0], half, [axis]), s.op("Slice", x, half, [2**62], [axis])
            return s.op("Concat", s.op("Neg", high), low, axis=axis)
        case 2:
            first, second = s.op("Split", x, axis=axis, num_outputs=2, outputs=2)
            return (
                s.op("Mul", first, s.op("Sigmoid", second)) if first.dims == second.dims else second
            )
    size = x.size(axis)
    if not size:
        raise Abandoned
    shape = s.pick((), (1,), (3,), (2, 2))
    indices = s.pick(s.input, lambda dims, make: s.constant(make(dims)))
    return s.op(
        "Gather", x, indices(shape, lambda d: s.numbers.integers(-size, size, d)), axis=axis
    )


def grown(s, x):
    axis = s.axis(x) % x.rank
    match s.rng.randrange(5):
        case 0:
            extra = s.input([s.free_dim(1, 2, 5) if a == axis else d for a, d in enumerate(x.dims)])
            parts = [x, extra, s.op("Relu", x), x][: s.pick(2, 3, 4)]
            return s.op("Concat", *s.rng.sample(parts, len(parts)), axis=axis)
        case 1:
            return s.op("Tile", x, [s.pick(1, 1, 2) for _ in x.dims])
        case 2:
            return s.op("Expand", s.op("Unsqueeze", x, [axis]), [3] + [1] * (x.rank - axis))
        case 3:
            pads = [s.pick(0, 1, 2, -1), s.pick(0, 1, 3)]
            return s.op("Pad", x, pads, s.pick(0.0, 1.5), [axis])
    if x.size(axis) < 3:
        raise Abandoned
    pads = [s.pick(0, 1, 2), s.pick(0, 2)]
    return s.op("Pad", x, pads, None, [axis], mode=s.pick("edge", "reflect", "wrap"))


def positional(s, x):
    """Values that come from shapes."""
    length = s.op("Gather", s.op("Shape", x), np.int64(-1))
    match s.rng.randrange(4):
        case 0:
            return s.op("Trilu", x, np.int64(s.pick(-1, 0, 2)), upper=s.pick(0, 1))
        case 1:
            steps = s.op("Range", np.int64(0), length, np.int64(1))
            return s.op("Add", x, s.op("Cast", s.op("Mod", steps, [3]), to=1))
        case 2:
            return s.op("CumSum", x, np.int64(s.axis(x)), reverse=s.pick(0, 1))
    filled = s.op("ConstantOfShape", s.op("Shape", x), value=np.float32([2]))
    return s.op("Div", s.op("Add", x, filled), s.op("Add", s.op("Cast", length, to=1), 1.0))


def some_axes(s, x):
    if s.chance(0.6):
        return [s.pick(-1, x.rank - 1)]
    return sorted({s.axis(x) % x.rank for _ in range(s.pick(1, 2, 3))})


def reduced(s, x):
    if not all(x.arrays[run].size for run in s.runs) and s.chance(0.5):
        kind = "Sum"
    else:
        kind = s.pick(*REDUCTIONS.split())
        s.runs &= {0} | {run for run in s.runs if x.arrays[run].size}
    keeps = s.pick(0, 1, 1)
    y = s.op(f"Reduce{kind}", x, some_axes(s, x), keepdims=keeps)
    y = s.op("Tanh", s.op("Mul", y, 0.1)) if s.chance(0.5) else y
    return s.op(s.pick("Sub", "Mul"), x, y) if s.chance(0.6) else y


def spelt_out(s, x):
    """A normalisation or a softmax, whose two reductions may differ in their axes."""
    first = some_axes(s, x)
    second = first if s.chance(0.7) else some_axes(s, x)
    s.runs &= {0} | {run for run in s.runs if x.arrays[run].size}
    if s.chance(0.5):
        centred = s.op("Sub", x, s.op("ReduceMean", x, first)) if s.chance(0.7) else x
        variance = s.op("ReduceMean", s.op("Pow", centred, 2.0), second)
        y = s.op("Div", centred, s.op("Sqrt", s.op("Add", variance, 0.05)))
        return s.op("Add", s.op("Mul", y, s.operand(y)), s.operand(y))
    x = s.op("Tanh", x)
    shifted = s.op("Sub", x, s.op(s.pick("ReduceMax", "ReduceMax", "ReduceMin"), x, first))
    powers = s.op("Exp", shifted)
    total = s.op("ReduceSum", powers, second)
    if s.chance(0.5):
        return s.op("Div", powers, total)
    return s.op("Sub", s.pick(shifted, shifted, x), s.op("Log", total))


def normalized(s, x):
    axis = s.pick(-1, -1, s.axis(x))
    if s.chance(0.5):
        return s.op(s.pick("Softmax", "LogSoftmax"), x, axis=axis)
    shape = [x.size(a) for a in range(axis % x.rank, x.rank)]
    if s.chance(0.4):
        return s.op("RMSNormalization", x, s.normal(shape), axis=axis, epsilon=0.05)
    bias = s.pick(None, s.normal(shape))
    return s.op("LayerNormalization", x, s.normal(shape), bias, axis=axis, epsilon=0.05)


def product(s, x):
    depth, columns = x.size(-1), s.pick(1, 3, 16, 33, 70, 130)
    scale = max(depth, 1) ** -0.5

    def weights(*shape):
        return (
            s.input(shape, lambda d: s.normal(d, scale))
            if s.chance(0.3)
            else s.normal(shape, scale)
        )

    match s.rng.randrange(6):
        case 0 if x.rank == 2:
            flip_a, flip_b = s.pick(0, 1), s.pick(0, 1)
            a = s.op("Transpose", x) if flip_a else x
            b = weights(*(depth, columns)[:: -1 if flip_b else 1])
            c = s.pick(None, s.normal(columns), s.normal((1, 1)), s.input([x.dims[0], columns]))
            factors = {"alpha": s.pick(1.0, 0.5), "beta": s.pick(1.0, 0.0, -2.0)}
            y = s.op("Gemm", a, b, c, transA=flip_a, transB=flip_b, **factors)
        case 1:
            y = s.op("MatMul", x, weights(*s.pick((depth,), (1, depth, columns), (2, 1, depth, 3))))
        case 2 if x.rank > 1:
            swap = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
            y = s.op("Mul", s.op("MatMul", x, s.op("Transpose", s.op("Tanh", x), perm=swap)), scale)
        case 3 if x.rank > 1:
            y = s.op("MatMul", s.normal((columns, x.size(-2)), 0.3), x)
        case _:
            y = s.op("MatMul", x, weights(depth, columns))
    return elementwise(s, y) if s.chance(0.7) else y


def through_a_sequence(s, x):
    axis, flag = s.axis(x), s.pick(0, 1)
    if s.chance(0.5):
        join = f"ConcatFromSequence<axis={axis}, new_axis={flag}>"
        return s.chain(x, f"l = SequenceConstruct(x, x) y = {join}(l)")
    numbers = f"{number('n', s.pick(2, 3))} {number('i', s.pick(0, 1, -1))}"
    split = s.pick(f"<axis={axis}, keepdims={flag}>(x)", f"<axis={axis}>(x, n)")
    return s.chain(x, f"{numbers} l = SplitToSequence{split} y = SequenceAt(l, i)")


def branched(s, x):
    """A few turns of a loop, or a choice that depends on a size."""
    if s.chance(0.5):
        head = "g (int64 i, bool go, float[] v) => (bool on, float[] w)"
        body = "{on = Identity(go) u = Mul(v, x) w = Tanh(u)}"
        return s.chain(x, f"{number('n', s.pick(0, 1, 3))} y = Loop<body={head} {body}>(n, , x)")
    test = f"n = Size(x) {number('m', x.example.size)} c = {s.pick('Equal', 'Less')}(n, m)"
    first, second = "a () => (float[] p) {p = Relu(x)}", "b () => (float[] q) {q = Neg(x)}"
    return s.chain(x, f"{test} y = If<then_branch={first}, else_branch={second}>(c)")


def number(name, value):
    return f"{name} = Constant<value_int={value}>()"


PLAIN_MOTIFS = [
    *[elementwise, transposed, reshaped, sliced, grown, reduced, spelt_out, product] * 3,
    *[near_no_op, normalized, positional] * 2,
    branched,
    long_chain,
    through_a_sequence,
    repeated,
]
