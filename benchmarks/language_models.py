"""Building the models of the language benchmarks. It needs the zoo's export packages."""

from __future__ import annotations

import ctypes
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import zoo
from benchmarks.zoo.exports import SMOLLM
from benchmarks.zoo.records import Model

SHAPES = {  # width, layers, heads, key heads, feed-forward width
    "smollm2-q4": (576, 30, 9, 3, 1536),
    "wide-q4": (2048, 8, 32, 8, 8192),
}
VOCABULARY, HEAD = 49152, 64


def run_builder(config, precision: str, folder: Path, randomize=lambda net: None) -> None:
    """The GenAI builder's folder for a transformers config, with seeded weights."""
    import torch
    import transformers

    torch.manual_seed(0)
    net = transformers.AutoModelForCausalLM.from_config(config)
    randomize(net)
    with tempfile.TemporaryDirectory() as weights:
        net.save_pretrained(weights)
        transformers.AutoTokenizer.from_pretrained(SMOLLM).save_pretrained(weights)
        paths = ["-i", weights, "-o", str(folder), "-c", weights]
        options = ["-p", precision, "-e", "cpu", "--extra_options", "hf_token=false"]
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
        subprocess.run([*builder, *paths, *options], check=True, stdout=subprocess.DEVNULL)


def _build_onnx(name: str, folder: Path) -> None:
    import transformers

    width, layers, heads, key_heads, inner = SHAPES[name]
    config = transformers.AutoConfig.from_pretrained(SMOLLM)
    config.update({"hidden_size": width, "num_hidden_layers": layers, "intermediate_size": inner})
    config.update({"num_attention_heads": heads, "num_key_value_heads": key_heads})
    config.update({"initializer_range": 0.02})
    run_builder(config, "int4", folder)


def onnx_folder(name: str) -> Path:
    if name == "smollm2-q4":
        return zoo.fetch("smollm2-q4-decode").parent
    return Model(name, partial(_build_onnx, name)).fetch()


def gguf_file(name: str) -> Path:
    """The same layers in Q4_0, with random weights."""
    if not (path := onnx_folder(name).with_name(f"{name}.gguf")).exists():
        import llama_cpp

        parameters = llama_cpp.llama_model_quantize_default_params()
        parameters.ftype, parameters.pure = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0, True
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
            plain, staged = Path(scratch, "plain"), Path(scratch, "staged")
            _write_gguf(name, plain)
            if llama_cpp.llama_model_quantize(
                bytes(plain), bytes(staged), ctypes.byref(parameters)
            ):
                raise RuntimeError(f"llama.cpp could not quantize {name}")
            staged.rename(path)
    return path


def _write_gguf(name: str, path: Path) -> None:
    import gguf

    width, layers, heads, key_heads, inner = SHAPES[name]
    rng, writer = np.random.default_rng(0), gguf.GGUFWriter(path, "llama")
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_block_count(layers)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(VOCABULARY)
    writer.add_tokenizer_model("none")
    matrices, norms = {"token_embd": (VOCABULARY, width)}, ["output_norm"]
    for block in (f"blk.{layer}" for layer in range(layers)):
        norms += [f"{block}.attn_norm", f"{block}.ffn_norm"]
        matrices |= {f"{block}.attn_{part}": (width, width) for part in ("q", "output")}
        matrices |= {f"{block}.attn_{part}": (key_heads * HEAD, width) for part in "kv"}
        matrices |= {f"{block}.ffn_{part}": (inner, width) for part in ("gate", "up")}
        matrices[f"{block}.ffn_down"] = (width, inner)
    for tensor in norms:
        writer.add_tensor(f"{tensor}.weight", np.ones(width, np.float32))
    for tensor, shape in matrices.items():
        values = 0.02 * rng.standard_normal(shape, np.float32)
        writer.add_tensor(f"{tensor}.weight", values.astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
