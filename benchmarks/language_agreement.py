"""Generation against two oracles: transformers' text, and onnxruntime-genai's logits.

    python dev.py language agreement [text | ARCHITECTURE ...] [-p PROVIDER] [--software]

"text" is the float SmolLM2's greedy answers. The others are built small, with random weights.
"""

from __future__ import annotations

import argparse
import json
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime_genai

from benchmarks import zoo
from benchmarks.agreement import relative_error
from benchmarks.language_models import VOCABULARY, run_builder
from benchmarks.zoo.exports import SMOLLM
from benchmarks.zoo.records import Model
from ort_core import genai

QUESTIONS = [
    "What is the capital of France?",
    "Write a haiku about the sea.",
    "Explain gravity to a child.",
    "What is 17 times 6?",
    "Write a Python function that reverses a string.",
    "Translate into German: the harbour wakes early.",
    "List five fruits.",
    "¿Cuál es el río más largo del mundo?",
    "Is a tomato a fruit? 🍅",
    "Sum this up: " + "The boats leave before sunrise, and by noon the market is full. " * 50,
]
NEW_TOKENS = 32
Provider = tuple[str, dict[str, str]]

_SMALL = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2}
_SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 8192}
_SMALL |= {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
_LONG_ROPE = {"type": "longrope", "short_factor": [1.0] * 32, "long_factor": [3.0] * 32}
_WINDOWED = {"head_dim": 64, "sliding_window": 48, "query_pre_attn_scalar": 64}
_WINDOWED |= {"layer_types": ["sliding_attention", "full_attention"]}
ARCHITECTURES = {  # transformers' model type, its config, and the length of the prompt
    "qwen2": ("qwen2", {}, 600),
    "qwen3": ("qwen3", {"head_dim": 128}, 600),
    "phi": ("phi", {"partial_rotary_factor": 0.5}, 600),
    "phi3": ("phi3", {"max_position_embeddings": 4096}, 600),
    "phi3-long": ("phi3", {"rope_parameters": _LONG_ROPE}, 4090),
    "gemma2": ("gemma2", _WINDOWED, 600),
}
TOLERANCES = {"fp32": 1e-4, "int4": 0.05}  # the latter rounds its activations to 8 bits


def load(folder: Path, provider: Provider | None) -> genai.Model:
    config = genai.Config(folder)
    if provider:
        name, options = provider
        config.append_provider(name)
        for key, value in options.items():
            config.set_provider_option(name, key, value)
    return genai.Model(config)


def float_export() -> Path:
    """The zoo's float SmolLM2, with the files that Optimum puts beside it."""
    from huggingface_hub import hf_hub_download

    folder = zoo.fetch("smollm2-decode").parent
    for name in "config", "generation_config", "tokenizer", "tokenizer_config":
        shutil.copyfile(hf_hub_download(SMOLLM, f"{name}.json"), folder / f"{name}.json")
    return folder


def _write_answers(folder: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    net = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    tokenizer, answers = AutoTokenizer.from_pretrained(SMOLLM), {}
    for question in QUESTIONS:
        messages = [{"role": "user", "content": question}]
        given = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        tokens = net.generate(**given, max_new_tokens=NEW_TOKENS, do_sample=False)
        new = tokens[0, given["input_ids"].shape[1] :]
        answers[question] = tokenizer.decode(new, skip_special_tokens=True)
    (folder / "answers.json").write_text(json.dumps(answers))


def check_text(provider: Provider | None) -> bool:
    folder = Model("smollm2-answers", _write_answers).fetch()
    answers = json.loads((folder / "answers.json").read_text())
    chat, equal = genai.Chat(load(float_export(), provider)), 0
    for question in QUESTIONS:
        messages = [{"role": "user", "content": question}]
        text = "".join(chat.stream(messages, max_new_tokens=NEW_TOKENS))
        equal += text == answers[question]
        if text != answers[question]:
            print(f"{question[:40]!r}: {text!r}, and not {answers[question]!r}")
    print(f"text: {equal} of {len(QUESTIONS)} answers are those of transformers", flush=True)
    return equal == len(QUESTIONS)


def _build(name: str, precision: str, folder: Path) -> None:
    import transformers

    def randomize(net) -> None:
        for weight in (weight for weight in net.parameters() if weight.ndim == 1):
            weight.data += 0.2 * weight.data.clone().normal_()  # norms and biases

    kind, own, _ = ARCHITECTURES[name]
    config = transformers.AutoConfig.for_model(kind, **_SMALL | own, initializer_range=0.05)
    run_builder(config, precision, folder, randomize)


def check_architecture(name: str, precision: str, provider: Provider | None) -> bool:
    """Both engines get a prompt, and then each token that onnxruntime-genai chooses."""
    folder = Model(f"small-{name}-{precision}", partial(_build, name, precision)).fetch()
    prompt = np.random.default_rng(0).integers(100, VOCABULARY, ARCHITECTURES[name][2], np.int32)
    pair, error, equal = [], 0.0, 0
    for module, model in (
        (genai, load(folder, provider)),
        (onnxruntime_genai, onnxruntime_genai.Model(str(folder))),
    ):
        params, length = module.GeneratorParams(model), len(prompt) + NEW_TOKENS + 1
        params.set_search_options(max_length=length, do_sample=False, repetition_penalty=1)
        pair.append(module.Generator(model, params))
        pair[-1].append_tokens(prompt)
    ours, theirs = pair
    for _ in range(NEW_TOKENS):
        logits = ours.get_logits()
        theirs.generate_next_token()  # `get_logits` would bypass its handling of LongRoPE
        expected, token = theirs.get_output("logits")[:, -1:], theirs.get_next_tokens()
        error, equal = (
            max(error, relative_error(logits, expected)),
            equal + (logits.argmax() == token[0]),
        )
        ours.append_tokens(token)
    print(f"{name:10} {precision} error {error:.1e}, {equal} of {NEW_TOKENS} tokens", flush=True)
    return error <= TOLERANCES[precision]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=["text", *ARCHITECTURES])
    parser.add_argument("-p", "--provider")
    parser.add_argument("--software", action="store_true", help="allow a software GPU adapter")
    args, results = parser.parse_args(), []
    options = {"allow_software_adapter": "1"} if args.software else {}
    provider = args.provider and (args.provider, options)
    for name in args.names:
        if name == "text":
            results.append(check_text(provider))
        else:
            results += [check_architecture(name, kind, provider) for kind in TOLERANCES]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
