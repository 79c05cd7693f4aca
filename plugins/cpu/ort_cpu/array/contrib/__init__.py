"""Array kernels for the ops of the com.microsoft domain that have no decomposition."""

from ort_cpu.array.contrib import (  # noqa: F401 (each registers its ops)
    attention_lstm,
    block_products,
    compact_caches,
    crops,
    decoding,
    distances,
    experts,
    inverse,
    murmur,
    quantized_lstm,
    sparse_attention,
    token_hashes,
    tokenizer,
    words,
)
