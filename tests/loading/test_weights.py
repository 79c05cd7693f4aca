"""Weights, wherever a file keeps them."""

import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from ort_core.errors import InvalidGraph, NoSuchFile
from ort_core.loading import reads
from ort_core.loading.model import load_model
from tests.models import assert_same, graph, model, node, one_op, random, session

DTYPES = [np.float32, np.float16, np.int64, np.uint8, bool, ml_dtypes.bfloat16, ml_dtypes.int4]


def loaded(source):
    return [value.constant for value in load_model(source).graph.outputs]


def assert_identical(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert found.tobytes() == expected.tobytes()
    assert found.flags.aligned
    assert not found.flags.writeable


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("is_raw", [False, True])
def test_large_tensors_in_every_place(tmp_path, dtype, is_raw):
    array = (np.tanh(random(3, 11_111)) * 7).astype(dtype)
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    listed = helper.make_tensor("w", code, array.shape, array)
    tensor = numpy_helper.from_array(array, "w") if is_raw else listed
    branch = graph([node("Constant", "", "inner", value=tensor)], {}, "inner")
    choice = node("If", "flag", "y", then_branch=branch, else_branch=branch)
    proto = onnx.load_from_string(model([choice], {"flag": np.array(True)}, "w y"))
    proto.graph.initializer.append(tensor)
    onnx.save(proto, tmp_path / "model.onnx")
    for source in (tmp_path / "model.onnx", proto.SerializeToString()):
        outer = load_model(source).graph
        assert_identical(outer.outputs[0].constant, array)
        assert_identical(outer.nodes[0].bodies["then_branch"].outputs[0].constant, array)


def test_inline_weights_are_held_once(tmp_path):
    weights = random(2**22)
    (tmp_path / "model.onnx").write_bytes(model([], {}, "w", {"w": weights}))
    tracemalloc.start()
    try:
        load_model(tmp_path / "model.onnx")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.1 * weights.nbytes


def save_external(path, parts, location="weights.bin"):
    """A model whose outputs are float32 vectors, each given as an offset and a count."""
    proto = onnx.load_from_string(model([], {}, [f"w{index}" for index in range(len(parts))]))
    for index, (offset, count) in enumerate(parts):
        tensor = proto.graph.initializer.add(name=f"w{index}", data_type=1, dims=[count])
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=location)
        tensor.external_data.add(key="offset", value=str(offset))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(proto.SerializeToString())
    return path


@pytest.mark.parametrize("dtype", DTYPES)
def test_external_weights_as_onnx_saves_them(tmp_path, dtype):
    arrays = {"a": (random(3, 7) * 2).astype(dtype), "b": (random(5) * 2).astype(dtype)}
    proto, path = onnx.load_from_string(model([], {}, "a b", arrays)), tmp_path / "model.onnx"
    onnx.save(proto, path, save_as_external_data=True, size_threshold=0)
    for found, expected in zip(loaded(path), arrays.values(), strict=True):
        assert_identical(found, expected)


def test_weights_beyond_four_gigabytes_into_their_file(tmp_path):
    with (tmp_path / "weights.bin").open("wb") as file:  # a hole, which takes no room
        file.seek(2**32 + 1)
        file.write(random(5).tobytes())
    assert_identical(*loaded(save_external(tmp_path / "model.onnx", [(2**32 + 1, 5)])), random(5))


@pytest.mark.parametrize("location", ["data/重み.bin", "data\\重み.bin", "./data/../data/重み.bin"])
def test_weights_in_a_subfolder(tmp_path, location):
    path = save_external(tmp_path / "modèles" / "сеть.onnx", [(0, 5)], location)
    (path.parent / "data").mkdir()
    random(5).tofile(path.parent / "data" / "重み.bin")
    assert_same(session(str(path)).run(None, {}), [random(5)])


def test_a_model_and_its_weights_as_links_into_a_download_cache(tmp_path):
    save_external(tmp_path / "blobs" / "1f3a", [(0, 5)])
    random(5).tofile(tmp_path / "blobs" / "9c0e")
    (tmp_path / "snapshot").mkdir()
    for name, blob in [("model.onnx", "1f3a"), ("weights.bin", "9c0e")]:
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{blob}")
    assert_same(session(tmp_path / "snapshot" / "model.onnx").run(None, {}), [random(5)])


def test_overwriting_the_files_leaves_a_session_alone(tmp_path):
    source, feeds = one_op("Add", random(10_000), random(10_000, seed=1), constant=[1])
    (tmp_path / "model.onnx").write_bytes(source)
    ours = session(tmp_path / "model.onnx")
    (tmp_path / "model.onnx").write_bytes(b"")
    assert_same(ours.run(None, feeds), [feeds["x0"] + random(10_000, seed=1)])


def test_tied_weights_are_read_once_and_overlaps_are_limited(tmp_path):
    random(100).tofile(tmp_path / "weights.bin")
    tied = loaded(save_external(tmp_path / "model.onnx", [(0, 100)] * 5))
    assert np.shares_memory(tied[0], tied[-1])
    with pytest.raises(InvalidGraph, match="overlap"):
        session(save_external(tmp_path / "model.onnx", [(0, 100 - i) for i in range(5)]))


@pytest.mark.parametrize(
    ("content", "part", "cause"),
    [
        (None, (0, 5), "does not exist"),
        (bytes(19), (0, 5), "truncated.*19 bytes.*needs 20"),
        (bytes(20), (4, 5), "truncated"),
        (bytes(20), (0, 2**50), "truncated"),
        (bytes(20), (-4, 5), "offset -4"),
        (b"version https://git-lfs.github.com/spec/v1\n", (0, 500), "Git LFS"),
    ],
)
def test_missing_or_short_weights(tmp_path, content, part, cause):
    if content is not None:
        (tmp_path / "weights.bin").write_bytes(content)
    with pytest.raises((InvalidGraph, NoSuchFile), match=rf"weights\.bin.*{cause}"):
        session(save_external(tmp_path / "model.onnx", [part]))


def test_weights_outside_the_folder(tmp_path):
    random(5).tofile(outside := tmp_path / "weights.bin")
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "link.bin").symlink_to(outside)
    for location in ("../weights.bin", "..\\weights.bin", str(outside), "link.bin", "C:w.bin"):
        with pytest.raises(InvalidGraph, match="outside the model's folder"):
            session(save_external(tmp_path / "inner" / "model.onnx", [(0, 5)], location))


def test_bytes_have_no_folder(tmp_path):
    with pytest.raises(InvalidGraph, match="from a path, not bytes"):
        session(save_external(tmp_path / "model.onnx", [(0, 5)]).read_bytes())


@pytest.mark.parametrize("is_external", [False, True])
def test_tensors_that_are_read_on_several_threads(tmp_path, monkeypatch, is_external):
    monkeypatch.setattr(reads, "_WORTH_THREADS", 0)
    arrays = {
        f"w{n}": (np.tanh(random(3, 11_111, seed=n)) * 7).astype(dtype)
        for n, dtype in enumerate(DTYPES * 2)
    }
    proto = onnx.load_from_string(model([], {}, " ".join(arrays), arrays))
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=is_external)
    for found, array in zip(loaded(tmp_path / "model.onnx"), arrays.values(), strict=True):
        assert_identical(found, array)
