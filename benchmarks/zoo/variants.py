"""Other forms of a model. onnxruntime's own tools quantize, halve and fuse it."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.zoo.inputs import photo_feeds
from benchmarks.zoo.records import MODEL_FILE, Feeds, Model


def variant(name: str, base: Model, convert: Callable[[Path, Path], None], *needs: str) -> Model:
    def build(folder: Path) -> None:
        source = base.fetch()
        shutil.copytree(
            source, folder, ignore=shutil.ignore_patterns("model.*"), dirs_exist_ok=True
        )
        convert(source / MODEL_FILE, folder / MODEL_FILE)

    return Model(name, build, (*base.needs, *needs))


def to_qdq(source: Path, target: Path) -> None:
    """Per-channel int8 weights and uint8 activations, calibrated on 16 crops."""
    from onnxruntime import quantization as q

    rng = np.random.default_rng(1)
    batches = (photo_feeds(source.parent, rng, 1) for _ in range(16))

    class Reader(q.CalibrationDataReader):
        def get_next(self) -> Feeds | None:
            return next(batches, None)

    q.quant_pre_process(source, target, skip_symbolic_shape=True)
    q.quantize_static(
        target,
        target,
        Reader(),
        quant_format=q.QuantFormat.QDQ,
        per_channel=True,
        activation_type=q.QuantType.QUInt8,
        weight_type=q.QuantType.QInt8,
    )


def to_fp16(source: Path, target: Path) -> None:
    import onnx
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(target))


def to_full_float32(source: Path, target: Path) -> None:
    """Weights that bfloat16 holds exactly, made a little larger so that it no longer does."""
    import onnx
    from onnx import numpy_helper

    model = onnx.load(source)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) == 2:
            larger = numpy_helper.to_array(tensor) * np.float32(1.0001)
            tensor.CopyFrom(numpy_helper.from_array(larger, tensor.name))
    onnx.save(model, target)


def to_q4(source: Path, target: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(str(source), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def to_fused(source: Path, target: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    model = optimize_model(str(source), "bert", num_heads=12, hidden_size=384, opt_level=1)
    model.save_model_to_file(str(target))
