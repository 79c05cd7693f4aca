"""Nearest Resize on both tiers, against ONNX's formulas in exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

from tests.cpu.native.harness import on_array_tier
from tests.models import model, node, session

HALF = Fraction(1, 2)
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda place: math.ceil(place - HALF),
    "round_prefer_ceil": lambda place: math.floor(place + HALF),
}
START, END = Fraction(1, 10), Fraction(9, 10)
COORDINATES = {
    "asymmetric": lambda i, old, new, scale: i / scale,
    "half_pixel": lambda i, old, new, scale: (i + HALF) / scale - HALF,
    "pytorch_half_pixel": lambda i, old, new, scale: ((i + HALF) / scale - HALF) * (new > 1),
    "half_pixel_symmetric": lambda i, old, new, scale: (
        old * HALF * (1 - new / (scale * old)) + (i + HALF) / scale - HALF
    ),
    "align_corners": lambda i, old, new, scale: Fraction(i * (old - 1), max(new - 1, 1)),
    "tf_half_pixel_for_nn": lambda i, old, new, scale: (i + HALF) / scale,
    "tf_crop_and_resize": lambda i, old, new, scale: (
        (old - 1) * (START + (END - START) * (Fraction(i, new - 1) if new > 1 else HALF))
    ),
}


def expected(coordinates, rounding, old, new, scale):
    places = (COORDINATES[coordinates](i, old, new, scale) for i in range(new))
    return [min(max(ROUNDINGS[rounding](place), 0), old - 1) for place in places]


def resizer(coordinates, rounding, codegen, nodes, inputs, constants):
    attributes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    operands = ["x", "roi", "scales"] if constants else ["x", "roi", "", "sizes"]
    nodes = [*nodes, node("Resize", operands, "y", **attributes)]
    source = model(nodes, inputs, "y", {"roi": np.float32([START, END]), **constants})
    ours = session(source, [("cpu", {"codegen": codegen})])
    assert ("Resize" in on_array_tier(ours)) == (not codegen or coordinates.startswith("tf"))
    return ours


@pytest.mark.parametrize("codegen", [0, 1])
@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("coordinates", COORDINATES)
def test_ties(coordinates, rounding, codegen):
    form, rng = (coordinates, rounding, codegen), np.random.default_rng(0)
    inputs = {"x": (np.float32, ["old"]), "like": (np.float32, ["new"])}
    ours = resizer(*form, [node("Shape", "like", "sizes")], inputs, {})
    for old, new in [
        (20, 6),
        (26, 64),
        (7, 1),
        (1, 5),
        *(2 * rng.integers(1, 50, (40, 2))).tolist(),
    ]:
        (y,) = ours.run(None, {"x": np.arange(old, dtype="f4"), "like": np.zeros(new, "f4")})
        assert y.tolist() == expected(coordinates, rounding, old, new, Fraction(new, old))
    for old, scale in [(20, Fraction(3, 10)), (26, Fraction(32, 13))]:
        x = np.arange(old, dtype="f4")
        (y,) = resizer(*form, [], {"x": x}, {"scales": np.float32([scale])}).run(None, {"x": x})
        assert y.tolist() == expected(coordinates, rounding, old, int(old * scale), scale)
