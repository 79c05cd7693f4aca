"""Building small models, and checking their results against onnxruntime."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import ort_core
from benchmarks.oracle import plain_session

OPSET = 21


def random(*shape, dtype=np.float32, seed=0):
    """Seeded values: normal for floats, and over the whole range for integers."""
    generator, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return generator.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    values = generator.standard_normal(shape)
    return np.asarray(values > 0 if dtype.kind == "b" else values).astype(dtype)


def node(op_type, inputs, outputs, **attributes):
    """`node("Add", "a b", "c")`, named after its first output. A list can hold "" for a gap."""
    inputs, outputs = _names(inputs), _names(outputs)
    for key, value in attributes.items():
        if isinstance(value, np.ndarray):
            attributes[key] = numpy_helper.from_array(value)
    return helper.make_node(op_type, inputs, outputs, **{"name": outputs[0], **attributes})


def graph(nodes, inputs, outputs, constants=None):
    """`inputs` maps each name to an example array, a `(dtype, shape)` pair, a TypeProto or None.

    `outputs` is such a mapping too, or just the names.
    """
    if not isinstance(outputs, dict):
        outputs = dict.fromkeys(_names(outputs))
    return helper.make_graph(
        nodes,
        "graph",
        [_declared(name, kind) for name, kind in inputs.items()],
        [_declared(name, kind) for name, kind in outputs.items()],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (constants or {}).items()],
    )


def model(nodes, inputs, outputs, constants=None, *, opset=OPSET, functions=()):
    """The bytes of a model of `graph(...)`. It imports the domains that its nodes use."""
    opsets = {"": opset, "ai.onnx.ml": 3, "com.microsoft": 1}
    opsets = {n.domain: 1 for n in nodes} | opsets
    return helper.make_model(
        graph(nodes, inputs, outputs, constants),
        opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()],
        functions=functions,
        ir_version=11,
    ).SerializeToString()


def one_op(op_type, *operands, constant=(), outputs=1, free=False, opset=OPSET, **attributes):
    """A model of one node, and its feeds. An operand may be None.

    `constant` has the positions of the operands that are weights. With `free`, no size is declared.
    """
    names = ["" if array is None else f"x{index}" for index, array in enumerate(operands)]
    arrays = {name: np.asarray(array) for name, array in zip(names, operands, strict=True) if name}
    weights = {names[index]: arrays[names[index]] for index in constant if names[index]}
    feeds = {name: array for name, array in arrays.items() if name not in weights}
    inputs = {name: (a.dtype, [None] * a.ndim) if free else a for name, a in feeds.items()}
    results = [f"y{index}" for index in range(outputs)]
    nodes = [node(op_type, names, results, **attributes)]
    return model(nodes, inputs, results, weights, opset=opset), feeds


def oracle(source, feeds):
    """onnxruntime's outputs, with its graph rewrites off."""
    return plain_session(source).run(None, feeds)


def session(source, providers=None, config=None):
    """Our session, with the given config entries."""
    options = ort_core.SessionOptions()
    for key, value in (config or {}).items():
        options.add_session_config_entry(key, str(value))
    return ort_core.InferenceSession(source, options, providers)


def assert_same(actual, expected, rtol=1e-4, atol=1e-5):
    """The same structure, shapes and dtypes. Only floats may differ, within the tolerances."""
    if isinstance(expected, list | tuple):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs, rtol, atol)
    elif not isinstance(expected, np.ndarray):
        assert actual == expected
    elif expected.dtype.kind in "biuO":
        np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)


def check(source, feeds, providers=None, config=None, **tolerances):
    """Assert that our outputs are onnxruntime's. Returns our session."""
    ours = session(source, providers, config)
    assert_same(ours.run(None, feeds), oracle(source, feeds), **tolerances)
    return ours


def _names(names):
    return names.split() if isinstance(names, str) else list(names)


def _declared(name, kind):
    if kind is None:
        return onnx.ValueInfoProto(name=name)
    if isinstance(kind, onnx.TypeProto):
        return helper.make_value_info(name, kind)
    dtype, shape = kind if isinstance(kind, tuple) else (kind.dtype, kind.shape)
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, code, shape)
