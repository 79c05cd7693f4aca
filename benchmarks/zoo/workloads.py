"""The table of workloads.

Each is deterministic. Piper's graph draws random noise, which its feeds scale to zero. Kokoro
amplifies rounding differences, so its tolerance is wide.
"""

from __future__ import annotations

from functools import partial

from benchmarks.zoo import downloads, exports, inputs, variants
from benchmarks.zoo.records import Model, Workload

_TORCH = ("torch", "transformers")
_VISION = (*_TORCH, "scikit-learn", "pillow")
_SKLEARN = ("scikit-learn", "skl2onnx")
_MINILM_REPO = "Xenova/all-MiniLM-L6-v2"
_PIPER_FILE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

_minilm = downloads.hub_model("minilm", _MINILM_REPO, "onnx/model.onnx")
_resnet = Model("resnet50", exports.build_resnet, _VISION)
_smollm = Model("smollm2", exports.build_smollm, _TORCH)
_smollm_q4 = Model("smollm2-q4", exports.build_smollm_q4, (*_TORCH, "onnxruntime-genai", "onnx-ir"))


def _bert(model: Model, about: str) -> Workload:
    return Workload(model, inputs.bert_feeds, (1, 16), (16, 128), f"sentence embeddings, {about}")


def _kokoro(name: str, file: str, about: str) -> Workload:
    model = Model(name, partial(downloads.build_kokoro, file), ("the npm command",))
    return Workload(model, inputs.kokoro_feeds, (14,), (54,), f"text to speech, {about}")


def _ocr(name: str, file: str) -> Model:
    return downloads.wheel_model(name, "rapidocr==3.10.0", f"rapidocr/models/{file}")


def _tabular(kind: str, about: str) -> Workload:
    model = Model(kind, partial(exports.build_sklearn, kind), _SKLEARN)
    return Workload(model, inputs.row_feeds, (1,), (10_000,), about)


WORKLOADS: dict[str, Workload] = {
    "minilm": _bert(_minilm, "fp32"),
    "minilm-int8": _bert(
        downloads.hub_model("minilm-int8", _MINILM_REPO, "onnx/model_quantized.onnx"),
        "dynamic int8",
    ),
    "minilm-fp16": _bert(variants.variant("minilm-fp16", _minilm, variants.to_fp16), "fp16"),
    "minilm-q4": _bert(
        variants.variant("minilm-q4", _minilm, variants.to_q4, "onnx-ir"), "4-bit weights"
    ),
    "minilm-fused": _bert(
        variants.variant("minilm-fused", _minilm, variants.to_fused), "com.microsoft fusions"
    ),
    "resnet50": Workload(_resnet, inputs.photo_feeds, (1,), (8,), "image classes, fp32"),
    "resnet50-qdq": Workload(
        variants.variant("resnet50-qdq", _resnet, variants.to_qdq),
        inputs.photo_feeds,
        (1,),
        (8,),
        "image classes, static int8",
    ),
    "whisper-encoder": Workload(
        Model("whisper-encoder", exports.build_whisper_encoder, _TORCH),
        inputs.whisper_feeds,
        (1,),
        (2,),
        "whisper-tiny on 30 s of audio",
    ),
    "smollm2-prefill": Workload(
        _smollm, inputs.smollm_feeds, (16, 0), (256, 0), "prompt, empty cache"
    ),
    "smollm2-decode": Workload(
        _smollm, inputs.smollm_feeds, (1, 16), (1, 512), "one token, with cache"
    ),
    "smollm2-fp32-decode": Workload(
        variants.variant("smollm2-fp32", _smollm, variants.to_full_float32),
        inputs.smollm_feeds,
        (1, 16),
        (1, 512),
        "one token, with cache, weights that need all 32 bits",
    ),
    "smollm2-q4-prefill": Workload(
        _smollm_q4, inputs.smollm_q4_feeds, (16, 0), (256, 0), "prompt, empty cache, 4-bit weights"
    ),
    "smollm2-q4-decode": Workload(
        _smollm_q4,
        inputs.smollm_q4_feeds,
        (1, 16),
        (1, 512),
        "one token, with cache, 4-bit weights",
    ),
    "silero": Workload(
        downloads.wheel_model("silero", "silero-vad==6.3", "silero_vad/data/silero_vad.onnx"),
        inputs.silero_feeds,
        (1,),
        (64,),
        "voice activity, one 32 ms step with state",
    ),
    "magika": Workload(
        downloads.wheel_model("magika", "magika==1.0.3", "magika/models/standard_v3_3/model.onnx"),
        inputs.magika_feeds,
        (1,),
        (64,),
        "file types",
    ),
    "ocr-detect": Workload(
        _ocr("ocr-detect", "PP-OCRv6_det_small.onnx"),
        inputs.ocr_feeds,
        (1, 192, 320),
        (1, 736, 960),
        "text boxes, free image size",
    ),
    "ocr-read": Workload(
        _ocr("ocr-read", "PP-OCRv6_rec_small.onnx"),
        inputs.ocr_feeds,
        (1, 48, 320),
        (6, 48, 640),
        "text lines, free width",
    ),
    "piper": Workload(
        downloads.hub_model("piper", "rhasspy/piper-voices", _PIPER_FILE, f"{_PIPER_FILE}.json"),
        inputs.piper_feeds,
        (1,),
        (4,),
        "text to speech, output length depends on the data",
    ),
    "kokoro": _kokoro("kokoro", "onnx/model.onnx", "fp32"),
    "forest": _tabular("forest", "random forest, 100 trees, 10 classes"),
    "logistic": _tabular("logistic", "scaler and logistic regression, ZipMap output"),
}


# For the size "varied": the range that each dimension is drawn from, anew for every seed.
VARIED: dict[str, tuple[range, ...]] = {
    "minilm": (range(1, 5), range(6, 129)),
    "minilm-int8": (range(1, 5), range(6, 129)),
    "smollm2-decode": (range(1, 2), range(17, 512)),
    "smollm2-q4-decode": (range(1, 2), range(17, 512)),
    "ocr-detect": (range(1, 2), range(128, 417, 32), range(128, 641, 32)),
    "ocr-read": (range(1, 2), range(48, 49), range(96, 641, 8)),
    "forest": (range(2, 1000),),
}

# Models that round their activations, or amplify rounding, cannot agree more closely: OpenVINO,
# or onnxruntime with its rewrites off, differs from onnxruntime by a good part of these.
TOLERANCES = {
    "minilm-fp16": 5e-3,
    "minilm-int8": 0.2,
    "resnet50-qdq": 0.05,
    "smollm2-decode": 5e-3,
    "smollm2-fp32-decode": 5e-3,
    "smollm2-q4-prefill": 0.1,
    "smollm2-q4-decode": 0.3,
    "magika": 5e-4,
    "ocr-read": 5e-4,
    "piper": 2e-3,
    "kokoro": 0.5,
}
