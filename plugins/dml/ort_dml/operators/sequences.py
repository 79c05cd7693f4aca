"""Operators that work on sequences: attention and the recurrent cells."""

from __future__ import annotations

from dataclasses import KW_ONLY

from ort_dml.operators.base import CountedActivations, Direction, Operator
from ort_dml.tensors import Tensor


class MultiheadAttention(Operator, code=164):
    query_tensor: Tensor
    key_tensor: Tensor
    value_tensor: Tensor
    _: KW_ONLY
    stacked_query_key_tensor: Tensor | None = None
    stacked_key_value_tensor: Tensor | None = None
    stacked_query_key_value_tensor: Tensor | None = None
    bias_tensor: Tensor | None = None
    mask_tensor: Tensor | None = None
    relative_position_bias_tensor: Tensor | None = None
    past_key_tensor: Tensor | None = None
    past_value_tensor: Tensor | None = None
    output_tensor: Tensor
    output_present_key_tensor: Tensor | None = None
    output_present_value_tensor: Tensor | None = None
    scale: float
    mask_filter_value: float = 0
    head_count: int
    mask_type: int = 0  # none


class Recurrent(Operator):
    input_tensor: Tensor
    weight_tensor: Tensor
    recurrence_tensor: Tensor
    bias_tensor: Tensor | None
    hidden_init_tensor: Tensor | None


class Rnn(Recurrent, code=76):
    sequence_lengths_tensor: Tensor | None
    output_sequence_tensor: Tensor
    output_single_tensor: Tensor
    activation_descs: CountedActivations
    direction: Direction


class Gru(Rnn, code=78):
    linear_before_reset: bool


class Lstm(Recurrent, code=77):
    cell_mem_init_tensor: Tensor | None
    sequence_lengths_tensor: Tensor | None
    peephole_tensor: Tensor | None
    output_sequence_tensor: Tensor
    output_single_tensor: Tensor
    output_cell_single_tensor: Tensor
    activation_descs: CountedActivations
    direction: Direction
    clip_threshold: float = 0
    use_clip_threshold: bool = False
    couple_input_forget: bool = False
