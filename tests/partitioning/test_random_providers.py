"""However providers claim, fuse, regroup and refuse a random graph, the result stays the same.

The ops are exact in 64-bit integers, and the oracle is a direct evaluation of the graph's recipe.
"""

from collections import Counter
from random import Random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ort_core.provider import Call, KernelSequence, Node, OpRegistry, Unit, Unsupported
from tests.models import graph, model, node, session
from tests.packages import Plugin, registered

CPU = "CPUExecutionProvider"
KERNELS = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Max": lambda a, b: np.maximum(a, b),
    "BitwiseXor": lambda a, b: a ^ b,
}
FEEDS = {"x": np.array([3, -1, 4, 1]), "z": np.array([-5, 9, 2, 6]), "flag": np.array(True)}


def random_model(random, size):
    """A model with shared values, nodes of two outputs and bodies, and what it must compute."""
    values, nodes = {"x": FEEDS["x"], "z": FEEDS["z"], "weight": np.array([2, 7, -1, 8])}, []
    constants = {"weight": values["weight"]}
    for number in range(size):
        name, op_type = f"v{number}", random.choice(list(KERNELS))
        a, b = random.choice(list(values)[-4:]), random.choice(list(values))
        result, kind = KERNELS[op_type](values[a], values[b]), random.random()
        if kind < 0.1:
            then = graph([node(op_type, [a, b], f"{name}_then")], {}, f"{name}_then")
            otherwise = graph([node("Neg", a, f"{name}_else")], {}, f"{name}_else")
            nodes.append(node("If", "flag", name, then_branch=then, else_branch=otherwise))
        elif kind < 0.2:
            nodes.append(node("Split", a, f"{name}_low {name}_high", num_outputs=2))
            nodes.append(node("Concat", f"{name}_high {name}_low", name, axis=0))
            result = np.roll(values[a], 2)
        else:
            nodes.append(node(op_type, [a, b], name))
        values[name] = result
    outputs = list(dict.fromkeys((*random.choices(list(values), k=size // 3), name)))
    return model(nodes, FEEDS, outputs, constants), [values[name] for name in outputs]


def kernel_of(node):
    if node.is_op("Split"):
        return lambda x: tuple(np.split(x, 2))
    return (lambda *parts: np.concatenate(parts)) if node.is_op("Concat") else KERNELS[node.op_type]


def random_provider(random, ran):
    """It adds to `ran` the name of each node that it runs."""
    known = random.sample([*KERNELS, "Split", "Concat"], random.randint(1, 7))
    vetoes, failures, fusions = (random.choice([0, 0.2, 0.6]) for _ in range(3))
    ops = OpRegistry()

    @ops.builder("Fused", domain="toy")
    @ops.builder(*known)
    def build(node, *, unit):
        if random.random() < vetoes / 2:
            raise Unsupported("the builder will not")
        calls = [Call.of(member, kernel_of(member)) for member in unit.members]
        steps = KernelSequence(node.inputs, node.outputs, calls)
        return lambda *inputs: ran.update(m.name for m in unit.members) or steps(*inputs)

    def group(graph):
        """Any sets of nodes at all: overlapping, disconnected, or with a path out and back in."""
        eligible = [node for node in graph.nodes if node.op_type in known]
        for _ in range(int(len(eligible) * fusions * 2)):
            start = random.randrange(len(eligible))
            near = eligible[start : start + random.choice([3, 8])]
            chosen = set(random.sample(near, random.randint(1, min(4, len(near)))))
            part = graph.part([node for node in near if node in chosen])
            outputs = part.outputs[: -1 if random.random() < 0.1 else None]
            yield Unit(Node("Fused", part.inputs, outputs, domain="toy"), part.nodes)

    def regroup(proposed):
        """Even merges, and in any order."""
        if random.random() < 0.4:
            return proposed
        groups = [[] for _ in range(random.randint(2, 5))]
        for unit in (unit for units in proposed for unit in units):
            random.choice(groups).insert(0, unit)
        return groups[random.randint(0, 1) :]

    def maybe_fail():
        if random.random() < failures:
            raise Unsupported("it does not compile")

    return Plugin(
        ort_op_builders=lambda: ops,
        ort_group_nodes=group,
        ort_check_unit=lambda: "vetoed" if random.random() < vetoes / 2 else None,
        ort_partition=regroup,
        ort_compile=maybe_fail,
    )


@settings(max_examples=300)
@given(seed=st.integers(0, 2**32), size=st.integers(1, 40), count=st.integers(1, 4))
def test_partitioning_never_makes_a_cycle_or_changes_a_result(seed, size, count):
    random = Random(seed)
    source, expected = random_model(random, size)
    ran = {f"Toy{number}": Counter() for number in range(count)}
    with registered(**{name: random_provider(random, ran[name]) for name in ran}) as names:
        ours = session(source, [*names, (CPU, {"codegen": int(seed % 20 == 0)})])
    np.testing.assert_array_equal(ours.run(None, FEEDS), expected)

    placed = [place for place in ours.explain() if place.provider]
    for name, counts in ran.items():
        assert counts == Counter(place.name for place in placed if place.provider == name)
    for place in placed:
        assert list(place.refusals) == names[: [*names, CPU].index(place.provider)]


def test_independent_branches_make_one_partition_for_each_provider():
    nodes = [node("Add", "x z", "a0"), node("Mul", "x z", "m0")]
    for number in range(1, 20):
        nodes.append(node("Add", f"a{number - 1} z", f"a{number}"))
        nodes.append(node("Mul", f"m{number - 1} z", f"m{number}"))
    ops = OpRegistry()
    ops.kernel("Add")(KERNELS["Add"])
    with registered(Toy=Plugin(ort_op_builders=lambda: ops)):
        explanation = session(model(nodes, FEEDS, "a19 m19"), ["Toy"]).explain()
    assert len({place.partition for place in explanation}) == 2
