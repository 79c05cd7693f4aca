"""How much accuracy `ort quantize` keeps, beside onnxruntime's recipe for QNN.

python dev.py bench quantized_accuracy [--htp] [--no-peer] [--bits 8] [NAME ...]

Both get a model with fixed shapes and the same calibration feeds. An error is the mean over other
feeds, with onnxruntime's CPU provider running the model as it is written. The peer's is the better
of its weights by tensor and by channel. With --htp, ours also runs on the HTP with fallback off.
"""

import argparse
import logging
import statistics
import tempfile
import time
from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.quantization.execution_providers import qnn

from benchmarks import zoo
from benchmarks.agreement import relative_error
from benchmarks.oracle import plain_session
from ort_core.quantize import quantize
from tests.models import session

NAMES = ("minilm", "resnet50", "ocr-detect", "ocr-read")
CALIBRATION, UNSEEN = range(1, 17), range(101, 109)
PEER_OPSET = 17  # the least that has LayerNormalization


class Reader(quantization.CalibrationDataReader):
    def __init__(self, name):
        self._feeds = feeds(name, CALIBRATION)

    def get_next(self):
        return next(self._feeds, None)


def feeds(name, seeds):
    return (zoo.feeds(name, seed=seed) for seed in seeds)


def save_fixed(name, path):
    model, example = onnx.load(zoo.fetch(name)), zoo.feeds(name)
    for info in model.graph.input:
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            dim.dim_value = example[info.name].shape[axis]
    model.graph.ClearField("value_info")
    if any(entry.version < PEER_OPSET for entry in model.opset_import if not entry.domain):
        model = onnx.version_converter.convert_version(model, PEER_OPSET)
    onnx.save(model, path)


def peer_models(name, source, bits):
    prepared, kinds = source.with_name("prepared.onnx"), quantization.QuantType
    quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
    model = onnx.load(prepared)
    model.ClearField("metadata_props")  # which the next step fails on
    onnx.save(model, prepared)
    qnn.qnn_preprocess_model(prepared, prepared, fuse_layernorm=True)
    for per_channel, weights in (False, kinds.QUInt8), (True, kinds.QInt8):
        config = qnn.get_qnn_qdq_config(
            prepared,
            Reader(name),
            activation_type=kinds[f"QUInt{bits}"],
            weight_type=weights,
            per_channel=per_channel,
        )
        quantization.quantize(prepared, path := source.with_name(f"{weights}.onnx"), config)
        yield path


def rows(name, folder, arguments):
    """Each row's cells, and how many times as accurate as the peer it is."""
    save_fixed(name, source := folder / "float.onnx")
    exact = plain_session(source)
    expected = [exact.run(None, feed)[0] for feed in feeds(name, UNSEEN)]

    def error(runner):
        results = (runner.run(None, feed)[0] for feed in feeds(name, UNSEEN))
        return statistics.fmean(map(relative_error, results, expected))

    for bits in arguments.bits:
        path, start = folder / f"{bits}.onnx", time.perf_counter()
        report = quantize(source, path, feeds(name, CALIBRATION), provider="qnn", activations=bits)
        seconds, ours = time.perf_counter() - start, error(plain_session(path))
        cells = [name, bits, f"{seconds:.0f}", f"{report.quantized_bytes / 1e6:.1f}", f"{ours:.4f}"]
        on_htp, gain = "", None
        if arguments.htp:
            device = session(path, ["QNNExecutionProvider"], {"session.disable_cpu_ep_fallback": 1})
            partitions = {node.partition for node in device.explain()} - {None}
            on_htp = f"{error(device):.4f}" + " (split)" * (len(partitions) > 1)
        cells.append(on_htp)
        if arguments.peer:
            peers = list(peer_models(name, source, bits))
            theirs = min(error(plain_session(peer)) for peer in peers)
            largest, gain = max(peer.stat().st_size for peer in peers), theirs / ours
            cells += f"{largest / 1e6:.1f}", f"{theirs:.4f}", f"{gain:.1f}"
        yield cells, gain


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, metavar="NAME")
    parser.add_argument("--bits", type=lambda text: [int(text)], default=[8, 16])
    parser.add_argument("--htp", action="store_true")
    parser.add_argument("--no-peer", dest="peer", action="store_false")
    arguments, gains = parser.parse_args(), []
    logging.disable(logging.WARNING)
    print("| Model | Bits | Seconds | MB | Error | On the HTP |", end=" ")
    print("onnxruntime's MB | Its error | Times as accurate |\n" + "|---" * 9 + "|")
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as folder:
            for cells, gain in rows(name, Path(folder), arguments):
                print("|", " | ".join(map(str, cells)), "|", flush=True)
                gains += filter(None, [gain])
    if gains:
        print(f"\nGeometric mean {statistics.geometric_mean(gains):.2f}, least {min(gains):.2f}")


if __name__ == "__main__":
    main()
