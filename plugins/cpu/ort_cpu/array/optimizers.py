"""The update steps of ai.onnx.preview.training.

After the rate and the step count come all tensors, then all gradients, then each kind of state.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ort_core.provider import Array
from ort_cpu.array.registry import ops

TRAINING = "ai.onnx.preview.training"


def _each(
    update: Callable[..., tuple[Array, ...]], inputs: Sequence[Array], kinds: int, norm: float
) -> tuple[Array, ...]:
    """Call `update(tensor, regularised gradient, *states)` for each tensor."""
    count, extra = divmod(len(inputs), kinds)
    if extra:
        raise ValueError(f"it has {len(inputs)} tensors, and needs a multiple of {kinds}")
    groups = (inputs[index::count] for index in range(count))
    rows = [update(x, norm * x + gradient, *states) for x, gradient, *states in groups]
    return tuple(result for column in zip(*rows, strict=True) for result in column)


@ops.kernel("Adagrad", domain=TRAINING)
def adagrad(
    rate: Array,
    step: Array,
    *inputs: Array,
    norm_coefficient: float,
    decay_factor: float,
    epsilon: float,
) -> tuple[Array, ...]:
    decayed = rate.item() / (1 + step.item() * decay_factor)

    def update(x: Array, gradient: Array, squares: Array) -> tuple[Array, ...]:
        squares = squares + gradient * gradient
        return x - decayed * gradient / (squares**0.5 + epsilon), squares

    return _each(update, inputs, 3, norm_coefficient)


@ops.kernel("Momentum", domain=TRAINING)
def momentum(
    rate: Array,
    step: Array,
    *inputs: Array,
    norm_coefficient: float,
    alpha: float,
    beta: float,
    mode: str,
) -> tuple[Array, ...]:
    def update(x: Array, gradient: Array, velocity: Array) -> tuple[Array, ...]:
        velocity = alpha * velocity + (beta if step.item() > 0 else 1) * gradient
        direction = gradient + alpha * velocity if mode == "nesterov" else velocity
        return x - rate.item() * direction, velocity

    return _each(update, inputs, 3, norm_coefficient)


@ops.kernel("Adam", domain=TRAINING)
def adam(
    rate: Array,
    step: Array,
    *inputs: Array,
    norm_coefficient: float,
    norm_coefficient_post: float,
    alpha: float,
    beta: float,
    epsilon: float,
) -> tuple[Array, ...]:
    count = step.item()
    corrected = rate.item() * ((1 - beta**count) ** 0.5 / (1 - alpha**count) if count > 0 else 1)

    def update(x: Array, gradient: Array, velocity: Array, squares: Array) -> tuple[Array, ...]:
        velocity = alpha * velocity + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        moved = x - corrected * velocity / (squares**0.5 + epsilon)
        return (1 - norm_coefficient_post) * moved, velocity, squares

    return _each(update, inputs, 4, norm_coefficient)
