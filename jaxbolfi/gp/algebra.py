"""The linear algebra of the two marginal likelihoods, with their gradients in closed form.

Differentiating through a factorisation is slower both to run and to compile. In each result only `cost` has a
gradient.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular


def plus_diagonal(matrix: jax.Array, values: Any) -> jax.Array:
    """Unlike `jnp.diag`, this and `diagonal` fuse with what is around them."""
    rows, columns = (jax.lax.broadcasted_iota(int, matrix.shape, axis) for axis in (0, 1))
    return matrix + jnp.where(rows == columns, values, 0)


def diagonal(matrix: jax.Array) -> jax.Array:
    return matrix.ravel()[:: len(matrix) + 1]


def product(left: jax.Array, right: jax.Array) -> jax.Array:
    """`left @ right` for a `left` that is a transpose. Folded into the product, it would more than halve its speed."""
    return jax.lax.optimization_barrier(left) @ right


def _inverse_root(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """L⁻ᵀ for the Cholesky factor L of a symmetric matrix, and the log determinant of the matrix."""
    # LAPACK holds matrices by columns, so transposing on the way in and out spares two copies.
    factor = jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False)
    return solve_triangular(factor, jnp.eye(len(matrix)), lower=True).T, 2 * jnp.log(diagonal(factor)).sum()


class Solved(NamedTuple):
    cost: jax.Array
    vector: jax.Array
    inverse: jax.Array


@jax.custom_vjp
def solve(matrix: jax.Array, vector: jax.Array) -> Solved:
    """log det M + v·M⁻¹·v, with M⁻¹·v and M⁻¹."""
    root, log_det = _inverse_root(matrix)
    half = vector @ root
    return Solved(log_det + half @ half, root @ half, product(root, root.T))


def _solve_backward(saved: Solved, cotangent: Solved) -> tuple[jax.Array, jax.Array]:
    return cotangent.cost * (saved.inverse - jnp.outer(saved.vector, saved.vector)), 2 * cotangent.cost * saved.vector


solve.defvjp(lambda matrix, vector: (solve(matrix, vector),) * 2, _solve_backward)


class Basis(NamedTuple):
    """The regression y = X·w + noise, with w ~ N(0, M⁻¹) and a precision Λ for each run."""

    functions: jax.Array
    """X."""
    prior_precision: jax.Array
    """M. No entry may link a function that is `smooth` with one that is not."""
    noise_precision: jax.Array
    y: Any
    smooth: Any
    """The diagonal of E: 1 for the kernel's functions, 0 for the trend's. Neither this nor `y` has a gradient."""


class Regressed(NamedTuple):
    """With WᵀMW = I for `whiten`, the `features` are F = XW, `gram` is G = FᵀΛF and `inverse` is (I + G)⁻¹."""

    cost: jax.Array
    whiten: jax.Array
    features: jax.Array
    gram: jax.Array
    inverse: jax.Array
    coefficients: jax.Array
    """v = (I + G)⁻¹·b for b = FᵀΛy: the posterior mean on the features."""
    residuals: jax.Array


@jax.custom_vjp
def regress(basis: Basis) -> Regressed:
    """log det(I + G) - b·v - tr(EG): the terms of Titsias's (2009) bound, times -2, that depend on X and M."""
    whiten = _inverse_root(basis.prior_precision)[0]
    features = basis.functions @ whiten
    weighted = features.T * basis.noise_precision
    gram = product(weighted, features)
    root, log_det = _inverse_root(plus_diagonal(gram, 1))
    half = (basis.noise_precision * basis.y) @ features @ root
    cost, coefficients = log_det - half @ half - diagonal(gram) @ basis.smooth, root @ half
    residuals = basis.y - features @ coefficients
    return Regressed(cost, whiten, features, gram, product(root, root.T), coefficients, residuals)


def _regress_backward(saved: tuple[Basis, Regressed], cotangent: Regressed) -> tuple[Any]:
    """Only one matrix product here runs over the runs; automatic differentiation makes three."""
    basis, (_, whiten, features, gram, inverse, coefficients, residuals) = saved
    pull = features @ (plus_diagonal(inverse, -basis.smooth) @ whiten.T)
    by_functions = 2 * basis.noise_precision[:, None] * (pull - jnp.outer(residuals, whiten @ coefficients))
    by_whitened = plus_diagonal(inverse + jnp.outer(coefficients, coefficients) + gram * basis.smooth, -1)
    by_noise = (pull * basis.functions).sum(1) + residuals**2 - basis.y**2
    gradient = Basis(by_functions, product(whiten, by_whitened) @ whiten.T, by_noise, None, None)
    return (jax.tree.map(lambda part: cotangent.cost * part, gradient),)


regress.defvjp(lambda basis: (result := regress(basis), (basis, result)), _regress_backward)
