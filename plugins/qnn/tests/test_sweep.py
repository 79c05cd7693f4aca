"""Each op over its attributes, the range of its inputs and all encodings, against the cpu provider.

ORT_CORE_FUZZ_ROUNDS multiplies the number of models, and then the seeds are new each time.
ORT_CORE_FUZZ_SEED repeats those of a failure.
"""

import os
import re
import secrets

import pytest

from plugins.qnn.tests.sweep import faults_together
from plugins.qnn.tests.sweep_forms import FORMS, network_layer, sample
from plugins.qnn.tests.test_ops import DOCS, RANDOM

ROUNDS = int(os.environ.get("ORT_CORE_FUZZ_ROUNDS", "1"))
SEED = int(os.environ.get("ORT_CORE_FUZZ_SEED", secrets.randbits(32) if ROUNDS > 1 else 0))


def faults_of(op_type, seeds, draw_form=None):
    samples = {seed: sample(op_type, seed, draw_form=draw_form) for seed in seeds}
    faults = {f"{seed}: {x}": x.faults(has_fallback=seed % 2) for seed, x in samples.items()}
    return {name: found for name, found in faults.items() if found}


@pytest.mark.parametrize("op_type", FORMS)
def test_op_is_right_or_refused(op_type):
    assert not faults_of(op_type, range(SEED, SEED + 2 * ROUNDS))


@pytest.mark.parametrize("op_type", ["AveragePool", "Conv", "ConvTranspose", "MaxPool"])
@pytest.mark.parametrize("first", range(SEED, SEED + 10 * ROUNDS, 10))
def test_layer_of_a_network_is_right_or_refused(op_type, first):
    assert not faults_of(op_type, range(first, first + 10), network_layer)


@pytest.mark.parametrize("seed", [199, 724, 761, 883, 4424, 6521, 10292, 711129107])
def test_convolution_that_the_library_gets_wrong(seed):
    assert not faults_of("Conv", [seed], network_layer)


@pytest.mark.parametrize("op_type", FORMS if ROUNDS > 1 else ["Concat", "Pad", "Sigmoid"])
def test_ops_are_right_side_by_side(op_type):
    for first in range(SEED, SEED + ROUNDS, 8):
        samples = [sample(op_type, seed, seed % 2) for seed in range(first, first + 8)]
        assert not faults_together(samples), first


@pytest.mark.parametrize(
    ("op_type", "seed"),
    [
        ("AveragePool", 3660089023),
        ("RoiAlign", 3660088994),
        ("Where", 3660088998),
        ("Cast", 710490848),
        ("GridSample", 760928818),
        ("LogSoftmax", 760928809),
        ("PRelu", 983990002),
        ("Tanh", 238681492),
        ("Asin", 976323358),
        ("ScatterND", 976323364),
        ("Asin", 141558767),
        ("Elu", 141558771),
        ("OneHot", 869534203),
        ("ReduceSum", 2518997705),
        ("Mod", 252510959),
        ("ReduceProd", 252510966),
        ("Softmax", 252510938),
        ("ConvTranspose", 252510961),
        ("LpPool", 252510932),
        ("Upsample", 252510925),
        ("Pad", 531659398),
        ("Pad", 307410788),
        ("QuickGelu", 307410779),
        ("MatMul", 307410784),
        ("Reshape", 710490857),
        ("ScatterND", 710490870),
        ("MaxRoiPool", 3737384534),
        ("GridSample", 1406942322),
        ("LpPool", 1406942336),
        ("PRelu", 1406942349),
        ("FusedMatMul", 3730462990),
        ("ScatterND", 1104224736),
        ("Where", 510042),
        ("Where", 510045),
        ("Log", 354620961),
        ("QLinearConv", 504411592),
    ],
)
def test_form_that_the_library_gets_wrong(op_type, seed):
    assert not sample(op_type, seed).faults(has_fallback=seed % 2)


def test_integers_that_broadcast_in_rank_5():
    assert not sample("Add", 3737384541, 1).faults(has_fallback=False)


def test_every_listed_op_is_swept():
    listed = set(re.findall(r"`(\w+)`", DOCS.split("<!-- ops -->")[1]))
    assert listed - set(FORMS) == RANDOM
