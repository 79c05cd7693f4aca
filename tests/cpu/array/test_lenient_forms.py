"""Forms that ONNX forbids or leaves open, but whose meaning is clear. Each runs on both tiers."""

import itertools

import numpy as np
import onnx
import pytest

from ort_core.errors import Fail, InvalidArgument
from tests.cases.text_models import from_text
from tests.models import assert_same, check, one_op, oracle, random, session

ML = "ai.onnx.ml"


@pytest.fixture(params=["1", "0"], ids=["generated", "arrays"])
def tier(request):
    return [("CPUExecutionProvider", {"codegen": request.param})]


both_ways = pytest.mark.parametrize("free", [False, True], ids=["fixed", "free"])


def test_a_text_feed_may_hold_any_object():
    categories = ["a", "nan", "None", "7", "2.5", "é"]
    x = np.array(["a", np.nan, None, 7, np.float32(2.5), np.str_("é")], object)
    source, _ = one_op("OneHotEncoder", x, domain=ML, cats_strings=categories)
    ours = check(source, {"x0": np.array(categories, object)})
    for feed in x, x.tolist(), np.array([*x[:5], "é".encode()], object):
        assert_same(ours.run(None, {"x0": feed}), [np.eye(6, dtype=np.float32)])
    assert x[2] is None
    with pytest.raises(InvalidArgument, match="'x0' holds bytes that are not UTF-8"):
        ours.run(None, {"x0": np.array([b"\xff"] * 6)})


@both_ways
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("MaxPool", {}),
        ("MaxPool", {"outputs": 2, "pads": [1, 0, 0, 0]}),
        ("LpPool", {}),
        ("AveragePool", {"auto_pad": "VALID"}),
        ("AveragePool", {"pads": [1, 0, 0, 0]}),
        ("AveragePool", {"pads": [0, 0, 1, 0], "count_include_pad": 1, "dilations": [1, 2]}),
        ("AveragePool", {"count_include_pad": 1}),
    ],
)
def test_a_pool_window_may_be_larger_than_its_input(op_type, attributes, free, tier):
    form = {"kernel_shape": [4, 2], "strides": [3, 2], "free": free, **attributes}
    ours = check(*one_op(op_type, random(2, 5, 2, 9), **form), tier)
    for height in (1, 3, 4, 8) if free else ():
        source, feeds = one_op(op_type, random(2, 5, height, 9), **form)
        assert_same(ours.run(None, feeds), oracle(source, feeds))


def scattered(x, w, stride, first, length):
    """A transposed convolution along one axis: `length` outputs from position `first`."""
    y = np.zeros((len(x), w.shape[1], length), np.float32)
    for position, tap in np.ndindex(x.shape[2], w.shape[2]):
        if 0 <= (target := position * stride + tap - first) < length:
            y[..., target] += x[..., position] @ w[..., tap]
    return y


@both_ways
@pytest.mark.parametrize(
    ("kernel", "attributes", "first", "length"),
    [
        (3, {"pads": [0, -1]}, 0, 16),
        (3, {"pads": [-1, 1]}, -1, 15),
        (4, {"pads": [-7, -4], "output_padding": [1]}, -7, 28),
        (1, {"auto_pad": "SAME_UPPER"}, 0, 15),
        (2, {"auto_pad": "SAME_LOWER"}, 0, 15),
    ],
)
def test_conv_transpose_may_reach_past_its_taps(kernel, attributes, first, length, free, tier):
    x, w, bias = random(2, 3, 5), random(3, 4, kernel), random(4)
    form = {"strides": [3], "constant": [1, 2], "free": free, **attributes}
    source, feeds = one_op("ConvTranspose", x, w, bias, **form)
    expected = scattered(x, w, 3, first, length) + bias[:, None]
    assert_same(session(source, tier).run(None, feeds), [expected])


JOIN = "j = Concat<axis=0>(a, b, c) y = Relu(j) size = Shape(j)"


@both_ways
@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize("shape", [(0, 0), (0, 5), (0,)])
def test_concat_passes_over_an_empty_operand(shape, position, free, tier):
    if free and len(shape) == 1:
        shape = (0, 3)
    parts = [random(2, 3), random(4, 3)]
    joined = np.concatenate(parts)
    parts.insert(position, random(*shape))
    feeds = dict(zip("abc", parts, strict=True))
    ours = session(from_text(JOIN, feeds, "y size", free=free), tier)
    assert_same(ours.run(None, feeds), [np.maximum(joined, 0), np.int64(joined.shape)])


def test_concat_of_free_operands_needs_only_the_filled_ones_to_agree(tier):
    ours = session(from_text(JOIN, dict.fromkeys("abc", random(1, 1)), "y size"), tier)
    for shapes in itertools.product([(0, 0), (0, 2), (1, 2), (2, 3)], repeat=3):
        feeds = {name: random(*shape) for name, shape in zip("abc", shapes, strict=True)}
        filled = [x for x in feeds.values() if len(x)] or [feeds["a"]]
        if len({x.shape[1] for x in filled}) > 1:
            with pytest.raises((Fail, InvalidArgument), match="Concat"):
                ours.run(None, feeds)
        else:
            joined = np.concatenate(filled)
            assert_same(ours.run(None, feeds), [np.maximum(joined, 0), np.int64(joined.shape)])


def test_a_sequence_may_hold_an_empty_operand(tier):
    text = "s = SequenceConstruct(a, b) y = ConcatFromSequence<axis=0>(s)"
    feeds = {"a": random(0, 0), "b": random(2, 3)}
    assert_same(session(from_text(text, feeds), tier).run(None, feeds), [feeds["b"]])


@pytest.mark.parametrize("constant", [[], [1]])
@pytest.mark.parametrize("op_type", ["ReduceSum", "ReduceMean", "Squeeze"])
def test_an_axis_may_be_named_twice(op_type, constant, tier):
    x = random(2, 1 if op_type == "Squeeze" else 3)
    source, feeds = one_op(op_type, x, np.int64([1, -1]), constant=constant)
    expected = oracle(*one_op(op_type, x, np.int64([1])))
    assert_same(session(source, tier).run(None, feeds), expected)


@pytest.mark.parametrize("constant", [[], [1]])
def test_a_scalar_may_be_reduced_along_its_last_axis(constant, tier):
    source, feeds = one_op("ReduceSumSquare", np.float32(3), np.int64([-1]), constant=constant)
    assert_same(session(source, tier).run(None, feeds), [np.array(9, np.float32)])


@both_ways
def test_a_negative_pad_of_a_convolution_crops_its_input(free, tier):
    x, w = random(1, 2, 6, 7), random(3, 2, 3, 3)
    source, feeds = one_op("Conv", x, w, pads=[-1, 1, 0, -2], constant=[1], free=free)
    expected = oracle(*one_op("Conv", x[:, :, 1:, :-2], w, pads=[0, 1, 0, 0]))
    assert_same(session(source, tier).run(None, feeds), expected)


UNIGRAMS = {"mode": "TF", "min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
UNIGRAMS |= {"ngram_counts": [0], "ngram_indexes": [0, 1], "pool_int64s": [3, 7]}


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes"),
    [
        ("ArgMax", [np.float32(3)], {}),
        ("ArgMin", [np.float32(3)], {"axis": -1, "keepdims": 0}),
        ("Compress", [random(3, 2), np.bool_([[0], [1], [1]])], {"axis": 0}),
        ("Compress", [random(3, 2), np.True_], {"axis": 0}),
        ("Gemm", [random(3), random(3, 2), random(2)], {}),
        ("Gemm", [random(3), random(1, 2)], {"transA": 1}),
        ("HannWindow", [np.int64([[6]])], {}),
        ("Resize", [random(1, 2, 3, 4), None, np.float32([[1, 1, 2, 1.5]])], {}),
        ("TfIdfVectorizer", [np.int64(7)], UNIGRAMS),
        ("Upsample", [random(1, 2, 3, 4), np.float32([[1], [1], [2], [2]])], {"opset": 9}),
    ],
)
def test_scalars_and_vectors_may_have_other_shapes(op_type, operands, attributes, tier):
    """onnxruntime runs some of these only where it does not know the shapes as it loads."""
    source, feeds = one_op(op_type, *operands, **attributes)
    shapeless = onnx.load_from_string(source)
    for info in shapeless.graph.input:
        info.type.tensor_type.ClearField("shape")
    expected = oracle(shapeless.SerializeToString(), feeds)
    assert_same(session(source, tier).run(None, feeds), expected)


def test_the_bounds_of_clip_do_not_add_to_the_rank(tier):
    check(*one_op("Clip", np.float32(3), np.float32([0]), np.float32([1])), tier)


@pytest.mark.parametrize("opset", [7, 9])
@pytest.mark.parametrize("outputs", ["y", "y a b c d"])
def test_old_batch_normalization_trains_if_it_has_statistics(opset, outputs, tier):
    x, one = random(2, 3, 4) + 5, np.ones(3, np.float32)
    text = "y, a, b, c, d = BatchNormalization(x, one, zero, zero, one)"
    source = from_text(text, {"x": x}, outputs, {"one": one, "zero": 0 * one}, opset=opset)
    mean, variance = x.mean((0, 2)), x.var((0, 2))
    y = (x - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5)
    expected = [y, mean / 10, 0.9 + variance / 10, mean, variance]
    assert_same(session(source, tier).run(None, {"x": x}), expected[: len(outputs.split())])


@pytest.mark.parametrize(
    "text",
    [
        """y = Loop(n, on) <body = b (int64 i, bool c) => (bool d, float[3, 2] row) {
               d = Identity(c) row = Reshape(x, size) }>""",
        """y = Scan(rows) <num_scan_inputs = 1, body = b (float[6] r) => (float[3, 2] row) {
               row = Reshape(r, size) }>""",
    ],
    ids=["Loop", "Scan"],
)
def test_no_iteration_gives_rows_of_the_declared_size(text, tier):
    feeds = {"x": random(6), "rows": random(0, 6), "size": np.int64([3, 2]), "n": np.array(0)}
    for free in (False, True):
        ours = session(from_text(text, feeds, "y", {"on": np.array(True)}, free), tier)
        assert ours.run(None, feeds)[0].shape == (0, 3, 2)


def test_a_tree_label_agrees_with_its_logistic_probability(tier):
    """LightGBM writes no negative leaf for unbalanced data. onnxruntime then cuts at 0.5."""
    text = """y, p = ai.onnx.ml.TreeEnsembleClassifier <
        classlabels_int64s = [4, 7], post_transform = "LOGISTIC", base_values = [-0.2],
        nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [0, 0, 0],
        nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [0.0, 0.0, 0.0],
        nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0], class_treeids = [0, 0],
        class_nodeids = [1, 2], class_ids = [0, 0], class_weights = [0.1, 0.3]> (x)"""
    feeds = {"x": np.float32([[-1], [1]])}
    labels, probabilities = session(from_text(text, feeds, "y p"), tier).run(None, feeds)
    assert (labels.tolist(), probabilities.argmax(1).tolist()) == ([4, 7], [0, 1])
