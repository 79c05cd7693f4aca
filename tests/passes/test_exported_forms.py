"""Forms that exporters write often, which must not split a region of generated code."""

import numpy as np
import pytest

from tests.cases.text_models import check_text, from_text
from tests.models import check, random

X = random(2, 4, 3, 3)
CONSTANTS = {"s": 1 + random(4) ** 2, "ratio": np.float32(0.5), "no": np.array(False)}


@pytest.mark.parametrize(
    ("opset", "text"),
    [
        (7, "a = BatchNormalization(x, s, s, s, s)"),
        (9, "a, mask = Dropout(x)"),
        (13, "a, mask = Dropout(x, ratio, no)"),
        (13, "a = Dropout(x, ratio, no)"),
    ],
)
def test_it_is_generated(opset, text):
    source = from_text(f"{text} y = Neg(a)", {"x": X}, "y", CONSTANTS, opset=opset)
    assert all(not node.note.startswith("array tier") for node in check(source, {"x": X}).explain())


@pytest.mark.parametrize(("opset", "dtype"), [(9, np.float32), (13, bool)])
def test_the_mask_of_an_idle_dropout_keeps_everything(opset, dtype):
    expected = {"y": X, "mask": np.ones(X.shape, dtype)}
    check_text("y, mask = Dropout(x)", {"x": X}, expected, opset=opset)


def test_a_step_may_be_as_large_as_an_end():
    constants = {"zero": np.int64([0]), "most": np.int64([2**63 - 1])}
    check_text("a = Slice(x, zero, most, zero, most) y = Neg(a)", {"x": X}, -X[:1], constants)
