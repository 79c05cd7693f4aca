"""Folders of tiny chat models with seeded weights, in the forms that exporters write."""

import json

import numpy as np

from benchmarks.oracle import plain_session
from tests.models import model, node, random

LAYERS, HEADS, KEY_HEADS, SIZE, WIDTH, CONTEXT = 2, 4, 2, 16, 64, 700
START, END, VOCABULARY = 256, 257, 258  # after a token for each byte
TEMPLATE = (
    "{% for m in messages %}{{ bos_token + m.role + ':' + m.content + eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}{{ bos_token }}assistant:{% endif %}"
)
MICROSOFT = {"domain": "com.microsoft"}
CACHES = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]


def tokens(count, seed=0):
    return random(count, dtype=np.uint8, seed=seed).astype(np.int32)


def _integers(**values):
    return {name: np.array(value, np.int64) for name, value in values.items()}


def _grouped(n):
    inputs = f"q{n} k{n} v{n} past_key_values.{n}.key past_key_values.{n}.value last total cos sin"
    outputs = f"a{n} present.{n}.key present.{n}.value"
    form = {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "do_rotary": 1}
    return [node("GroupQueryAttention", inputs, outputs, **form, **MICROSOFT)]


def _standard(n):
    inputs = f"q{n} k{n} v{n} bias past_key_values.{n}.key past_key_values.{n}.value"
    outputs = f"a{n} present.{n}.key present.{n}.value"
    return [node("Attention", inputs, outputs, q_num_heads=HEADS, kv_num_heads=KEY_HEADS)]


def _spelled_out(n):
    nodes = []
    for x in "qkv":
        nodes.append(node("Reshape", f"{x}{n} {'heads' if x == 'q' else 'key_heads'}", f"{x}s{n}"))
        nodes.append(node("Transpose", f"{x}s{n}", f"{x}t{n}", perm=[0, 2, 1, 3]))
    for x, part in zip("kv", ("key", "value"), strict=True):
        nodes += [
            node("Concat", f"past_key_values.{n}.{part} {x}t{n}", f"present.{n}.{part}", axis=-2),
            node("Gather", f"present.{n}.{part} repeats", f"{x}r{n}", axis=1),
        ]
    return [
        *nodes,
        node("Transpose", f"kr{n}", f"kf{n}", perm=[0, 1, 3, 2]),
        node("MatMul", f"qt{n} kf{n}", f"s{n}"),
        node("Add", f"s{n} bias", f"b{n}"),
        node("Softmax", f"b{n}", f"p{n}", axis=-1),
        node("MatMul", f"p{n} vr{n}", f"o{n}"),
        node("Transpose", f"o{n}", f"ot{n}", perm=[0, 2, 1, 3]),
        node("Reshape", f"ot{n} joined", f"a{n}"),
    ]


_LENGTHS = [
    node("Gather", "table input_ids", "x0"),
    node("ReduceSum", "attention_mask second", "ones", keepdims=0),
    node("Sub", "ones one", "last64"),
    node("Cast", "last64", "last", to=6),
    node("Cast", "columns", "total", to=6),
]
_BIAS = [  # the past's length comes from its shape, as in Optimum's exports
    node("Gather", "table input_ids", "words"),
    node("Gather", "places position_ids", "where"),
    node("Add", "words where", "x0"),
    node("Shape", "past_key_values.0.key", "past_shape"),
    node("Gather", "past_shape two", "held"),
    node("Range", "held columns one", "rows"),
    node("Unsqueeze", "rows second", "queries"),
    node("Range", "zero columns one", "keys"),
    node("LessOrEqual", "keys queries", "causal"),
    node("Cast", "attention_mask", "real", to=9),
    node("Unsqueeze", "real middle", "wide"),
    node("And", "causal wide", "seen"),
    node("Where", "seen nothing lowest", "bias"),
]
STYLES = {"grouped": _grouped, "concat": _spelled_out, "standard": _standard}


def decoder(style):
    def weight(*shape):
        return random(*shape, seed=len(weights)) / np.float32(shape[0] ** 0.5)

    nodes = [node("Shape", "attention_mask", "mask"), node("Gather", "mask one", "columns")]
    nodes += _LENGTHS if style == "grouped" else _BIAS
    angles = np.arange(CONTEXT, dtype=np.float32)[:, None] * 0.5 ** np.arange(SIZE // 2, dtype="f")
    weights = _integers(zero=0, one=1, two=2, second=[1], middle=[1, 2], repeats=[0, 0, 1, 1])
    weights |= _integers(heads=[0, 0, HEADS, SIZE], key_heads=[0, 0, KEY_HEADS, SIZE])
    weights |= _integers(joined=[0, 0, WIDTH])
    weights |= {"nothing": np.float32(0), "lowest": np.finfo(np.float32).min}
    weights |= {"table": random(VOCABULARY, WIDTH), "places": random(CONTEXT, WIDTH)}
    weights |= {"cos": np.cos(angles), "sin": np.sin(angles), "gain": np.ones(WIDTH, np.float32)}
    for n in range(LAYERS):
        nodes.append(node("LayerNormalization", f"x{n} gain", f"n{n}"))
        for x, heads in zip("qkv", (HEADS, KEY_HEADS, KEY_HEADS), strict=True):
            weights[f"w{x}{n}"] = weight(WIDTH, heads * SIZE)
            nodes.append(node("MatMul", f"n{n} w{x}{n}", f"{x}{n}"))
        weights[f"wo{n}"] = 3 * weight(WIDTH, WIDTH)
        nodes += [*STYLES[style](n), node("MatMul", f"a{n} wo{n}", f"y{n}")]
        nodes.append(node("Add", f"x{n} y{n}", f"x{n + 1}"))
    weights["head"] = weight(WIDTH, VOCABULARY)
    nodes += [
        node("LayerNormalization", f"x{LAYERS} gain", "h"),
        node("MatMul", "h head", "logits"),
    ]

    def caches(prefix, length):
        return {f"{prefix}.{c}": (np.float32, ["batch", KEY_HEADS, length, SIZE]) for c in CACHES}

    ids = (np.int64, ["batch", "new"])
    inputs = {"input_ids": ids, "attention_mask": (np.int64, ["batch", "all"])}
    inputs |= caches("past_key_values", "past") | (
        {} if style == "grouped" else {"position_ids": ids}
    )
    outputs = {"logits": (np.float32, ["batch", "new", VOCABULARY]), **caches("present", "all")}
    used = {name for each in nodes for name in each.input}
    return model(nodes, inputs, outputs, {k: v for k, v in weights.items() if k in used}, opset=23)


def _tokenizer():
    """Byte-level, with no merges. Unprintable bytes are spelt from U+0100 on."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    vocabulary = {chr(b): b for b in printable} | {chr(256 + n): b for n, b in enumerate(others)}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    specials = {"<|start|>": START, "<|end|>": END}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": text, "special": True, **flags} for text, n in specials.items()
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocabulary | specials, "merges": []},
    }


def write(folder, style):
    """A GenAI builder's folder for the style "grouped", and otherwise an Optimum export."""
    names = {"bos_token": "<|start|>", "eos_token": "<|end|>", "unk_token": "<|end|>"}
    files = {
        "tokenizer.json": _tokenizer(),
        "tokenizer_config.json": {
            **names,
            "chat_template": TEMPLATE,
            "tokenizer_class": "GPT2Tokenizer",
        },
    }
    ids = {"vocab_size": VOCABULARY, "bos_token_id": START, "eos_token_id": END}
    sizes = {"num_attention_heads": HEADS, "num_key_value_heads": KEY_HEADS}
    sizes |= {"hidden_size": WIDTH, "num_hidden_layers": LAYERS}
    if style == "grouped":
        part = {"filename": "model.onnx", "head_size": SIZE, **sizes}
        part["session_options"] = {"intra_op_num_threads": 1}
        whole = {"type": "llama", "context_length": CONTEXT, "pad_token_id": END, "decoder": part}
        search = {"max_length": CONTEXT, "past_present_share_buffer": True}
        files["genai_config.json"] = {"model": whole | ids, "search": search}
    else:
        files["config.json"] = {"model_type": "llama", "max_position_embeddings": CONTEXT}
        files["config.json"] |= ids | sizes
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=1))
    (folder / "model.onnx").write_bytes(decoder(style))
    return folder


def reference(folder):
    """A function from a sequence to all its logits, by onnxruntime in one run with no cache."""
    session = plain_session((folder / "model.onnx").read_bytes())
    empty = np.zeros((1, KEY_HEADS, 0, SIZE), np.float32)

    def logits(sequence):
        ids = np.array([sequence], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        given["position_ids"] = np.arange(ids.size, dtype=np.int64)[None]
        feeds = {arg.name: given.get(arg.name, empty) for arg in session.get_inputs()}
        return session.run(["logits"], feeds)[0][0]

    return logits
