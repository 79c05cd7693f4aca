"""The example packages, built and installed by pip, on a real model."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from tests.models import assert_same, oracle

EXAMPLES = Path(__file__).parents[2] / "examples"
IDS = np.array([[101, 1996, 2214, 6496, 2237, 17507, 2220, 102]])
FEEDS = {"input_ids": IDS, "attention_mask": IDS * 0 + 1, "token_type_ids": IDS * 0}
SCRIPT = """
import json, sys, numpy as np, ort_core
session = ort_core.InferenceSession(sys.argv[1], providers=["example", ("cpu", {"codegen": 0})])
np.save("output.npy", session.run(None, dict(np.load("feeds.npz")))[0])
print(json.dumps([session.explain().to_dict()["nodes"], ort_core.get_available_providers()]))
"""


@pytest.fixture(scope="module")
def minilm():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def install(example, target):
    options = ["-q", "--no-deps", "--no-build-isolation", "--no-index", "--target", target]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *options, EXAMPLES / example], check=True
    )


def test_a_provider_and_then_its_extension_take_ops_of_minilm(minilm, tmp_path):
    np.savez(tmp_path / "feeds.npz", **FEEDS)
    (expected,) = oracle(minilm, FEEDS)

    def ops_by_provider():
        environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
        command = [sys.executable, "-c", SCRIPT, minilm]
        nodes, available = json.loads(
            subprocess.check_output(command, cwd=tmp_path, env=environment)
        )
        assert_same(np.load(tmp_path / "output.npy"), expected, atol=1e-4)
        assert "ExampleExecutionProvider" not in available
        return [
            {node["op_type"] for node in nodes if node["provider"] == f"{name}ExecutionProvider"}
            for name in ("Example", "CPU")
        ]

    install("provider", tmp_path / "site")
    taken, left = ops_by_provider()
    assert taken == {"Softmax", "ReduceMean", "Mul", "Add"}
    assert {"MatMul", "Sqrt"} <= left

    install("extension", tmp_path / "site")
    assert ops_by_provider() == [taken | {"Sqrt"}, left - {"Sqrt"}]


def test_the_demo_ranks_by_meaning(minilm):
    sentences = ["The cat sleeps.", "Interest rates rose again.", "A kitten is napping."]
    command = [sys.executable, EXAMPLES / "similarity.py", *sentences]
    printed = subprocess.check_output(command, text=True)
    assert printed.index(sentences[2]) < printed.index(sentences[1])
    assert "CPUExecutionProvider" in printed
