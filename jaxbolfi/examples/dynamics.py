"""The differential equations behind the examples.

They are solved for the logarithms of the populations, which keeps them positive and gives a population
of 10⁻⁶ the same relative accuracy in float32 as one of 10⁶.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def runge_kutta(rate: Callable[[Array], Array], start: Array, spacing: float, times: int, steps: int) -> Array:
    """y(0), y(spacing), … of y′ = rate(y), `times` in all, by `steps` classical RK4 steps between each."""
    h = spacing / steps

    def step(_: int, y: Array) -> Array:
        k1 = rate(y)
        k2 = rate(y + h / 2 * k1)
        k3 = rate(y + h / 2 * k2)
        k4 = rate(y + h * k3)
        return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    def advance(y: Array, _: None) -> tuple[Array, Array]:
        return jax.lax.fori_loop(0, steps, step, y), y

    return jax.lax.scan(advance, start, length=times)[1]


def infected_share(beta: Array, gamma: Array, population: int, spacing: float, times: int, steps: int) -> Array:
    """I/N under S′ = −βSI/N, I′ = βSI/N − γI, from one infected person."""

    def rate(log_shares: Array) -> Array:
        susceptible, infected = jnp.exp(log_shares)
        return jnp.stack([-beta * infected, beta * susceptible - gamma])

    start = jnp.asarray([np.log1p(-1 / population), -np.log(population)], jnp.result_type(beta))
    return jnp.exp(runge_kutta(rate, start, spacing, times, steps)[:, 1])


def log_prey_and_predators(alpha: Array, beta: Array, gamma: Array, delta: Array) -> Array:
    """log X and log Y, shape (2, 10), at t = 0, 2.1, …, 18.9: X′ = αX − βXY, Y′ = −γY + δXY from (30, 1)."""

    def rate(logs: Array) -> Array:
        prey, predators = jnp.exp(logs)
        return jnp.stack([alpha - beta * predators, delta * prey - gamma])

    start = jnp.asarray([np.log(30), 0], jnp.result_type(alpha))
    return runge_kutta(rate, start, spacing=2.1, times=10, steps=84).T
