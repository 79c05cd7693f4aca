"""Models exported from scikit-learn, against onnxruntime."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn import (
    ensemble,
    feature_extraction,
    feature_selection,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    pipeline,
    preprocessing,
    svm,
    tree,
)

from tests.models import assert_same, oracle, random, session

pytestmark = pytest.mark.filterwarnings("ignore")

TRAIN, TEST = random(120, 5), random(70, 5)
SIGNAL = TRAIN[:, 0] + TRAIN[:, 1] * TRAIN[:, 2]
TARGETS = {
    "binary": (SIGNAL > 0) * 3 + 2,
    "named": np.array(["low", "mid", "high", "top"])[np.digitize(SIGNAL, [-1, 0, 1])],
}
FEW = {"n_estimators": 8, "random_state": 0}


def check(estimator, rows, **options):
    source = to_onnx(estimator, **({"X": rows[:1]} | options)).SerializeToString()
    ours = session(source)
    for count in (len(rows), 1):
        feeds = {"X": rows[:count]}
        for found, expected in zip(ours.run(None, feeds), oracle(source, feeds), strict=True):
            if isinstance(expected, list):
                assert [list(row) for row in found] == [list(row) for row in expected]
                found, expected = ([list(row.values()) for row in x] for x in (found, expected))
            assert_same(np.asarray(found), np.asarray(expected), atol=1e-4)


def named(estimator):
    return type(estimator).__name__


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "estimator",
    [
        tree.DecisionTreeClassifier(random_state=0),
        ensemble.RandomForestClassifier(**FEW),
        ensemble.GradientBoostingClassifier(**FEW),
        ensemble.AdaBoostClassifier(n_estimators=3, random_state=0),
        pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression()),
        linear_model.RidgeClassifier(),
        svm.LinearSVC(),
        svm.SVC(),
        svm.SVC(kernel="poly", degree=2, coef0=0.5, probability=True, random_state=0),
        svm.SVC(kernel="linear"),
        svm.SVC(kernel="sigmoid", probability=True, random_state=0),
        naive_bayes.GaussianNB(),
        neighbors.KNeighborsClassifier(3),
        neural_network.MLPClassifier((6,), max_iter=5, random_state=0),
    ],
    ids=named,
)
def test_classifier(estimator, target):
    check(estimator.fit(TRAIN, TARGETS[target]), TEST)


@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.RandomForestRegressor(**FEW),
        ensemble.GradientBoostingRegressor(**FEW),
        ensemble.IsolationForest(n_estimators=2, random_state=0),
        linear_model.LinearRegression(),
        svm.SVR(),
        svm.LinearSVR(),
        svm.OneClassSVM(),
        preprocessing.Binarizer(threshold=0.2),
        preprocessing.MinMaxScaler(),
        preprocessing.RobustScaler(),
        preprocessing.Normalizer("l1"),
        preprocessing.Normalizer("l2"),
        preprocessing.KBinsDiscretizer(3, encode="onehot-dense"),
        feature_selection.SelectKBest(feature_selection.f_regression, k=2),
    ],
    ids=named,
)
def test_regressor_or_transformer(estimator):
    check(estimator.fit(TRAIN, SIGNAL), TEST, target_opset={"": 18, "ai.onnx.ml": 3})


@pytest.mark.parametrize(
    "estimator", [ensemble.ExtraTreesRegressor(**FEW), linear_model.Ridge()], ids=named
)
def test_several_targets(estimator):
    source = to_onnx(estimator.fit(TRAIN, TRAIN[:, :3] ** 2), TEST[:1]).SerializeToString()
    assert_same(session(source).run(None, {"X": TEST}), oracle(source, {"X": TEST}))


def test_missing_values():
    train, test = (np.where(x > 1, np.float32("nan"), x) for x in (TRAIN, TEST))
    check(impute.SimpleImputer().fit(train), test)
    check(ensemble.RandomForestRegressor(**FEW).fit(train, SIGNAL), test)


@pytest.mark.parametrize("names", [np.array(["a", "b", "c", "d"], object), np.arange(4) * 5])
def test_categories(names):
    rows = names[random(30, 2, dtype=np.uint8) % 4]
    check(preprocessing.OneHotEncoder(handle_unknown="ignore").fit(rows[:3]), rows)
    check(preprocessing.OrdinalEncoder().fit(rows), rows)


def test_text():
    texts = np.array(["The red rose, the rose.", "A blue sky", "red sky at night"], object)
    vectorizer = feature_extraction.text.TfidfVectorizer(ngram_range=(1, 2)).fit(texts)
    types = [("X", StringTensorType([None]))]
    check(vectorizer, texts, X=None, initial_types=types, options={"locale": "C"})
