"""A chat model's prompt and generation, beside onnxruntime-genai and llama.cpp.

    python dev.py language speed [NAME ...]

Every engine gets the same layers with 4-bit weights in blocks of 32, and the same thread count.
"wide" has the layers of a 1B Llama, eight of them. Its weights, and all of llama.cpp's, are random,
which changes no time. Each step picks the likeliest token. A figure is the best of three.

pip compiles llama-cpp-python for this CPU. conda-forge's llama.cpp uses no AVX2, so it is no peer.
"""

from __future__ import annotations

import importlib
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

from benchmarks.language_models import SHAPES, VOCABULARY, gguf_file, onnx_folder

OURS, GENAI, LLAMA = "ort_core.genai", "onnxruntime_genai", "llama_cpp"
PROMPTS, NEW_TOKENS = (128, 1024), 32

Steps = Callable[[np.ndarray], Iterator[None]]  # for a prompt, steps that each bring one token


def by_generator(module: str, name: str) -> Steps:
    genai = importlib.import_module(module)
    model = genai.Model(str(onnx_folder(name)))

    def steps(prompt: np.ndarray) -> Iterator[None]:
        parameters, length = genai.GeneratorParams(model), len(prompt) + NEW_TOKENS + 2
        parameters.set_search_options(max_length=length, min_length=length)
        generator = genai.Generator(model, parameters)
        generator.append_tokens(prompt.astype(np.int32))
        while True:
            yield generator.generate_next_token()

    return steps


def by_llama(module: str, name: str) -> Steps:
    llama = importlib.import_module(module)
    importlib.import_module(f"{module}._logger").set_verbose(False)
    llama.llama_backend_init()
    path, defaults = bytes(gguf_file(name)), llama.llama_model_default_params()
    parameters = llama.llama_context_default_params()
    parameters.n_ctx = 2048
    parameters.n_threads = parameters.n_threads_batch = os.cpu_count()
    model = llama.llama_model_load_from_file(path, defaults)
    context = llama.llama_init_from_model(model, parameters)

    def steps(prompt: np.ndarray) -> Iterator[None]:
        llama.llama_memory_clear(llama.llama_get_memory(context), False)
        tokens = prompt.tolist()
        while True:
            batch = (llama.llama_token * len(tokens))(*tokens)
            assert not llama.llama_decode(context, llama.llama_batch_get_one(batch, len(tokens)))
            logits = llama.llama_get_logits_ith(context, -1)
            tokens = [int(np.ctypeslib.as_array(logits, (VOCABULARY,)).argmax())]
            yield

    return steps


def rates_of(module: str, name: str) -> list[float]:
    steps, rates = (by_llama if module == LLAMA else by_generator)(module, name), []
    for length in PROMPTS:
        tries = []
        for seed in range(3):
            tokens = steps(np.random.default_rng(seed).integers(100, VOCABULARY, length))
            start = time.perf_counter()
            next(tokens)
            first = time.perf_counter()
            for _ in range(NEW_TOKENS):
                next(tokens)
            tries.append((length / (first - start), NEW_TOKENS / (time.perf_counter() - first)))
        rates += np.max(tries, axis=0).tolist()
    return rates


def in_own_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    names, ratios = sys.argv[1:] or SHAPES, []
    for name in names:
        in_own_process(gguf_file, name)
    print("tokens a second: ort-core | onnxruntime-genai | llama.cpp | times the faster peer")
    for name in names:
        columns = [in_own_process(rates_of, module, name) for module in (OURS, GENAI, LLAMA)]
        rows = [f"{what} {length}" for length in PROMPTS for what in ("prompt of", "tokens after")]
        for row, ours, *peers in zip(rows, *columns, strict=True):
            ratios.append(ours / max(peers))
            rates = " ".join(f"{rate:8.1f}" for rate in (ours, *peers))
            print(f"{name:12}{row:18}{rates} {ratios[-1]:6.2f}x", flush=True)
    print(f"{statistics.geometric_mean(ratios):.2f}x the faster peer, worst row {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
