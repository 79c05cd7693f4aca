"""No rewrite or fusion changes an answer. ORT_CORE_FUZZ_ROUNDS multiplies the number of graphs.

The answers are onnxruntime's, one node at a time. The array tier must give them node by node,
where no rewrite applies, and both tiers must give them for the whole graph.
"""

import contextlib
import os

import numpy as np
import onnx
import pytest

from ort_core.errors import Fail, InvalidArgument
from ort_cpu.codegen.target import host_targets
from tests.models import session
from tests.rewrites.network_motifs import NETWORK_MOTIFS, plain_input
from tests.rewrites.plain_motifs import PLAIN_MOTIFS
from tests.rewrites.sketch import Abandoned, Sketch

GRAPHS = 120 * int(os.environ.get("ORT_CORE_FUZZ_ROUNDS", "1"))
TOLERANCE = 1e-4  # as a share of a tensor's largest value
LARGEST = 50  # beyond this, a later node would amplify rounding past the tolerance
TARGETS = list(host_targets())


def cpu(**options):
    return [("CPUExecutionProvider", options)]


def draw(seed):
    """A sketch and its outputs, among which are some values from inside its motifs."""
    s = Sketch(seed)
    x = attempt(s, s.pick(*NETWORK_MOTIFS)) or plain_input(s)
    ends = []
    for _ in range(s.pick(0, 1, 2, 3, 5)):
        if (
            x in s.rounded
            or x.rank > 5
            or max(np.abs(a).max(initial=0) for a in x.arrays.values()) > LARGEST
        ):
            break
        y = attempt(s, s.pick(*PLAIN_MOTIFS), x) or x
        if s.chance(0.15):
            ends.append(y)  # a branch: the next motif reads x again
        else:
            x = y
    share = s.pick(0, 0, 0.05, 0.3)
    inner = [y for step in s.steps for y in step.outputs if s.chance(share)]
    return s, list(dict.fromkeys([x, *ends, *inner]))


def attempt(s, motif, *operands):
    with contextlib.suppress(Abandoned):
        return motif(s, *operands)


def fault(s, tensor, expected, found):
    """What is wrong with `found`, if anything."""
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return (
            f"{tensor.name} is {found.dtype} {found.shape}, not {expected.dtype} {expected.shape}"
        )
    wrong = found != expected
    if expected.dtype.kind == "f":
        scale = np.abs(expected[np.abs(expected) < 5e3]).max(initial=1)  # masks are larger
        wrong = ~np.isclose(found, expected, rtol=TOLERANCE, atol=TOLERANCE * scale, equal_nan=True)
    elif tensor in s.rounded and wrong.sum() <= 1 + wrong.size // 200:
        wrong = np.abs(found.astype(int) - expected) > 1
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        count = f"{wrong.sum()} of {wrong.size} wrong values"
        return f"{tensor.name} has {count}: at {at}, {found[at]} for {expected[at]}"
    return None


def first_fault(s, source, inputs, outputs, providers):
    feeds = {}
    try:
        ours = session(source, providers)
        for run in sorted(s.runs):
            feeds = {x.name: x.arrays[run] for x in inputs}
            for tensor, found in zip(outputs, ours.run(None, feeds), strict=True):
                if message := fault(s, tensor, tensor.arrays[run], found):
                    raise AssertionError(message)
    except Exception as error:
        shapes = {name: x.shape for name, x in feeds.items()}
        return f"{error!r} for {shapes} in\n{as_text(source)}"
    return None


def as_text(source):
    graph = onnx.load_from_string(source).graph
    for tensor in graph.initializer:
        if len(tensor.raw_data) > 64:
            tensor.ClearField("raw_data")
    return onnx.printer.to_text(graph)


def smallest_fault(s, outputs, providers):
    """The fault of the earliest value that is wrong alone, or else of all the outputs."""
    if not (message := first_fault(s, *s.whole(outputs), outputs, providers)):
        return None
    alone = ([y] for step in s.steps for y in step.outputs)
    return next(filter(None, (first_fault(s, *s.whole(y), y, providers) for y in alone)), message)


def odd_size_fault(s, outputs):
    """With one free size changed, the generated tier fails or gives the array tier's answer."""
    source, inputs = s.whole(outputs)
    free = [(x, axis) for x in inputs for axis, dim in enumerate(x.dims) if isinstance(dim, tuple)]
    # What leads only to an empty value is never computed, so its sizes need not agree.
    if not free or not all(y.example.size for step in s.steps for y in step.outputs):
        return None
    sessions = [session(source, providers) for providers in (cpu(codegen="0"), cpu())]
    for x, axis in s.rng.sample(free, min(len(free), 3)):
        feeds = {each.name: each.example for each in inputs}
        size = s.pick(1, 2, x.example.shape[axis] + 1)
        feeds[x.name] = x.example.take(range(size), axis, mode="wrap")
        expected, found = (outputs_or_none(each, feeds) for each in sessions)
        if (expected is None) != (found is None):
            message = f"only the {'array' if found else 'generated'} tier fails"
        else:
            pairs = zip(outputs, expected, found, strict=True) if found else ()
            message = next(filter(None, (fault(s, *pair) for pair in pairs)), None)
        if message:
            shapes = {name: array.shape for name, array in feeds.items()}
            return f"{message} for {shapes} in\n{as_text(source)}"
    return None


def outputs_or_none(ours, feeds):
    with contextlib.suppress(Fail, InvalidArgument):
        return ours.run(None, feeds)


def faults(seed):
    s, outputs = draw(seed)
    for step in s.steps:
        fed = [x for x in step.inputs if not x.is_constant]
        if message := first_fault(s, step.alone(), fed, step.outputs, cpu(codegen="0")):
            yield f"one node on the array tier: {message}"
            return
    target = s.pick(TARGETS[0], s.pick(*TARGETS))
    for providers in (cpu(codegen="0"), cpu(target=target)):
        if message := smallest_fault(s, outputs, providers):
            yield f"with {providers[0][1]}: {message}"
    if s.chance(0.5) and (message := odd_size_fault(s, outputs)):
        yield f"at an odd size: {message}"


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_both_tiers_give_onnxruntimes_answers(seed):
    if messages := list(faults(seed)):
        pytest.fail(messages[0], pytrace=False)


def test_the_graphs_are_not_trivial():
    sketches = [draw(seed)[0] for seed in range(40)]
    assert sum(len(s.steps) for s in sketches) > 300
    assert len({step.nodes[-1].op_type for s in sketches for step in s.steps}) > 50
    assert sum(len(s.runs) == 5 for s in sketches) > 3
