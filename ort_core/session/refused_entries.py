"""onnxruntime's config entries that would change a result or a file, and are not honoured.

Its other entries tune its own threads, memory and optimisers, and mean nothing here.
"""

from __future__ import annotations

from pathlib import Path

from ort_core.errors import InvalidArgument
from ort_core.session.options import SessionOptions, overrides_of

_EXACT = "remove it, since ort-core computes what the model says"
_PLACEMENT = "nodes go to the first provider that takes them, as session.explain() shows"
_WEIGHTLESS = "a context holds its weights; ep.share_ep_contexts lets models share them"
_NO_DUMP = "use session.explain(), enable_profiling or `ort explain` to see what runs"
_ONLY_ONNX = "models are read and saved as ONNX. For a quick start, use `ort compile`"
_UNCHANGED = "the model is saved as it is. For a compiled one, use ep.context_enable"

_HARMLESS = ("", "0", "ONNX", "BNSH")  # the defaults of all of these
REFUSED = {
    "session.set_denormal_as_zero": _EXACT,
    "session.enable_quant_qdq_cleanup": _EXACT,
    "optimization.enable_gelu_approximation": _EXACT,
    "optimization.enable_cast_chain_elimination": _EXACT,
    "session.moe.offload.min_expert_weight": _EXACT,
    "session.moe.offload.skip_tail_cold_only": _EXACT,
    "session.moe.offload.tail_substitution_threshold": _EXACT,
    "mlas.enable_gemm_fastmath_arm64_bfloat16": "see the cpu provider's option bfloat16",
    "mlas.qnbit.force_fp32": "export the model's MatMulNBits nodes with accuracy_level=0",
    "session.gqa_value_layout": "feed GroupQueryAttention's values in the model's layout, BNSH",
    "session.layer_assignment_settings": _PLACEMENT,
    "session.name_based_layer_assignment": _PLACEMENT,
    "ep.enable_weightless": _WEIGHTLESS,
    "ep.enable_weightless_mode": _WEIGHTLESS,
    "ep.enable_weightless_ep_context_nodes": _WEIGHTLESS,
    "ep.context_source_model_path": _WEIGHTLESS,
    "session.collect_node_memory_stats_to_file": _NO_DUMP,
    "session.debug_layout_transformation": _NO_DUMP,
    "session.node_partition_config_file": _NO_DUMP,
    "session.enable_profiling": "set the options' enable_profiling instead",
    "session.optimized_model_filepath": "set the options' optimized_model_filepath instead",
    "session.load_model_format": _ONLY_ONNX,
}
REFUSED_WHEN_SAVING = {
    "session.save_model_format": _ONLY_ONNX,
    "session.optimized_model_external_initializers_file_name": _UNCHANGED,
    "session.save_external_prepacked_constant_initializers": _UNCHANGED,
}


def check_entries(options: SessionOptions) -> None:
    entries, target = options.config_entries, options.optimized_model_filepath
    refused = REFUSED | REFUSED_WHEN_SAVING if target else REFUSED
    for key, value in entries.items():
        if key in refused and value not in _HARMLESS:
            raise InvalidArgument(f"the config entry {key}={value} is not built: {refused[key]}")
    if not target:
        return
    if Path(target).suffix.lower() == ".ort" and not entries.get("session.save_model_format"):
        raise InvalidArgument(f"{str(target)!r} asks for the ORT format, but {_ONLY_ONNX}")
    if overrides_of(options).has_weights_in_memory:
        raise InvalidArgument(
            f"optimized_model_filepath would lack the weights that are in memory: {_UNCHANGED}"
        )
