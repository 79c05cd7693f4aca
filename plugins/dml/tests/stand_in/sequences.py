"""What attention and the recurrent cells compute, in the forms that the plugin uses."""

from functools import partial
from types import SimpleNamespace

import numpy as np
from scipy import special

from plugins.dml.tests.stand_in import elementwise


def _multihead_attention(f, query, key, value, *others):
    *unused, bias, past_key, past_value = others
    assert all(x is None for x in (*unused, past_key, past_value)) and f.MaskType == 0
    q, k, v = (x.reshape(*x.shape[:2], f.HeadCount, -1).swapaxes(1, 2) for x in (query, key, value))
    scores = (q @ k.mT).astype(f.dtype).astype(q.dtype) * f.Scale  # it may round before scaling
    if bias is not None:
        assert bias.shape == scores.shape
        scores += bias
    return (special.softmax(scores, -1) @ v).swapaxes(1, 2).reshape(*query.shape[:2], -1)


def _rnn(f, activations, gates, r, bias, state, peepholes):
    return (activations[0](gates + state[0] @ r.T + bias),)


def _gru(f, activations, gates, r, bias, state, peepholes):
    (gate, candidate), (h,) = activations, state
    x_z, x_r, x_h = np.split(gates, 3, -1)
    h_z, h_r, h_h = np.split(h @ r.T + bias, 3, -1)
    update, reset, last = gate(x_z + h_z), gate(x_r + h_r), slice(-h.shape[1], None)
    recalled = reset * h_h if f.LinearBeforeReset else (reset * h) @ r[last].T + bias[last]
    return ((1 - update) * candidate(x_h + recalled) + update * h,)


def _lstm(f, activations, gates, r, bias, state, peepholes):
    assert not f.UseClipThreshold and not f.CoupleInputForget
    (gate, candidate, squash), (h, c) = activations, state
    i, o, forget, new = np.split(gates + h @ r.T + bias, 4, -1)
    p_i, p_o, p_f = np.split(peepholes, 3)
    c = gate(forget + p_f * c) * c + gate(i + p_i * c) * candidate(new)
    return gate(o + p_o * c) * squash(c), c


def _recurrent(step, f, x, w, r, bias, *others):
    *initial, lengths, peepholes = others if step is _lstm else (*others, None)
    count, (_, _, width, size) = 2 if f.Direction == 2 else 1, r.shape
    assert lengths is None and f.shape == (x.shape[1], count, x.shape[2], size)

    def given(tensor, *shape):
        assert tensor is None or tensor.shape == (1,) * (4 - len(shape)) + shape
        return np.zeros(shape) if tensor is None else tensor.reshape(shape)

    functions = [
        partial(elementwise.FUNCTIONS[desc.name], SimpleNamespace(**desc.fields))
        for desc in f.ActivationDescs
    ]
    bias, peepholes = given(bias, count, 2 * width), given(peepholes, count, 3 * size)
    y, states = np.empty(f.shape), np.array([given(state, *f.shape[1:]) for state in initial])
    for d, activations in enumerate(np.reshape(functions, (count, -1))):
        for t in range(len(y))[:: -1 if d or f.Direction == 1 else 1]:
            gates = x[0, t] @ w[0, d].T + bias[d, :width]
            weights = r[0, d], bias[d, width:]
            states[:, d] = step(f, activations, gates, *weights, states[:, d], peepholes[d])
            y[t, d] = states[0, d]
    return y, *states[:, None]


FUNCTIONS = {
    "MULTIHEAD_ATTENTION": _multihead_attention,
    "RNN": partial(_recurrent, _rnn),
    "GRU": partial(_recurrent, _gru),
    "LSTM": partial(_recurrent, _lstm),
}
