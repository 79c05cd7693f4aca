"""Which operators a model becomes."""

import numpy as np
import pytest

from ort_dml.directml.backend import DirectMlBackend
from plugins.dml.tests.cases import NO_FALLBACK, POOLS, quantized_pool
from plugins.dml.tests.stand_in.windows import directml
from tests.models import check, model, node, random, session


@pytest.fixture
def operators(monkeypatch, windows):
    """Those of each schedule that is compiled."""
    seen, load = [], DirectMlBackend.load

    def recording(backend, schedule):
        seen.extend(schedule.operators)
        return load(backend, schedule)

    monkeypatch.setattr(DirectMlBackend, "load", recording)
    return seen


WEIGHTS = {
    "w": random(4, 4, 1, 1),
    "m": random(4, 4),
    "row": random(4),
    "plane": random(4, 1, 1),
    "shape": np.array([8, 16]),
    "last": np.array([-1]),
    **{
        name: np.float32(value)
        for name, value in {"half": 0.5, "one": 1, "two": 2, "root": 2**0.5}.items()
    },
}
LAYER_NORMALIZATION = [
    node("ReduceMean", "x last", "mean"),
    node("Sub", "x mean", "centred"),
    node("Pow", "centred two", "squares"),
    node("ReduceMean", "squares last", "variance"),
    node("Add", "variance half", "shifted"),
    node("Sqrt", "shifted", "deviation"),
    node("Div", "centred deviation", "normal"),
    node("Mul", "normal row", "scaled"),
    node("Add", "scaled row", "y"),
]
GELU = [
    node("Div", "b root", "d"),
    node("Erf", "d", "e"),
    node("Add", "e one", "f"),
    node("Mul", "b f", "g"),
    node("Mul", "g half", "y"),
]


@pytest.mark.parametrize(
    ("nodes", "outputs", "expected"),
    [
        ([node("Transpose", "x", "t", perm=[0, 1, 3, 2]), node("MatMul", "x t", "y")], "y", "Gemm"),
        ([node("Add", "x plane", "a"), node("Reshape", "a shape", "y")], "y", "ElementWiseAdd"),
        ([node("Add", "x plane", "a"), node("Relu", "a", "y")], "y", "ElementWiseAdd1"),
        ([node("MatMul", "x m", "a"), node("Add", "row a", "b"), *GELU], "y", "Gemm"),
        (
            [node("MatMul", "x m", "a"), node("Relu", "a", "b"), node("Add", "b row", "y")],
            "y",
            "Gemm ElementWiseAdd",
        ),
        ([node("MatMul", "x m", "a"), node("Add", "a a", "y")], "y", "Gemm ElementWiseAdd"),
        ([node("MatMul", "x m", "a"), node("Relu", "a", "y")], "a y", "Gemm ActivationRelu"),
        (
            [
                node("Conv", "x w", "a"),
                node("Add", "a plane", "b"),
                node("Clip", "b half two", "y"),
            ],
            "y",
            "Convolution",
        ),
        ([node("Conv", "x w", "a"), node("Add", "a row", "y")], "y", "Convolution ElementWiseAdd"),
        (LAYER_NORMALIZATION, "y", "MeanVarianceNormalization1"),
    ],
)
def test_views_and_fusions(nodes, outputs, expected, operators):
    feeds = {"x": random(2, 4, 4, 4)}
    check(model(nodes, feeds, outputs, WEIGHTS), feeds, directml(), NO_FALLBACK)
    assert [type(operator).__name__ for operator in operators] == expected.split()


@pytest.mark.parametrize("name", ["2d-counted", "1d-uncounted", "global-3x255x7"])
@pytest.mark.parametrize("channels_last", [0, 1])
def test_a_quantized_pool_is_one_operator(name, channels_last, operators):
    session(quantized_pool(*POOLS[name], channels_last, np.uint8)[0], directml(), NO_FALLBACK)
    assert [type(operator).__name__ for operator in operators] == ["QuantizedLinearAveragePooling"]
