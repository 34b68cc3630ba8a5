"""L-BFGS with backtracking, in a loop that holds the objective once.

`optax.lbfgs` traces the objective again inside its line search, which multiplies the time to compile.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

_LONGEST_STEP = 1.5


class _Search(NamedTuple):
    point: jax.Array
    value: jax.Array
    gradient: jax.Array
    direction: jax.Array
    length: jax.Array
    memory: Any
    steps: jax.Array
    stalled: jax.Array


def minimise(
    objective: Callable[[jax.Array], jax.Array], start: jax.Array, steps: jax.Array, tolerance: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The best point and its value after `steps` evaluations, or once three in a row gain under `tolerance`.

    A point where the objective is NaN is never accepted; if the start is one, the value returned is inf.
    """
    lbfgs = optax.scale_by_lbfgs(memory_size=8)

    def step(now: _Search) -> _Search:
        point = now.point - now.length * now.direction
        value, gradient = jax.value_and_grad(objective)(point)
        accepted = (value < now.value) & jnp.isfinite(value + gradient.sum())
        direction, memory = lbfgs.update(gradient, now.memory, point)
        # Without a Wolfe search the curvature can come out negative; the memory then starts afresh.
        descends = direction @ gradient > 0
        direction = jnp.where(descends, direction, gradient / (1 + jnp.abs(gradient).max()))
        memory = memory._replace(
            weights_memory=jnp.where(descends, jnp.maximum(memory.weights_memory, 0), 0),
        )
        length = jnp.minimum(1.0, _LONGEST_STEP / jnp.abs(direction).max())
        stalled = jnp.where(now.value - value > tolerance, 0, now.stalled + 1)
        moved = _Search(point, value, gradient, direction, length, memory, now.steps + 1, stalled)
        stalled = now.stalled + (now.length * (now.direction @ now.gradient) < tolerance)
        shortened = now._replace(length=0.3 * now.length, steps=now.steps + 1, stalled=stalled)
        return jax.tree.map(lambda yes, no: jnp.where(accepted, yes, no), moved, shortened)

    zero, none = jnp.zeros_like(start), jnp.zeros((), int)
    first = _Search(start, jnp.full((), jnp.inf, float), zero, zero, zero[0], lbfgs.init(start), none, none)
    last = jax.lax.while_loop(lambda now: (now.steps < steps) & (now.stalled < 3), step, first)
    return last.point, last.value
