"""The ops of ai.onnx.ml."""

from functools import partial

import numpy as np

from benchmarks.op_cases.forms import ML, Op, case, values

Ml = partial(Op, domain=ML)
CLASSES = [*range(10)]


def floats(count, seed=0):
    return values(count, seed=seed).tolist()


def codes(s):
    return s.indices(s.n * 32)


def features(s):
    return dict(zip(s.vocabulary()[::2], floats(s.n // 2), strict=True))


case("ArrayFeatureExtractor", lambda s: Ml(s.table(), [*range(0, 32, 2)]))
case("Binarizer", lambda s: Ml(s.table(), threshold=0.5))
case("FeatureVectorizer", lambda s: Ml(s.table(), s.table(), inputdimensions=[32, 32]))
case("Imputer", lambda s: Ml(s.table().round(), imputed_value_floats=floats(32)))
case("Normalizer", lambda s: Ml(s.table(), norm="L2"))
case("Scaler", lambda s: Ml(s.table(), offset=floats(32), scale=floats(32, 1)))

case("CategoryMapper", lambda s: Ml(s.words(), cats_strings=s.vocabulary(), cats_int64s=range(s.n)))
case(
    "LabelEncoder",
    lambda s: Ml(s.words(), keys_strings=s.vocabulary(), values_int64s=range(s.n)),
    "of strings",
)
case(
    "LabelEncoder",
    lambda s: Ml(codes(s), keys_int64s=range(s.n), values_floats=floats(s.n)),
    "of int64",
)
case(
    "LabelEncoder",
    lambda s: Ml(
        codes(s).astype("f4"), keys_floats=[*map(float, range(s.n))], values_int64s=range(s.n)
    ),
    "of float32",
)
case("OneHotEncoder", lambda s: Ml(codes(s) % 32, cats_int64s=range(32)), "of int64")
case("OneHotEncoder", lambda s: Ml(s.words(), cats_strings=s.vocabulary()[:32]), "of strings")

case("CastMap", lambda s: Ml(dict(enumerate(floats(s.n * 4)))))
case("DictVectorizer", lambda s: Ml(features(s), string_vocabulary=s.vocabulary()))
case("ZipMap", lambda s: Ml(s.table()[:, :10].copy(), classlabels_int64s=CLASSES))

LINEAR = {"coefficients": floats(320), "intercepts": floats(10)}
case("LinearRegressor", lambda s: Ml(s.table(), targets=10, **LINEAR))
case(
    "LinearClassifier",
    lambda s: Ml(
        s.table(), classlabels_ints=CLASSES, post_transform="SOFTMAX", outputs=2, **LINEAR
    ),
)

MACHINE = {
    "kernel_type": "RBF",
    "kernel_params": [0.03, 0.0, 0.0],
    "support_vectors": floats(96 * 32),
}
case(
    "SVMRegressor",
    lambda s: Ml(s.table(), n_supports=96, coefficients=floats(96), rho=[0.1], **MACHINE),
)
VOTERS = {"vectors_per_class": [32] * 3, "coefficients": floats(192), "rho": floats(3), **MACHINE}
for _label, _fit in {
    "": {},
    "with probabilities": {"prob_a": [-2.0] * 3, "prob_b": floats(3)},
}.items():
    case(
        "SVMClassifier",
        lambda s, fit=_fit: Ml(s.table(), classlabels_ints=[0, 1, 2], outputs=2, **VOTERS, **fit),
        _label,
    )

# Full trees, in which node i has the children 2i + 1 and 2i + 2.
TREES, BRANCHES, NODES = 50, 63, 127


def listed_trees(prefix, columns):
    trees, nodes = np.divmod(np.arange(TREES * NODES), NODES)
    is_leaf = nodes >= BRANCHES
    arrays = {
        "nodes_treeids": trees,
        "nodes_nodeids": nodes,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": values(len(nodes), dtype="u1") % 32,
        "nodes_values": values(len(nodes)),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * nodes + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * nodes + 2),
        f"{prefix}_treeids": trees[is_leaf],
        f"{prefix}_nodeids": nodes[is_leaf],
        f"{prefix}_ids": trees[is_leaf] % columns,
        f"{prefix}_weights": values(is_leaf.sum()),
    }
    return {name: array.tolist() for name, array in arrays.items()}


def linked_trees():
    trees, nodes = np.divmod(np.arange(TREES * BRANCHES), BRANCHES)
    leaves, links = NODES - BRANCHES, {}
    for side, child in {"true": 2 * nodes + 1, "false": 2 * nodes + 2}.items():
        is_leaf = child >= BRANCHES
        starts = np.where(is_leaf, trees * leaves - BRANCHES, trees * BRANCHES)
        links[f"nodes_{side}leafs"] = is_leaf.astype(int).tolist()
        links[f"nodes_{side}nodeids"] = (starts + child).tolist()
    return links | {
        "tree_roots": range(0, len(nodes), BRANCHES),
        "nodes_featureids": (values(len(nodes), dtype="u1") % 32).tolist(),
        "nodes_modes": np.zeros(len(nodes), "u1"),
        "nodes_splits": values(len(nodes)),
        "leaf_targetids": [0] * (TREES * leaves),
        "leaf_weights": values(TREES * leaves),
    }


case("TreeEnsemble", lambda s: Ml(s.table(), n_targets=1, ml_opset=5, **linked_trees()))
case("TreeEnsembleRegressor", lambda s: Ml(s.table(), n_targets=1, **listed_trees("target", 1)))
case(
    "TreeEnsembleClassifier",
    lambda s: Ml(s.table(), classlabels_int64s=CLASSES, outputs=2, **listed_trees("class", 10)),
)
