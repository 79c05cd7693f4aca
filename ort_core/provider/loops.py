"""The loop IR, for providers that generate code. docs/ir.md is its specification.

This imports onnx, so import it when compiling.
"""

from ort_core.loop_ir.builder import Capabilities, LoopBuilder
from ort_core.loop_ir.instructions import FusibleOp, HostCall, Instruction, LoopOp, is_a
from ort_core.loop_ir.ops import (
    ABSENT_TAP,
    MOST_ADDITIONS,
    RULED_OUT,
    AttentionForm,
    BatchMatMul,
    BlockDense,
    BroadcastView,
    CacheUpdate,
    Concatenate,
    Convolution,
    Dense,
    DenseAlong,
    FusedAttention,
    IntegerConvolution,
    IntegerDense,
    Iota,
    LoopNest,
    PadConstant,
    PermuteView,
    ReshapeView,
    SliceView,
    SplitElements,
    Stencil,
    TableView,
    ViewOp,
)
from ort_core.loop_ir.pipeline import Backend, FusedGraph, Pipeline, graph_of_units
from ort_core.loop_ir.primitives import (
    COUNT,
    LOOKUP,
    REDUCTIONS,
    REINTERPRET,
    ROUND,
    erfc,
    exp_nonpositive,
    fma,
    identity,
    lookup,
    reduce_fmax,
    reduce_max,
    reduce_min,
    reduce_prod,
    reduce_sum,
    reinterpret,
    rescale,
    round_to_int,
)
from ort_core.loop_ir.printer import LoopPrinter
from ort_core.loop_ir.rewriting import Pass, Refusal, Rewriter, Rule, rewrite
from ort_core.loop_ir.staging import RegionCompiler, Stager
from ort_core.loop_ir.substitution import with_inputs
from ort_core.loop_ir.translation.convolution import convolve_computed, unmarked
from ort_core.loop_ir.translation.graph import translated_ops
from ort_core.loop_ir.translation.indexing import flat_indices, index_length
from ort_core.loop_ir.translation.movement import gather_elements, pad_axes, require_known, take
from ort_core.loop_ir.translation.normalization import softmax_of
from ort_core.loop_ir.translation.products import dense, integer_product
from ort_core.loop_ir.translation.quantization import dynamic_quantize, saturated
from ort_core.loop_ir.translation.quantized_products import requantized
from ort_core.loop_ir.translation.translator import Translations, Translator
from ort_core.loop_ir.translation.windows import reaching
from ort_core.loop_ir.verifier import InvalidIR, verify
from ort_core.loop_ir.views import StridedView, typical

__all__ = [
    "ABSENT_TAP",
    "COUNT",
    "LOOKUP",
    "MOST_ADDITIONS",
    "REDUCTIONS",
    "REINTERPRET",
    "ROUND",
    "RULED_OUT",
    "AttentionForm",
    "Backend",
    "BatchMatMul",
    "BlockDense",
    "BroadcastView",
    "CacheUpdate",
    "Capabilities",
    "Concatenate",
    "Convolution",
    "Dense",
    "DenseAlong",
    "FusedAttention",
    "FusedGraph",
    "FusibleOp",
    "HostCall",
    "Instruction",
    "IntegerConvolution",
    "IntegerDense",
    "InvalidIR",
    "Iota",
    "LoopBuilder",
    "LoopNest",
    "LoopOp",
    "LoopPrinter",
    "PadConstant",
    "Pass",
    "PermuteView",
    "Pipeline",
    "Refusal",
    "RegionCompiler",
    "ReshapeView",
    "Rewriter",
    "Rule",
    "SliceView",
    "SplitElements",
    "Stager",
    "Stencil",
    "StridedView",
    "TableView",
    "Translations",
    "Translator",
    "ViewOp",
    "convolve_computed",
    "dense",
    "dynamic_quantize",
    "erfc",
    "exp_nonpositive",
    "flat_indices",
    "fma",
    "gather_elements",
    "graph_of_units",
    "identity",
    "index_length",
    "integer_product",
    "is_a",
    "lookup",
    "pad_axes",
    "reaching",
    "reduce_fmax",
    "reduce_max",
    "reduce_min",
    "reduce_prod",
    "reduce_sum",
    "reinterpret",
    "requantized",
    "require_known",
    "rescale",
    "rewrite",
    "round_to_int",
    "saturated",
    "softmax_of",
    "take",
    "translated_ops",
    "typical",
    "unmarked",
    "verify",
    "with_inputs",
]
