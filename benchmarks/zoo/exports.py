"""Models that are exported here, from PyTorch and scikit-learn."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.zoo.downloads import from_hub
from benchmarks.zoo.inputs import SMOLLM_LAYERS, cache_names, smollm_inputs
from benchmarks.zoo.records import MODEL_FILE

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _export(
    net: Any, folder: Path, names: tuple[str, str], shape: tuple[int, ...], *, dynamo: bool
) -> None:
    """Export one input and one output of a transformers model, with a free batch size."""
    import torch

    source, result = names

    class OneOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.net = net

        def forward(self, x: torch.Tensor) -> Any:
            return self.net(x)[result]

    options: dict[str, Any]
    if dynamo:
        options = {"dynamic_shapes": ({0: "batch"},), "verbose": False}
    else:
        options = {"dynamic_axes": {name: {0: "batch"} for name in names}, "opset_version": 17}
    torch.onnx.export(
        OneOutput().eval(),
        (torch.zeros(shape),),
        str(folder / MODEL_FILE),
        input_names=[source],
        output_names=[result],
        dynamo=dynamo,
        **options,
    )


def _save_photos(folder: Path) -> None:
    from sklearn.datasets import load_sample_images

    np.save(folder / "photos.npy", np.stack(load_sample_images().images))


def build_resnet(folder: Path) -> None:
    from transformers import ResNetForImageClassification

    net = ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    _export(net, folder, ("pixel_values", "logits"), (1, 3, 224, 224), dynamo=False)
    _save_photos(folder)


def build_whisper_encoder(folder: Path) -> None:
    from transformers import WhisperModel

    net = WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    _export(net, folder, ("input_features", "last_hidden_state"), (1, 80, 3000), dynamo=False)


def build_smollm(folder: Path) -> None:
    """Standard operators only, with the input and output names that Optimum uses."""
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    net = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)

    class FlatCache(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.net = net

        def forward(self, ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
            cache: Any = DynamicCache()
            for i in range(SMOLLM_LAYERS):
                cache.update(past[2 * i], past[2 * i + 1], i)
            visible = torch.ones_like(mask).cumsum(1)[:, None, None, :] - 1
            visible = (visible <= positions[:, None, :, None]) & mask[:, None, None, :].bool()
            bias = torch.where(visible, 0.0, torch.finfo(torch.float32).min)
            logits = self.net(ids, bias, positions, past_key_values=cache, use_cache=True).logits
            return (logits, *(t for layer in cache.layers for t in (layer.keys, layer.values)))

    example = smollm_inputs(np.random.default_rng(0), np.ones((1, 3), np.int64), past=2)
    axes = {name: {0: "batch", 1: "new"} for name in ("input_ids", "position_ids", "logits")}
    axes["attention_mask"] = {0: "batch", 1: "total"}
    axes |= {name: {0: "batch", 2: "past"} for name in cache_names("past_key_values")}
    axes |= {name: {0: "batch", 2: "total"} for name in cache_names("present")}
    torch.onnx.export(
        FlatCache().eval(),
        tuple(torch.from_numpy(value) for value in example.values()),
        str(folder / MODEL_FILE),
        input_names=list(example),
        output_names=["logits", *cache_names("present")],
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )
    from_hub(SMOLLM, {"vocabulary.json": "tokenizer.json"}, folder)


def build_smollm_q4(folder: Path) -> None:
    """4-bit weights and com.microsoft attention, from the onnxruntime-genai model builder."""
    from huggingface_hub import snapshot_download

    weights = snapshot_download(SMOLLM, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    with tempfile.TemporaryDirectory() as scratch:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
        paths = ["-i", weights, "-o", str(folder), "-c", scratch]
        options = ["-p", "int4", "-e", "cpu", "--extra_options", "hf_token=false"]
        subprocess.run([*builder, *paths, *options], check=True, stdout=subprocess.DEVNULL)
    from_hub(SMOLLM, {"vocabulary.json": "tokenizer.json"}, folder)


def build_sklearn(kind: str, folder: Path) -> None:
    from skl2onnx import to_onnx
    from sklearn import datasets, ensemble, linear_model, model_selection, pipeline, preprocessing

    load = datasets.load_digits if kind == "forest" else datasets.load_breast_cancer
    x, y = load(return_X_y=True)
    train, test, labels, _ = model_selection.train_test_split(
        x.astype(np.float32), y, random_state=0
    )
    estimator = {
        "forest": ensemble.RandomForestClassifier(random_state=0),
        "boosting": ensemble.GradientBoostingClassifier(random_state=0),
        "logistic": pipeline.make_pipeline(
            preprocessing.StandardScaler(), linear_model.LogisticRegression()
        ),
    }[kind].fit(train, labels)
    model = to_onnx(estimator, train[:1], options={"zipmap": kind == "logistic"})
    (folder / MODEL_FILE).write_bytes(model.SerializeToString())
    np.save(folder / "rows.npy", test)
