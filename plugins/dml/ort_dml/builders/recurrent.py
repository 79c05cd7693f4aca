"""RNN, GRU and LSTM, whose weights DirectML lays out as ONNX does."""

from __future__ import annotations

from ort_core.provider import Node, Unsupported
from ort_dml import operators as dml
from ort_dml.builders.registry import lowers
from ort_dml.lowering.emitter import Emitter
from ort_dml.tensors import Tensor

_ACTIVATIONS = {
    "relu": dml.ActivationRelu,
    "sigmoid": dml.ActivationSigmoid,
    "softsign": dml.ActivationSoftsign,
    "tanh": dml.ActivationTanh,
}
_DEFAULTS = {"RNN": ("tanh",), "GRU": ("sigmoid", "tanh"), "LSTM": ("sigmoid", "tanh", "tanh")}
_DIRECTIONS = dict(zip(("forward", "reverse", "bidirectional"), dml.Direction, strict=True))


@lowers(*_DEFAULTS, since=7)
def recurrent(
    emitter: Emitter,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    node: Node,
    direction: str,
    activations: tuple[str, ...] = (),
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    def time_first(tensor: Tensor) -> Tensor:
        return tensor.permuted([1, 0, 2]) if layout else tensor

    def packed(tensor: Tensor) -> Tensor:
        return emitter.arranged(tensor).with_rank(4)

    x, defaults = packed(time_first(x)), _DEFAULTS[node.op_type]
    (_, steps, batch, _), (count, _, size) = x.sizes, r.sizes
    is_cut = lengths and (not lengths.is_constant or (lengths.array() != steps).any())
    if is_cut or "clip" in node.attributes or node.attributes.get("input_forget"):
        raise Unsupported("DirectML's docs leave open what lengths, clip and input_forget do")
    names = [name.lower() for name in activations or defaults * 2][: count * len(defaults)]
    if direction not in _DIRECTIONS or not _ACTIVATIONS.keys() >= set(names):
        raise Unsupported(f"the direction {direction!r} or one of {names} is not supported")
    hidden, cell = (state and packed(time_first(state)) for state in (hidden, cell))
    operands = x, packed(w), packed(r), bias and packed(bias), hidden
    y, *lasts = (emitter.new(x.dtype, (n, count, batch, size)) for n in (steps, 1, 1))
    form = tuple(_ACTIVATIONS[name](x, x) for name in names), _DIRECTIONS[direction]
    if node.op_type == "LSTM":
        peepholes = peepholes and packed(peepholes)
        emitter.emit(dml.Lstm(*operands, cell, None, peepholes, y, lasts[0], lasts[1], *form))
    elif node.op_type == "GRU":
        emitter.emit(dml.Gru(*operands, None, y, lasts[0], *form, bool(linear_before_reset)))
    else:
        emitter.emit(dml.Rnn(*operands, None, y, lasts[0], *form))
    states = (time_first(last.permuted([1, 2, 3])) for last in lasts)
    return [y.permuted([2, 0, 1, 3]) if layout else y, *states]
