"""Each idiom is found however it is spelled, and what its unit says is onnxruntime's answer."""

import math
import os
from types import SimpleNamespace

import numpy as np
import pytest

import ort_core
from ort_core.provider import OpRegistry, hookimpl
from ort_core.provider.idioms import IDIOM_DOMAIN, idiom_units
from tests.models import assert_same, oracle, session
from tests.passes.spellings import SPELLINGS, Speller

ROUNDS = int(os.environ.get("ORT_CORE_FUZZ_ROUNDS", "1"))
NAME = "IdiomsExecutionProvider"
ops, ran = OpRegistry(), []


def kernel(op_type, domain=""):
    """Registers an op's definition, which is computed in float64."""

    def register(function):
        def run(*arrays, **attributes):
            ran.append(op_type)
            wide = (a if a is None or a.dtype == bool else a.astype(float) for a in arrays)
            return function(*wide, **attributes).astype(arrays[0].dtype)

        ops.kernel(op_type, domain=domain)(run)

    return register


@kernel("Gelu")
def gelu(x, approximate):
    if approximate == "tanh":
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


@kernel("LayerNormalization")
def layer_normalization(x, scale, bias=0, *, axis, epsilon, stash_type):
    over = {"axis": tuple(range(axis, x.ndim)), "keepdims": True}
    return (x - x.mean(**over)) / np.sqrt(x.var(**over) + epsilon) * scale + bias


@kernel("RMSNormalization")
def rms_normalization(x, scale, *, axis, epsilon, stash_type):
    return x / np.sqrt((x * x).mean(tuple(range(axis, x.ndim)), keepdims=True) + epsilon) * scale


@kernel("FusedAttention", IDIOM_DOMAIN)
def attention(q, k, v, mask=None, blind=None, **form):
    if form["grouped"]:
        k, v = (x[:, :, 0].repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ (k if form["transposed_key"] else k.mT) * form["scale"]
    if "fill" in form:
        scores = np.where(mask == form["fills_where"], form["fill"], scores)
    elif mask is not None:
        scores = scores + mask
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return (weights if blind is None else np.where(blind, 0, weights)) @ v


@pytest.fixture(scope="module", autouse=True)
def provider():
    plugin = type(os)("idioms")
    hooks = SimpleNamespace(
        ort_op_builders=lambda: ops, ort_group_nodes=lambda graph: idiom_units(graph)
    )
    vars(plugin).update({name: hookimpl(hook) for name, hook in vars(hooks).items()})
    ort_core.register_provider(NAME, plugin)
    yield
    ort_core.unregister_provider(NAME)


def checked(op_type, seed, flaw=None):
    """The session for one spelling, once its results are compared."""
    s = Speller(seed, flaw)
    source, feeds = s.model(SPELLINGS[op_type][0](s))
    ours = session(source, [NAME, ("cpu", {"codegen": "0"})])
    ran.clear()
    is_half = flaw == "rounded" or next(iter(feeds.values())).dtype == np.float16
    tolerance = 2e-2 if is_half else 2e-5
    if flaw is None or ran_in(ours):
        assert_same(ours.run(None, feeds), oracle(source, feeds), tolerance, tolerance)
    return ours


def ran_in(ours):
    return [node for node in ours.explain() if node.provider == NAME]


@pytest.mark.parametrize("op_type", SPELLINGS)
def test_every_spelling_is_one_unit(op_type):
    for seed in range(60 * ROUNDS):
        nodes = [node for node in checked(op_type, seed).explain() if node.provider]
        assert ran == [op_type], seed
        assert nodes[-1].provider == NAME, seed
        left = {node.op_type for node in nodes if node.provider != NAME}
        assert left <= {"Add", "Expand", "Reshape", "Unsqueeze"}, seed


@pytest.mark.parametrize(
    ("op_type", "flaw"),
    [(op_type, flaw) for op_type, (_, flaws) in SPELLINGS.items() for flaw in flaws.split()],
)
def test_a_near_miss_is_not_matched(op_type, flaw):
    for seed in range(8 * ROUNDS):
        checked(op_type, seed, flaw)
        assert op_type not in ran, seed


def test_an_unknown_idiom_is_an_error():
    with pytest.raises(ValueError, match="Swish"):
        idiom_units(None, "Swish")
