"""The fused float ops of com.microsoft, against onnxruntime."""

import itertools

import numpy as np
import pytest

from tests.models import assert_same, check, model, node, one_op, oracle, random, session

MS = "com.microsoft"
X, SKIP, ROW, OTHER_ROW = random(2, 3, 8), random(2, 3, 8, seed=1), random(8), random(8, seed=1)
IMAGE, FILTERS = random(2, 4, 6, 5), random(6, 2, 3, 3)
CONV = {"group": 2, "pads": [1, 0, 1, 1], "strides": [2, 1]}
IDS = np.int32([[1, 4, 2], [0, 5, 5]])
MASK = np.int32([[1, 1, 1], [1, 1, 0]])
WORDS, POSITIONS, SEGMENTS = random(6, 8), random(5, 8), random(2, 8)
COS, SIN = random(9, 2), random(9, 2, seed=1)

CASES = [
    ("Gelu", [X], {}),
    ("BiasGelu", [X, ROW], {}),
    ("FastGelu", [X], {}),
    ("FastGelu", [X, ROW], {}),
    ("QuickGelu", [X], {}),
    ("QuickGelu", [X], {"alpha": 1.0}),
    ("SimplifiedLayerNormalization", [X, ROW], {"domain": "", "outputs": 2}),
    ("SimplifiedLayerNormalization", [X, random(3, 8)], {"domain": "", "axis": 1, "epsilon": 0.1}),
    ("SkipLayerNormalization", [X, SKIP, ROW], {}),
    ("SkipLayerNormalization", [X, SKIP[0], ROW, OTHER_ROW, ROW], {"epsilon": 0.1}),
    ("SkipLayerNormalization", [X, SKIP, ROW, None, ROW], {"outputs": 4}),
    ("SkipSimplifiedLayerNormalization", [X, SKIP[:1], ROW], {}),
    ("SkipSimplifiedLayerNormalization", [X, SKIP, ROW, OTHER_ROW], {"outputs": 4}),
    (
        "EmbedLayerNormalization",
        [IDS, MASK, WORDS, POSITIONS, SEGMENTS, ROW, OTHER_ROW, MASK],
        {"outputs": 3},
    ),
    (
        "EmbedLayerNormalization",
        [IDS, None, WORDS, POSITIONS, None, ROW, OTHER_ROW, None, np.int32([[4, 0, 2]])],
        {"outputs": 2},
    ),
    (
        "EmbedLayerNormalization",
        [IDS, None, WORDS, POSITIONS, SEGMENTS, ROW, OTHER_ROW],
        {"outputs": 2},
    ),
    ("RotaryEmbedding", [X, np.int64([2]), COS, SIN], {}),
    ("RotaryEmbedding", [X, IDS.astype(np.int64), COS, SIN], {"interleaved": 1}),
    ("RotaryEmbedding", [X, np.int64([1]), COS, SIN], {"rotary_embedding_dim": 4, "num_heads": 1}),
    ("RotaryEmbedding", [random(2, 2, 3, 4), IDS.astype(np.int64), COS, SIN], {}),
    ("FusedConv", [IMAGE, FILTERS], {**CONV, "activation": "Relu"}),
    ("FusedConv", [IMAGE, FILTERS, random(6), random(2, 6, 3, 4)], {**CONV, "activation": "Tanh"}),
    *(
        ("FusedConv", [IMAGE, FILTERS], {**CONV, "activation": name, "activation_params": values})
        for name, values in [
            ("Clip", [-1.0, 2.0]),
            ("LeakyRelu", [0.3]),
            ("HardSigmoid", [0.3, 0.4]),
        ]
    ),
    ("FusedGemm", [X[0], WORDS, random(6)], {"transB": 1, "beta": 2.0, "activation": "Sigmoid"}),
    ("FusedGemm", [X[0], X[1]], {"transA": 1, "activation": "Elu", "activation_alpha": 0.5}),
    (
        "FusedGemm",
        [X[0], WORDS.T],
        {"activation": "ScaledTanh", "activation_alpha": 2.0, "activation_beta": 0.5},
    ),
    *(
        (
            "FusedMatMul",
            [random(3, 3, 3, 3), random(3, 3, 3, 3, seed=1)],
            {"alpha": 0.5, "transA": a, "transB": b, "transBatchA": c, "transBatchB": d},
        )
        for a, b, c, d in itertools.product((0, 1), repeat=4)
    ),
    ("FusedMatMul", [ROW, WORDS], {"transA": 1, "transB": 1}),
    ("TransposeMatMul", [X, WORDS], {"transB": 1}),
    (
        "NhwcMaxPool",
        [random(2, 6, 5, 3, dtype=np.uint8)],
        {"kernel_shape": [2, 3], "strides": [2, 1]},
    ),
    ("CDist", [WORDS, POSITIONS], {"metric": "euclidean"}),
    ("CDist", [WORDS, POSITIONS], {"metric": "sqeuclidean"}),
    ("Inverse", [random(2, 3, 3)], {}),
    ("Trilu", [X, np.int64(1)], {"upper": 0}),
    ("GatherND", [X, np.int64([[1, 2], [0, 0]])], {}),
    ("Range", [np.int64([2]), np.int64([7])], {}),
    ("GridSample", [IMAGE, random(2, 3, 3, 2)], {"mode": "bilinear", "padding_mode": "border"}),
    ("Affine", [X], {"domain": "", "alpha": 2.0, "beta": 1.0, "opset": 9}),
    ("ImageScaler", [IMAGE], {"domain": "", "scale": 2.0, "bias": [1.0, 2, 3, 4], "opset": 9}),
    ("ParametricSoftplus", [X], {"domain": "", "alpha": 2.0, "beta": 0.5, "opset": 9}),
]


@pytest.mark.parametrize(("op_type", "operands", "attributes"), CASES, ids=[c[0] for c in CASES])
def test_agrees_with_onnxruntime(op_type, operands, attributes):
    attributes = {"domain": MS, **attributes}
    check(*one_op(op_type, *operands, **attributes))
    if op_type != "RotaryEmbedding" or "num_heads" in attributes:
        weights = range(1, len(operands))
        check(*one_op(op_type, *operands, constant=weights, free=True, **attributes))


@pytest.mark.parametrize("activation", ["Relu", "Sigmoid", "Tanh", "Gelu"])
def test_fused_matmul_takes_a_bias_and_an_activation(activation):
    operands = X, WORDS, random(6)
    fused, feeds = one_op("FusedMatMul", *operands, domain=MS, transB=1, activation=activation)
    nodes = [
        node("FusedMatMul", "x0 x1", "p", domain=MS, transB=1),
        node("Add", "p x2", "q"),
        node(activation, "q", "y"),
    ]
    assert_same(session(fused).run(None, feeds), oracle(model(nodes, feeds, "y"), feeds))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distances_between_close_rows_do_not_cancel(dtype):
    rows = (WORDS + 100).astype(dtype)
    source, feeds = one_op("CDist", rows, rows, domain=MS, metric="euclidean")
    assert_same(session(source).run(None, feeds), [np.linalg.norm(rows[:, None] - rows, axis=2)])


def gelu(x):
    return oracle(*one_op("Gelu", x))[0]


def test_ops_that_onnxruntime_has_only_for_gpus():
    def ours(op_type, *operands, **attributes):
        source, feeds = one_op(op_type, *operands, domain=MS, **attributes)
        return session(source).run(None, feeds)

    assert_same(ours("BiasAdd", X, ROW, SKIP), [X + ROW + SKIP])
    assert_same(ours("BiasSplitGelu", X, ROW), [(X + ROW)[..., :4] * gelu((X + ROW)[..., 4:])])
    fast = oracle(*one_op("FastGelu", X @ WORDS.T, domain=MS))
    assert_same(ours("GemmFastGelu", X, WORDS.T), fast)
    last = IMAGE.transpose(0, 2, 3, 1)
    (plain,) = oracle(*one_op("Conv", IMAGE, FILTERS, **CONV))
    convolved = ours("NhwcConv", last, FILTERS.transpose(0, 2, 3, 1), **CONV)
    assert_same(convolved, [plain.transpose(0, 2, 3, 1)])
    gamma, beta, skip = random(4), random(4, seed=1), random(2, 4)
    total = last + skip[:, None, None] + beta
    groups = total.reshape(2, -1, 2, 2)
    normal = (groups - groups.mean((1, 3), keepdims=True)) / groups.std((1, 3), keepdims=True)
    y = normal.reshape(last.shape) * gamma + beta
    attributes = {"groups": 2, "activation": 1, "epsilon": 0.0, "outputs": 2}
    found = ours("SkipGroupNorm", last, gamma, beta, skip, beta, **attributes)
    assert_same(found, [y / (1 + np.exp(-y)), total])


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize(
    "rule",
    [
        {"tokenexp": "[a-zA-Z0-9_]+", "mincharnum": 2},
        {"separators": [" ", "(,|;)"], "mincharnum": 1},
        {"separators": [" ", "[.]", ",", "-", "\\]", "\n", ";"], "mincharnum": 2},
        {"separators": [""], "mincharnum": 1},
    ],
)
def test_tokenizer(mark, rule):
    texts = np.array([["a red, red rose", ""], ["naïve;b2b", " one-two]a.bc "]], object)
    check(*one_op("Tokenizer", texts, domain=MS, mark=mark, pad_value="#", **rule))


@pytest.mark.parametrize("codegen", [0, 1])
def test_fused_matmul_of_float16_scales_before_it_overflows(codegen):
    a, b = np.full((2, 8), 1024, np.float16), np.full((8, 3), 64, np.float16)
    source, feeds = one_op("FusedMatMul", a, b, domain=MS, alpha=1 / 64)
    (y,) = session(source, [("CPUExecutionProvider", {"codegen": codegen})]).run(None, feeds)
    assert (y == 8192).all()


@pytest.mark.parametrize(("matrix", "batch"), [(0, 1), (1, 0), (1, 1)])
def test_fused_matmul_transposes_inputs_of_unknown_rank(matrix, batch):
    flags = {"transA": matrix, "transB": matrix, "transBatchA": batch, "transBatchB": batch}
    nodes = [node("FusedMatMul", "a b", "y", domain=MS, **flags)]
    source = model(nodes, dict.fromkeys("ab", (np.float32, None)), "y")
    check(source, {"a": random(3, 3, 3, 3), "b": random(3, 3, 3, 3, seed=1)})
