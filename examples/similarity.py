"""Rank sentences by how close their meaning is to the first one's."""

import sys
import time

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ort_core

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "How do I make my model run faster?",
    "The ferry leaves the harbour at noon.",
    "Quantizing the weights speeds up inference.",
    "She trained for months to run a faster marathon.",
    "A profiler shows where a neural network spends its time.",
]


def tokenize(sentences: list[str]) -> dict[str, np.ndarray]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    rows = [tokenizer.encode(sentence).ids for sentence in sentences]
    rows = [[token for token in row if token] for row in rows]  # 0 is padding
    ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
    for padded, row in zip(ids, rows, strict=True):
        padded[: len(row)] = row
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}


def main(sentences: list[str]) -> None:
    path, feeds = hf_hub_download(REPOSITORY, "onnx/model.onnx"), tokenize(sentences)

    start = time.perf_counter()
    session = ort_core.InferenceSession(path)
    ready = time.perf_counter()
    (tokens,) = session.run(None, feeds)
    finished = time.perf_counter()

    vectors = (tokens * feeds["attention_mask"][..., None]).sum(axis=1)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    print(f"Closest to {sentences[0]!r}:")
    for score, sentence in sorted(zip(vectors[1:] @ vectors[0], sentences[1:], strict=True))[::-1]:
        print(f"  {score:5.2f}  {sentence}")
    print(f"\n{session.explain()}\n")
    print(f"The session took {ready - start:.2f} s, and the run {1e3 * (finished - ready):.1f} ms.")


if __name__ == "__main__":
    main(sys.argv[1:] or SENTENCES)
