"""Cases and checks that the tests of both back ends share."""

import contextlib
import dataclasses
import functools
import itertools
import re

import numpy as np
import pytest

from ort_core.testing.node_tests import node_tests
from ort_dml.webgpu import device, dispatches, tuning
from plugins.dml.tests.stand_in.windows import directml, standing_in
from tests.models import one_op, oracle, random, session

NO_FALLBACK = {"session.disable_cpu_ep_fallback": 1}
STALE = 7_000_000
VARIANTS = "gpu", "software", "directml"

FAMILIES = {
    "convolution": "Conv ConvInteger ConvTranspose QLinearConv",
    "products": "Gemm MatMul MatMulInteger QLinearMatMul",
    "pooling": """AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool
        MaxUnpool""",
    "normalization": """BatchNormalization GroupNormalization InstanceNormalization LRN
        LayerNormalization LpNormalization MeanVarianceNormalization RMSNormalization""",
    "softmax": "Hardmax LogSoftmax Softmax",
    "reductions": """ArgMax ArgMin CumProd CumSum ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp
        ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare""",
    "functions": """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor IsInf
        IsNaN Log Log1p Neg Reciprocal Round Sign Sin Sinh Sqrt Tan Tanh""",
    "activations": """Celu Clip Elu GeGLU Gelu HardSigmoid HardSwish LeakyRelu Mish PRelu Relu Selu
        Shrink Sigmoid Softplus Softsign SwiGLU Swish ThresholdedRelu""",
    "arithmetic": "Add Div Max Mean Min Mod Mul Pow Sub Sum",
    "logic": """And BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Equal Greater GreaterOrEqual
        Less LessOrEqual Not Or Where Xor""",
    "resize": "Resize Upsample",
    "gather": "Gather GatherElements GatherND",
    "layout": """Concat DepthToSpace Expand Flatten Pad Reshape Slice SpaceToDepth Split Squeeze
        Tile Transpose Trilu Unsqueeze""",
    "conversion": "Cast CastLike DequantizeLinear DynamicQuantizeLinear QuantizeLinear",
}
_DTYPES = {"float32", "float16", "int32", "int8", "uint8", "bool", "int64"}
_NOT_FOR_INT64 = {*FAMILIES["arithmetic"].split(), "BitShift", "BitwiseAnd", "BitwiseNot"}
_NOT_FOR_INT64 -= {"Add", "Sub"}

OVERHANG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"

all_node_tests = functools.cache(node_tests)


@contextlib.contextmanager
def variant(name, number=0):
    """The `providers` for the webgpu back end with a tuning, or for DirectML's stand-in."""
    if name == "directml":
        with standing_in():
            yield directml()
        return
    if not device.adapters():
        pytest.skip("there is no WebGPU adapter: install a GPU driver or mesa-vulkan-drivers")
    chosen = tuning.GPU if name == "gpu" else tuning.SOFTWARE
    tilings = {kind: (each[number % len(each)],) for kind, each in chosen.tilings.items()}
    limit = tuning.SOFTWARE.loop_limit  # lavapipe's
    chosen = dataclasses.replace(chosen, tilings=tilings, loop_limit=limit)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuning, "tuning_for", lambda _: chosen)
        with_stale_memory(patch)
        yield [("DmlExecutionProvider", {"backend": "webgpu", "allow_software_adapter": "1"})]


def with_stale_memory(patch):
    """Each workgroup finds large numbers in its memory, which wgpu does not clear."""
    joined = dispatches._joined

    def stale(kernels):
        dispatch, fills = joined(kernels), ""
        arrays = re.findall(r"var<workgroup> (\w+): array<(.+), (\d+)>;", dispatch.code)
        for name, kind, count in arrays:
            store = f"{name}[i] = {kind}({STALE})"
            if "atomic" in kind:
                store = f"atomicStore(&{name}[i], {STALE})"
            fills += f"for (var i = lane; i < {count}u; i += {dispatch.size}u) {{ {store}; }}\n"
        start = "let group = p.v0"
        code = dispatch.code.replace(start, f"{fills}workgroupBarrier();\n{start}")
        assert code != dispatch.code
        return dataclasses.replace(dispatch, code=code) if arrays else dispatch

    patch.setattr(dispatches, "_joined", stale)


def family_tests(family, supported=True):
    """ONNX's node tests of the family whose types the provider takes, or else the others."""

    def has_supported_types(test):
        dtypes = [value.dtype.name for value in (*test.feeds.values(), *test.expected)]
        return _DTYPES.issuperset(dtypes) and not (
            test.op_type in _NOT_FOR_INT64 and dtypes[0] == "int64"
        )

    return [
        test
        for test in all_node_tests()
        if test.op_type in FAMILIES[family].split()
        and "expanded" not in test.name
        and test.name != OVERHANG
        and has_supported_types(test) == supported
    ]


def _windowed(kernel, pads, **attributes):
    return {"kernel_shape": kernel, "pads": pads, **attributes}


POOLS = {
    "global-32x32": ((1, 1, 32, 32), None),
    **{
        f"global-{batch}x{channels}x{side}": ((batch, channels, side, side), None)
        for batch, channels, side in itertools.product((1, 3), (255, 256), (7, 8))
    },
    **{
        f"{name}-{'counted' if counted else 'uncounted'}": (
            shape,
            _windowed(kernel, pads, strides=strides, count_include_pad=counted),
        )
        for name, shape, kernel, pads, strides in [
            ("1d", (2, 5, 17), [3], [1, 2], [2]),
            ("2d", (2, 8, 9, 11), [3, 4], [1, 2, 2, 1], [2, 1]),
            ("3d", (1, 3, 5, 7, 9), [2, 3, 4], [1, 1, 2, 0, 2, 1], [1, 2, 3]),
        ]
        for counted in (0, 1)
    },
    "ceil": (
        (1, 6, 10, 11),
        _windowed([3, 3], [1, 0, 0, 0], strides=[3, 3], ceil_mode=1, count_include_pad=1),
    ),
    "large": ((1, 4, 300, 200), _windowed([5, 5], [2, 2, 2, 2], strides=[2, 2])),
    "whole-image": ((2, 3, 32, 32), _windowed([32, 32], [0, 0, 0, 0])),
}


def quantized_pool(shape, attributes, channels_last, dtype, zero_points=(101, 97)):
    shape = (shape[0], *shape[2:], shape[1]) if channels_last else shape
    zeros = [zero and zero + np.iinfo(dtype).min for zero in zero_points]
    x_zero, y_zero = (None if zero is None else dtype(zero) for zero in zeros)
    operands = np.float32(0.11), x_zero, np.float32(0.09), y_zero
    return one_op(
        "QLinearAveragePool" if attributes else "QLinearGlobalAveragePool",
        random(*shape, dtype=dtype),
        *operands,
        constant=[1, 2, 3, 4],
        domain="com.microsoft",
        channels_last=channels_last,
        **(attributes or {}),
    )


def check_within_a_step(source, feeds, providers, expected=None):
    (ours,) = session(source, providers, NO_FALLBACK).run(None, feeds)
    (theirs,) = oracle(source, feeds) if expected is None else expected
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert np.abs(ours.astype(int) - theirs).max() <= 1
