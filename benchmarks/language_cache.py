"""What the key-value cache costs: a token at two capacities, and the memory of a long prompt.

    python dev.py language cache

Times are the CPU time of one thread, and the least of many tokens.
"""

from __future__ import annotations

import importlib
import sys
import time

import numpy as np

import ort_core
from benchmarks.engines import peak_megabytes
from benchmarks.language import GENAI, OURS, in_own_process
from benchmarks.language_models import HEAD, SHAPES, VOCABULARY, onnx_folder

NAME, CAPACITIES, LONG_PROMPT = "smollm2-q4", (256, 8192), 8000


def bound(session: ort_core.InferenceSession, capacity: int) -> ort_core.IOBinding:
    """Each past and its present share a buffer."""
    binding = session.io_binding()
    binding.bind_output("logits")
    for name in (arg.name for arg in session.get_inputs() if arg.name.startswith("past")):
        shape = (1, SHAPES[NAME][3], capacity, HEAD)
        buffer = ort_core.OrtValue.ortvalue_from_shape_and_type(shape, np.float32)
        binding.bind_ortvalue_input(name, buffer)
        binding.bind_ortvalue_output(name.replace("past_key_values", "present"), buffer)
    return binding


def token_seconds() -> np.ndarray:
    path = onnx_folder(NAME) / "model.onnx"
    session = ort_core.InferenceSession(path, ort_core.SessionOptions(1))
    bindings, times = [bound(session, capacity) for capacity in CAPACITIES], []
    for length in range(1, 200):
        for binding in bindings:
            binding.bind_cpu_input("input_ids", np.array([[length]], np.int64))
            binding.bind_cpu_input("attention_mask", np.ones((1, length), np.int64))
            start = time.process_time()
            session.run_with_iobinding(binding)
            times.append(time.process_time() - start)
    return np.reshape(times, (-1, len(CAPACITIES)))[100:].min(0)


def prompt_megabytes(module: str) -> float:
    genai = importlib.import_module(module)
    model = genai.Model(str(onnx_folder(NAME)))
    generator = genai.Generator(model, genai.GeneratorParams(model))
    prompt = np.random.default_rng(0).integers(100, VOCABULARY, LONG_PROMPT)
    generator.append_tokens(prompt.astype(np.int32))
    generator.generate_next_token()
    return peak_megabytes()


def main() -> int:
    small, large = token_seconds()
    print(f"a token through IOBinding: {small * 1e3:.2f} ms at a capacity of {CAPACITIES[0]},")
    print(f"{large * 1e3:.2f} ms at {CAPACITIES[1]}: {large / small:.2f} times", flush=True)
    ours, theirs = (in_own_process(prompt_megabytes, module) for module in (OURS, GENAI))
    print(f"a prompt of {LONG_PROMPT} tokens: {ours:.0f} MB, onnxruntime-genai {theirs:.0f} MB")
    return int(large > 1.1 * small or ours > theirs)


if __name__ == "__main__":
    sys.exit(main())
