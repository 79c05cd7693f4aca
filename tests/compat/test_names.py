"""Each of onnxruntime's public names works, or says what to use and is in the docs."""

import enum
import inspect

import numpy as np
import onnx
import onnxruntime
import onnxruntime.backend
import pytest

import ort_core
from ort_core.compat import absent
from ort_core.session import process
from tests.docs.examples import DOCS
from tests.models import assert_same, graph, model, node, one_op, random, session
from tests.toy_provider import toy_provider

MODEL, FEEDS = one_op("Neg", random(2, 3))
X = FEEDS["x0"]
MIGRATING = (DOCS / "migrating.md").read_text("utf-8")
ABSENT = [name for name in vars(absent) if name in ort_core.__all__]

both = pytest.mark.parametrize("ort", [ort_core, onnxruntime], ids=["ours", "onnxruntime"])


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def classes():
    named = ((name, getattr(onnxruntime, name)) for name in sorted(public(onnxruntime)))
    return {name: kind for name, kind in named if inspect.isclass(kind) and name not in ABSENT}


def test_the_modules_have_every_name():
    modules = {name for name, item in vars(onnxruntime).items() if inspect.ismodule(item)}
    assert public(onnxruntime) - modules - public(ort_core) == {"import_capi_exception"}
    assert all(hasattr(ort_core, name) for name in ort_core.__all__)
    assert public(onnxruntime.backend) <= public(ort_core.backend)


@pytest.mark.parametrize(("name", "theirs"), classes().items())
def test_a_class_has_every_member(name, theirs):
    ours = getattr(ort_core, name)
    if issubclass(ours, enum.Enum):
        assert ours.__members__ == {key: int(v) for key, v in theirs.__members__.items()}
    else:
        assert public(theirs) <= public(ours) | set(getattr(ours, "__dataclass_fields__", ()))


@pytest.mark.parametrize("name", ABSENT)
def test_what_is_absent_says_what_to_use(name):
    missing = getattr(ort_core, name)
    for use in (missing, lambda: missing.any_member):
        with pytest.raises(NotImplementedError, match=f"has no {name}: .*(use|give|embed)"):
            use()
    assert not hasattr(missing, "any_member")
    assert f"`{name}`" in MIGRATING


@pytest.mark.parametrize(
    ("owner", "method", "count"),
    [
        (ort_core.SessionOptions, "register_custom_ops_library", 1),
        (ort_core.SessionOptions, "set_ep_context_data_read_func", 2),
        (ort_core.RunOptions, "add_active_adapter", 1),
        (lambda: session(MODEL), "run_with_ortvaluevector", 6),
        (lambda: ort_core.OrtValue(X), "as_sparse_tensor", 0),
        (lambda: ort_core.OrtValue, "ort_value_from_sparse_tensor", 1),
        (lambda: session(MODEL).get_input_epdevices()[0], "create_sync_stream", 0),
        (
            lambda: ort_core.ModelCompiler(ort_core.SessionOptions(), MODEL),
            "set_ep_context_data_write_func",
            1,
        ),
        (lambda: ort_core.backend.backend.OnnxRuntimeBackend, "run_node", 2),
    ],
)
def test_a_method_that_is_absent_says_what_to_use(owner, method, count):
    with pytest.raises(NotImplementedError, match=r": (use|add|embed|feed|put) "):
        getattr(owner(), method)(*[None] * count)
    assert f"`{method}`" in MIGRATING


def test_a_session_tells_of_memory_and_placement_as_onnxruntime_does():
    nodes = [node("Neg", "x", "a"), node("Binarizer", "a", "y", domain="ai.onnx.ml")]

    def told(ort):
        options = ort.SessionOptions()
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        runner = ort.InferenceSession(model(nodes, {"x": X}, "y"), options)
        placed = [
            (part.ep_name, each.name, each.domain, each.op_type)
            for part in runner.get_provider_graph_assignment_info()
            for each in part.get_nodes()
        ]
        memories = [
            (m.name, int(m.allocator_type), m.device_id, int(m.mem_type), int(m.device_mem_type))
            for m in (*runner.get_input_memory_infos(), *runner.get_output_memory_infos())
        ]
        devices = [(d.ep_name, d.device.type.name) for d in runner.get_input_epdevices()]
        host = ort.OrtDevice.make("cpu", 0)
        return placed, memories, devices, runner.get_tuning_results(), host.device_type()

    assert told(ort_core) == told(onnxruntime)


def test_values_are_made_for_a_session_or_a_memory():
    ort, runner = ort_core, session(MODEL)
    (memory,) = runner.get_output_memory_infos()
    made = [
        runner.create_ortvalue_from_shape_and_type([2, 3], np.float32, "cpu"),
        ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32, memory_info=memory),
    ]
    assert [(v.shape(), v.data_type()) for v in made] == [([2, 3], "tensor(float)")] * 2
    assert (ort.OrtArenaCfg(9, 1, 2, 3).max_mem, ort.OrtArenaCfg({"max_mem": 7}).max_mem) == (9, 7)


def test_copy_tensors():
    target = ort_core.OrtValue.ortvalue_from_shape_and_type(X.shape, X.dtype)
    ort_core.copy_tensors([ort_core.OrtValue(X)], [target])
    assert_same(target.numpy(), X)


@both
def test_a_dimension_is_fixed_by_its_denotation(ort):
    proto = onnx.load_from_string(one_op("Neg", X, free=True)[0])
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_denotation("data_batch", 2)
    runner = ort.InferenceSession(proto.SerializeToString(), options)
    assert runner.get_inputs()[0].shape == runner.get_outputs()[0].shape == [2, None]
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 3
    with pytest.raises(Exception, match=r"is 3, and cannot be|Invalid free dimension"):
        ort.InferenceSession(proto.SerializeToString(), options)


@both
@pytest.mark.parametrize(
    ("declared", "shape"),
    [(None, ["batch", 5]), ([None, None], ["batch", 5]), (["rows", "y_dim_1"], ["rows", 5])],
)
def test_outputs_have_the_sizes_that_can_be_inferred(ort, declared, shape):
    inputs, outputs = {"x": (X.dtype, ["batch", 3])}, {"y": (X.dtype, declared)}
    source = model([node("MatMul", "x w", "y")], inputs, outputs, {"w": random(3, 5)})
    assert ort.InferenceSession(source).get_outputs()[0].shape == shape


@both
def test_empty_text_names_all_outputs(ort):
    assert_same(ort.InferenceSession(MODEL).run("", FEEDS), [-X])


@both
def test_a_cancelled_load_fails(ort):
    options = ort.SessionOptions()
    options.set_load_cancellation_flag(True)
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.ModelLoadCanceled):
        ort.InferenceSession(MODEL, options)


@both
def test_the_backend_runs_a_model_in_any_form(ort, tmp_path):
    source = model([node("Sub", "a b", "y")], {"a": X, "b": X}, {"y": X})
    (path := tmp_path / "m.onnx").write_bytes(source)
    del (proto := onnx.load(path)).opset_import[1:]  # onnxruntime would skip this test
    for form in proto, source, str(path), ort.InferenceSession(source):
        assert_same(ort.backend.run(form, [2 * X, X], "CPU", intra_op_num_threads=1), [X])
    assert_same(ort.backend.prepare(MODEL).run(X), [-X])
    assert ort.backend.supports_device("CPU") and not ort.backend.is_compatible(source, "FPGA")
    with pytest.raises(RuntimeError, match="FPGA"):
        ort.backend.prepare(source, "FPGA")


@pytest.fixture
def _own_defaults(monkeypatch):
    for name in "seed", "threads":
        monkeypatch.setattr(process.defaults, name, getattr(process.defaults, name))


@pytest.mark.usefixtures("_own_defaults")
def test_a_seed_repeats_the_random_ops_of_later_sessions():
    a, b, c = (node("RandomNormal", "", name, shape=[8]) for name in "abc")
    branch = node(
        "If", "yes", "y", then_branch=graph([b], {}, "b"), else_branch=graph([c], {}, "c")
    )
    source = model([a, branch], {"yes": np.array(True)}, "a y")

    def drawn(seed):
        ort_core.set_seed(seed)
        return [array.tobytes() for array in session(source).run(None, {"yes": True})]

    assert drawn(0) == drawn(0)
    assert len({*drawn(0), *drawn(1)}) == 4


@pytest.mark.usefixtures("_own_defaults")
def test_the_global_thread_count_is_for_sessions_that_ask_for_it():
    ort_core.set_global_thread_pool_sizes(97, 1)
    with toy_provider({}, seen := []) as toy:
        for own in False, True:
            ort_core.InferenceSession(
                MODEL, ort_core.SessionOptions(use_per_session_threads=own), [toy]
            )
    assert seen[0].threads == 97 != seen[1].threads
