"""SmolLM2, in float and in 4 bits, on QNN. Exits with 1 if a limit is missed.

steps  No product or attention runs on the CPU, and no token compiles. Fed the CPU's tokens, its
       choice is among the CPU's best three at each of 16 steps.
size   With weight sharing, the context of both graphs is at most 1.15 times that of the token's.
chat   `ort compile` writes a folder with which `ort chat` names Paris.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from benchmarks import zoo
from ort_core import genai
from ort_core.genai.compiling import compile_folder
from ort_core.genai.fixed_engine import step_session
from ort_qnn.binding.graphs import QnnContext

QNN, STEPS, SIZE_LIMIT = "QNNExecutionProvider", 16, 1.15
CAPACITY = 256  # where tokens are run, since the emulator is slow
HEAVY = ("MatMul", "MatMulNBits", "GroupQueryAttention", "Softmax")
STORY, QUESTION = "Why is the sky blue?", "What is the capital of France?"


def folder_of(name: str, scratch: Path) -> Path:
    """The float export has no config of its own, and the same names as the 4-bit one."""
    narrow = zoo.fetch("smollm2-q4-decode").parent
    if name == "smollm2-q4":
        return narrow
    folder = shutil.copytree(narrow, scratch / name, ignore=shutil.ignore_patterns("model.*"))
    shutil.copy(zoo.fetch("smollm2-decode"), folder / "model.onnx")
    return folder


def on_qnn(folder: Path) -> genai.Config:
    config = genai.Config(folder)
    config.append_provider(QNN)
    return config


def steps(folder: Path, _: Path) -> bool:
    config = on_qnn(folder)
    config.overlay(json.dumps({"model": {"decoder": {"fixed_shapes": {"capacity": CAPACITY}}}}))
    cpu, device = genai.Model(folder), genai.Model(config)
    print(explanation := device.explain(), flush=True)
    heavy = [node for node in explanation if node.op_type in HEAVY and node.provider]
    places = {(node.provider, node.partition) for node in heavy}
    print(f"{len(heavy)} products, attentions and softmaxes run in {places}")
    reference, ours = (genai.Generator(m, genai.GeneratorParams(m)) for m in (cpu, device))
    tokens, ranks = genai.Tokenizer(cpu).encode_chat([{"role": "user", "content": STORY}]), []
    with mock.patch.object(QnnContext, "compile", side_effect=SystemExit("a token compiles")):
        for step in range(STEPS):
            reference.append_tokens(tokens)
            ours.append_tokens(tokens)
            wanted, found = reference.get_logits().ravel(), ours.get_logits().ravel()
            ranks.append(1 + int((wanted > wanted[found.argmax()]).sum()))
            error, tokens = abs(found - wanted).max(), [wanted.argmax()]
            print(f"step {step}: rank {ranks[-1]}, logits off by {error:.2f}", flush=True)
    return max(ranks) <= 3 and {provider for provider, _ in places} == {QNN}


def size(folder: Path, scratch: Path) -> bool:
    config = on_qnn(folder)
    alone = {"ep.context_enable": "1", "ep.context_file_path": str(scratch / "one.onnx")}
    step_session(config.spec(), 1, alone)
    config.set_provider_option(QNN, "enable_htp_weight_sharing", "1")
    compile_folder(config, scratch / "both")
    one, both = (next(at.glob("*_qnn.bin")).stat().st_size for at in (scratch, scratch / "both"))
    print(f"one graph: {one:,} bytes; both: {both:,}; ratio {both / one:.3f}", flush=True)
    return both <= SIZE_LIMIT * one


def chat(folder: Path, scratch: Path) -> bool:
    ort, target = [sys.executable, "-m", "ort_core"], scratch / "compiled"
    sizes = ["--max-length", str(CAPACITY)]
    subprocess.run([*ort, "compile", folder, "-p", "qnn", "-o", target, *sizes], check=True)
    command = [*ort, "chat", target, "-p", "qnn", "--prompt", QUESTION, "--max-new-tokens", "6"]
    print(answer := subprocess.check_output(command, text=True), flush=True)
    return "Paris" in answer


def main() -> int:
    checks, models = {f.__name__: f for f in (steps, size, chat)}, ["smollm2", "smollm2-q4"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", nargs="+", choices=checks, default=[*checks])
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    arguments, missed = parser.parse_args(), []
    os.environ["ORT_CORE_CACHE"] = "0"
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as scratch:
            folder = folder_of(name, Path(scratch))
            for check in arguments.checks:
                print(f"{name}: {check}", flush=True)
                missed += [] if checks[check](folder, Path(scratch)) else [f"{name} {check}"]
    print(f"MISSED: {', '.join(missed)}" if missed else "All hold.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
