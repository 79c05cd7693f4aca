"""Array kernels for the ops of the com.microsoft domain that have no decomposition."""

from ort_cpu.array.contrib import (
    blocks,
    distances,
    experts,
    grouped_attention,
    inverse,
    quantized_lstm,
    tokenizer,
)

__all__ = [
    "blocks",
    "distances",
    "experts",
    "grouped_attention",
    "inverse",
    "quantized_lstm",
    "tokenizer",
]
