"""The fused float ops of com.microsoft."""

import numpy as np

from benchmarks.op_cases.forms import Inner, Op, Weight, contrib, values


def weights(*shape, seed=0):
    """They keep the size of what they multiply, along the last axis."""
    return Weight(values(*shape, seed=seed) / np.float32(shape[-1] ** 0.5))


def token_ids(s, count):
    return (s.indices(4, s.n // 4) % count).astype("i4")


def padding_mask(batch, length):
    """The rows end ever earlier."""
    return np.int32(np.arange(length) < length - np.arange(batch)[:, None] * (length // 8))


contrib("Gelu QuickGelu", lambda s: Op(s.states()))
contrib("BiasGelu FastGelu", lambda s: Op(s.states(), s.row()))
contrib("GatedAdd", lambda s: Op(s.states(), s.states(1), values(4, s.n // 4, 1)))
contrib("GatedRMSNorm", lambda s: Op(s.states(), Weight(values(s.side)), s.states(1)))
contrib(
    "LinearAttentionGate",
    lambda s: Op(s.table(), Weight(values(32)), Weight(-abs(values(32))), s.table(), outputs=2),
)

contrib(
    "SkipLayerNormalization", lambda s: Op(s.states(), s.states(1), s.row(), s.row(1), s.row(2))
)
contrib("SkipSimplifiedLayerNormalization", lambda s: Op(s.states(), s.states(1), s.row()))
contrib(
    "SkipLayerNormalization SkipSimplifiedLayerNormalization",
    lambda s: Op(s.states(), s.states(1), s.row(), outputs=["y", "", "", "sum"]),
    "with the sum",
)
contrib(
    "EmbedLayerNormalization",
    lambda s: Op(
        token_ids(s, s.n),
        token_ids(s, 2),
        *(Weight(values(count, s.n)) for count in (4 * s.n, s.n // 2, 2)),
        s.row(),
        s.row(1),
        padding_mask(4, s.n // 4),
        outputs=2,
    ),
)

contrib("FusedMatMul TransposeMatMul", lambda s: Op(s.tokens(), s.tokens(1), transB=1, alpha=0.125))
contrib("FusedMatMul", lambda s: Op(s.states()[0], Weight(s.matrix()), alpha=0.5), "of weights")
contrib(
    "FusedGemm",
    lambda s: Op(s.states()[0], weights(s.n, s.n), s.row(), transB=1, activation="Relu"),
)
contrib(
    "FusedConv",
    lambda s: Inner(
        s.image(), Weight(s.filters()), *s.per_channel(1), pads=[1] * 4, activation="Relu"
    ),
)
contrib(
    "FusedConv",
    lambda s: Inner(
        s.image(),
        weights(s.channels, 1, 3, 3),
        *s.per_channel(1),
        group=s.channels,
        pads=[1] * 4,
        activation="Clip",
        activation_params=[0.0, 6.0],
    ),
    "depthwise",
)
contrib(
    "CDist",
    lambda s, dtype: Op(
        s.table().astype(dtype), Weight(values(2 * s.channels, 32, dtype=dtype)), metric="euclidean"
    ),
    types="f4 f8",
)
for _label, _shape in {"": lambda s: (s.n // 4,) * 2, "of a batch": lambda s: (s.n, 4, 4)}.items():
    contrib(
        "Inverse",
        lambda s, shape=_shape: Op(values(*shape(s)) + 20 * np.eye(shape(s)[-1], dtype="f4")),
        _label,
    )

# ONNX has since taken these over.
contrib("Trilu", lambda s: Op(s.matrix()))
contrib("GatherND", lambda s: Op(s.matrix(), s.indices(s.n, 1)))
contrib("Range", lambda s: Op(np.array(0), np.array(s.n**2)))
contrib("GridSample", lambda s: Op(s.image(), np.tanh(values(1, s.side, s.side, 2))))


def sentences(s):
    return np.array([" ".join(row) for row in s.words().reshape(-1, 16)], object)


TOKENS = {"mark": 0, "mincharnum": 1, "pad_value": "#"}
contrib("Tokenizer", lambda s: Op(sentences(s), tokenexp="[a-zA-Z0-9_]+", **TOKENS))
contrib("Tokenizer", lambda s: Op(sentences(s), separators=[" ", ","], **TOKENS), "by separators")
