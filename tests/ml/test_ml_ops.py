"""Single ai.onnx.ml ops in the forms that scikit-learn's converter does not write."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from ort_core.errors import SESSION_ERRORS, Fail
from tests.models import assert_same, check, model, node, one_op, oracle, random, session

ML = "ai.onnx.ml"
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
ROWS = np.round(random(60, 3))
WITH_GAPS = np.where(random(60, 3, seed=1) > 1, np.float32("nan"), ROWS)
WORDS = np.array([["a", "b"], ["zz", "c"]], object)


def at_version(version, source, feeds):
    proto = onnx.load_from_string(source)
    next(entry for entry in proto.opset_import if entry.domain == ML).version = version
    return proto.SerializeToString(), feeds


def trees(prefix, columns, low=0.01):
    """Three trees of three branches, in all modes, and one that is only a leaf."""
    rng, is_dense = np.random.default_rng(0), len(columns) == 1
    modes = [m for i in range(3) for m in (*np.roll(MODES, 2 * i)[:3].tolist(), *["LEAF"] * 4)]
    leaves = [(9, 0), *((tree, leaf) for tree in (4, 1, 2) for leaf in range(3, 7))]
    entries = [
        (*leaf, c)
        for leaf in leaves
        for c in columns
        if is_dense or leaf[0] == 9 or rng.random() < 0.7
    ]
    entries.sort(key=lambda entry: (4, 1, 2, 9).index(entry[0]))
    return {
        "domain": ML,
        "nodes_treeids": [4] * 7 + [1] * 7 + [2] * 7 + [9],
        "nodes_nodeids": [*range(7)] * 3 + [0],
        "nodes_modes": [*modes, "LEAF"],
        "nodes_featureids": rng.integers(3, size=22).tolist(),
        "nodes_values": [float(rng.integers(-1, 2) * (m != "LEAF")) for m in [*modes, "LEAF"]],
        "nodes_truenodeids": [1, 3, 5, 0, 0, 0, 0] * 3 + [0],
        "nodes_falsenodeids": [2, 4, 6, 0, 0, 0, 0] * 3 + [0],
        "nodes_missing_value_tracks_true": rng.integers(2, size=22).tolist(),
        f"{prefix}_treeids": [entry[0] for entry in entries],
        f"{prefix}_nodeids": [entry[1] for entry in entries],
        f"{prefix}_ids": [entry[2] for entry in entries],
        f"{prefix}_weights": rng.uniform(low, 0.24, len(entries)).tolist(),
    }


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("scored", [[0], [1, 2], [0, 3]])
def test_tree_regressor(aggregate, scored):
    # onnxruntime leaves the base value out of a target that no leaf has scored.
    count, base = (1, 0.5) if scored == [0] else (4, 0.0)
    attributes = {
        "n_targets": count,
        "base_values": [base] * count,
        **trees("target", scored, -0.2),
    }
    for x in (WITH_GAPS, WITH_GAPS.astype(np.float64)):
        check(
            *one_op(
                "TreeEnsembleRegressor", x, aggregate_function=aggregate, free=True, **attributes
            )
        )


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_tree_classifier(transform):
    attributes = {"classlabels_strings": ["x", "y", "z"], "post_transform": transform}
    for x in (WITH_GAPS, ROWS.astype(np.int64)):
        check(
            *one_op(
                "TreeEnsembleClassifier", x, outputs=2, **attributes, **trees("class", range(3))
            )
        )


@pytest.mark.parametrize("transform", TRANSFORMS[:3])
@pytest.mark.parametrize("low", [0.01, -0.24])
@pytest.mark.parametrize(("scored", "base"), [(0, {}), (0, {"base_values": [0.1]}), (1, {})])
def test_binary_tree_classifier(transform, low, scored, base):
    attributes = {"classlabels_int64s": [5, 7], "post_transform": transform, **base}
    check(
        *one_op(
            "TreeEnsembleClassifier", ROWS, outputs=2, **attributes, **trees("class", [scored], low)
        )
    )


def test_two_scored_classes_give_the_label_of_the_better():
    """onnxruntime gives 1 here, whatever the labels and the scores are."""
    attributes = {"classlabels_int64s": [5, 7], **trees("class", [0, 1])}
    source, feeds = one_op("TreeEnsembleClassifier", ROWS, outputs=2, **attributes)
    _, scores = oracle(source, feeds)
    assert_same(session(source).run(None, feeds), [np.int64([5, 7])[scores.argmax(1)], scores])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("aggregate", "transform"), [(0, 0), (1, 1), (2, 2), (3, 3), (1, 4)])
def test_tree_ensemble(dtype, aggregate, transform):
    attributes = {
        "n_targets": 2,
        "tree_roots": [0, 3],
        "nodes_featureids": [0, 1, 2, 1],
        "nodes_modes": np.uint8([0, 6, 3, 6]),
        "nodes_splits": np.array([0, 0, -1, 0], dtype),
        "nodes_truenodeids": [1, 0, 2, 4],
        "nodes_trueleafs": [0, 1, 1, 1],
        "nodes_falsenodeids": [2, 1, 3, 5],
        "nodes_falseleafs": [0, 1, 1, 1],
        "nodes_missing_value_tracks_true": [1, 0, 0, 0],
        "membership_values": np.array([1, -1, np.nan, 0, 2, np.nan], dtype),
        "leaf_targetids": [0, 1, 0, 1, 1, 0],
        "leaf_weights": np.array([0.1, 0.2, 0.3, 0.15, 0.25, 0.35], dtype),
        "aggregate_function": aggregate,
    }

    def build(code):
        x = WITH_GAPS.astype(dtype)
        return at_version(
            5, *one_op("TreeEnsemble", x, domain=ML, post_transform=code, **attributes)
        )

    # onnxruntime exchanges the codes that the specification gives to Softmax and to the logistic.
    source, feeds = build(transform)
    expected = oracle(*build({1: 2, 2: 1}.get(transform, transform)))
    assert_same(session(source).run(None, feeds), expected)


@pytest.mark.parametrize(
    ("name", "index", "value", "cause"),
    [
        ("nodes_truenodeids", 1, 0, "cycle"),
        ("nodes_falsenodeids", 0, 40, "tree 4 has no node 40"),
        ("nodes_nodeids", 1, 0, "same id"),
        ("nodes_featureids", 0, -1, "feature is -1"),
        ("nodes_featureids", 0, 3, "read 4 features, of 3"),
        ("nodes_modes", 0, "BRANCH_ODD", "not a node mode"),
        ("target_ids", 0, 1, "target or class is 1"),
    ],
)
def test_a_broken_tree_is_refused(name, index, value, cause):
    attributes = trees("target", [0])
    attributes[name][index] = value
    with pytest.raises(SESSION_ERRORS, match=cause):
        session(one_op("TreeEnsembleRegressor", ROWS, n_targets=1, **attributes)[0])


def test_too_few_features_in_a_run_are_refused():
    source, _ = one_op(
        "TreeEnsembleRegressor", ROWS, n_targets=1, free=True, **trees("target", [0])
    )
    ours = session(source)
    with pytest.raises(Fail, match="read 3 features, of 2"):
        ours.run(None, {"x0": ROWS[:, :2]})
    assert ours.run(None, {"x0": ROWS[:0]})[0].shape == (0, 1)


LINEAR = {"coefficients": random(9).tolist(), "intercepts": [0.1, 0.2, 0.3]}
BINARY = {"coefficients": [1.0, -0.5, 0.3], "classlabels_ints": [5, 7], "outputs": 2}
MACHINE = {"rho": [0.1], "kernel_params": [0.5, 0.0, 0.0], "support_vectors": random(9).tolist()}
CASES = [
    *(
        ("LinearRegressor", [ROWS], {**LINEAR, "targets": 3, "post_transform": t})
        for t in TRANSFORMS[:4]
    ),
    ("LinearRegressor", [ROWS[0]], {"coefficients": [1.0, 2.0, 3.0]}),
    (
        "LinearClassifier",
        [ROWS.astype(np.int32)],
        {**LINEAR, "classlabels_ints": [3, 1, 2], "outputs": 2},
    ),
    *(
        ("LinearClassifier", [ROWS], {**BINARY, "intercepts": [0.11], "post_transform": t})
        for t in TRANSFORMS[:3]
    ),
    *(
        (
            "SVMClassifier",
            [ROWS],
            {
                **BINARY,
                **MACHINE,
                "vectors_per_class": [1, 2],
                "kernel_type": "RBF",
                "post_transform": t,
            },
        )
        for t in TRANSFORMS[:3]
    ),
    (
        "SVMClassifier",
        [ROWS],
        {
            "coefficients": random(9).tolist(),
            "rho": [0.1],
            "kernel_params": [0.0] * 3,
            "classlabels_strings": ["a", "b", "c"],
            "outputs": 2,
        },
    ),
    (
        "SVMRegressor",
        [ROWS],
        {**MACHINE, "coefficients": [1.0, -2.0, 0.5], "n_supports": 3, "one_class": 1},
    ),
    ("Scaler", [ROWS.astype(np.int64)], {"offset": [0.5], "scale": [2.0]}),
    ("Scaler", [ROWS.astype(np.float64)], {"offset": [0.5, 1.0, 2.0], "scale": [2.0, 3.0, 4.0]}),
    *(("Normalizer", [ROWS], {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ("Binarizer", [ROWS], {"threshold": 1.0}),
    ("Imputer", [ROWS.astype(np.int64)], {"imputed_value_int64s": [7], "replaced_value_int64": 1}),
    ("Imputer", [ROWS], {"imputed_value_floats": [7.0, 8.0, 9.0]}),
    ("ArrayFeatureExtractor", [ROWS[0], np.int64([[2], [0]])], {}),
    ("ArrayFeatureExtractor", [WORDS, np.int64(1)], {}),
    ("FeatureVectorizer", [ROWS, ROWS * 2, ROWS * 3], {"inputdimensions": [3, 2, 5]}),
    ("CategoryMapper", [WORDS], {"cats_strings": ["c", "a"], "cats_int64s": [4, 9]}),
    ("CategoryMapper", [np.int64([9, 1])], {"cats_strings": ["c", "a"], "cats_int64s": [4, 9]}),
    ("LabelEncoder", [WORDS], {"keys_strings": ["c", "a"], "values_floats": [0.5, 2.0]}),
    ("LabelEncoder", [np.int64(3)], {"keys_int64s": [3, 1], "values_strings": ["x", "y"]}),
    ("OneHotEncoder", [ROWS], {"cats_int64s": [1, -1, 0]}),
    ("OneHotEncoder", [WORDS], {"cats_strings": ["b", "a"]}),
    ("ZipMap", [ROWS[0]], {"classlabels_strings": ["a", "b'}", "c"]}),
    ("ZipMap", [ROWS[:, :1]], {"classlabels_int64s": [4]}),
    ("ZipMap", [ROWS.T], {"classlabels_int64s": list(range(60))}),
]


@pytest.mark.parametrize(("op_type", "operands", "attributes"), CASES, ids=[c[0] for c in CASES])
def test_agrees_with_onnxruntime(op_type, operands, attributes):
    for free in (False, True):
        check(*one_op(op_type, *operands, domain=ML, free=free, **attributes))


def test_label_encoder_of_other_versions():
    check(*at_version(1, *one_op("LabelEncoder", WORDS, domain=ML, classes_strings=["c", "a"])))
    table = {"keys_floats": [1.0, np.nan, -1.0], "values_int64s": [1, 2, 3]}
    check(*at_version(4, *one_op("LabelEncoder", WITH_GAPS, domain=ML, **table)))
    tensors = {"values_tensor": np.int16([3, 4]), "default_tensor": np.int16([-7])}
    check(
        *at_version(
            4, *one_op("LabelEncoder", WORDS, domain=ML, keys_strings=["c", "a"], **tensors)
        )
    )


def test_an_unknown_category_is_named():
    source, feeds = one_op("OneHotEncoder", WORDS, domain=ML, cats_strings=["a", "b", "c"], zeros=0)
    with pytest.raises(Fail, match="'zz' is not among"):
        session(source).run(None, feeds)


@pytest.mark.parametrize(
    ("op_type", "feed", "attributes"),
    [
        ("DictVectorizer", {"b": 2.0, "q": 1.0}, {"string_vocabulary": ["a", "b"]}),
        ("DictVectorizer", {3: 2.0}, {"int64_vocabulary": [3, 1]}),
        ("CastMap", {3: 2.5, 1: -1.0}, {}),
        ("CastMap", {3: 2.5, 1: -1.0}, {"cast_to": "TO_INT64", "map_form": "SPARSE", "max_map": 5}),
        (
            "CastMap",
            {3: 2.5, 1: -1.0},
            {"cast_to": "TO_STRING", "map_form": "SPARSE", "max_map": 3},
        ),
    ],
)
def test_map_inputs(op_type, feed, attributes):
    key = TensorProto.STRING if "b" in feed else TensorProto.INT64
    kind = helper.make_map_type_proto(key, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    check(model([node(op_type, "x", "y", domain=ML, **attributes)], {"x": kind}, "y"), {"x": feed})
