"""Gradient descent by Rprop, as Blum & Riedmiller (2013) propose for the hyperparameters of a GP.

It needs no line search, so the loop holds the objective once and compiles quickly, and in the first few dozen
steps it gains more than L-BFGS does.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

_PATIENCE = 6


class _Search(NamedTuple):
    point: jax.Array
    memory: Any
    best: jax.Array
    least: jax.Array
    steps: jax.Array
    last_step: jax.Array


def minimise(
    objective: Callable[[jax.Array], jax.Array],
    start: jax.Array,
    bounds: tuple[float, float],
    steps: jax.Array,
    tolerance: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """The best point and its value after `steps` evaluations, or once several in a row gain under `tolerance`.

    A point where the objective is NaN is never the best; if all are such, the value returned is inf.
    """
    rprop = optax.scale_by_rprop(0.3, eta_minus=0.5, eta_plus=1.3, max_step_size=1.0)

    def step(now: _Search) -> _Search:
        value, gradient = jax.value_and_grad(objective)(now.point)
        # The update that optax 0.2 returns is a step out of date (its pull request 1725). The state has the right one.
        memory: Any = rprop.update(jnp.nan_to_num(gradient), now.memory)[1]
        downhill = jnp.clip(now.point - memory.prev_updates, *bounds)
        point = jnp.where(jnp.isfinite(value), downhill, (now.point + now.best) / 2)
        last_step = jnp.where(now.least - value > tolerance, jnp.minimum(now.steps + _PATIENCE, steps), now.last_step)
        best = jnp.where(value < now.least, now.point, now.best)
        return _Search(point, memory, best, jnp.fmin(value, now.least), now.steps + 1, last_step)

    first = _Search(start, rprop.init(start), start, jnp.full((), jnp.inf, float), jnp.zeros_like(steps), steps)
    last = jax.lax.while_loop(lambda now: now.steps < now.last_step, step, first)
    return last.best, last.least
