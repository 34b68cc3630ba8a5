"""tinygp kernels of unit amplitude and unit length scale."""

from collections.abc import Callable

import equinox
import jax
import jax.numpy as jnp
from tinygp import kernels


class EuclideanDistance(kernels.Distance):
    """|a - b| through dot products, for two points or between all the rows of two matrices.

    tinygp's Matérn kernels default to the L1 distance, which is not positive definite in two dimensions or more.
    """

    def squared_distance(self, X1: jax.Array, X2: jax.Array) -> jax.Array:
        first, second = (X1 * X1).sum(-1, keepdims=X2.ndim > 1), (X2 * X2).sum(-1)
        return first + second - 2 * (X1 @ X2.T)

    def distance(self, X1: jax.Array, X2: jax.Array) -> jax.Array:
        return jnp.sqrt(jnp.maximum(self.squared_distance(X1, X2), 1e-30))


_FAMILIES: dict[str, Callable[..., kernels.Kernel]] = {
    "squared_exponential": kernels.ExpSquared,
    "matern52": kernels.Matern52,
    "matern32": kernels.Matern32,
}


class _Named(kernels.Kernel):
    """A built-in family. Its unit scale is a constant of the program, which then has no division by it."""

    name: str = equinox.field(static=True)

    def evaluate(self, X1: jax.Array, X2: jax.Array) -> jax.Array:
        return _FAMILIES[self.name](scale=1.0, distance=EuclideanDistance()).evaluate(X1, X2)

    def __call__(self, X1: jax.Array, X2: jax.Array | None = None) -> jax.Array:
        """Whole matrices at once, which is quicker to trace than tinygp's `vmap` over pairs."""
        return jnp.ones(len(X1), X1.dtype) if X2 is None else self.evaluate(X1, X2)


def unit_kernel(kernel: str | kernels.Kernel) -> kernels.Kernel:
    """The named kernel, or the user's own as it is."""
    if isinstance(kernel, kernels.Kernel):
        return kernel
    if not isinstance(kernel, str) or kernel not in _FAMILIES:
        raise ValueError(f"kernel must be one of {list(_FAMILIES)} or a tinygp kernel; got {kernel!r}.")
    return _Named(kernel)
