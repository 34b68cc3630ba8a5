"""One Gaussian process, exact or with inducing points.

    y = f(x) + t(x)·b + noise,   f ~ GP(0, a² k(x / l, x' / l)),   b_i ~ N(0, c_i²),   noise ~ N(0, s² shape(x))

The trend t is given by the caller. Equations: Rasmussen & Williams (2006), chapters 2 and 5; the bound for
inducing points is that of Titsias (2009).
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from tinygp import kernels

from jaxbolfi.compiling import kernel as compiled
from jaxbolfi.gp.optimise import minimise

_JITTER = 1e-7
_CONSTANT_SD = 3.0
_NOISE_FLOOR = 1e-8
_BOUNDS = (-11.0, 5.0)
"""On the log hyperparameters; they keep the matrices within what float64 can factorise."""


class Data(NamedTuple):
    """Padded training data. Rows where `present` is 0 have no effect."""

    x: Any
    trend: Any
    y: Any
    noise_shape: Any
    present: Any
    inducing: Any
    """None for an exact GP."""


class Covariance(NamedTuple):
    """a² k(x / l, x' / l). The points are scaled once, outside the `vmap` over pairs."""

    unit: kernels.Kernel
    inverse_scales: jax.Array
    variance: jax.Array

    def __call__(self, *points: jax.Array) -> jax.Array:
        """The matrix between two sets of points, or the diagonal for one."""
        return self.variance * self.unit(*(x * self.inverse_scales for x in points))


class _Terms(NamedTuple):
    kernel: Covariance
    trend_sds: jax.Array
    noise: jax.Array


def _terms(logs: jax.Array, unit: kernels.Kernel, data: Data) -> _Terms:
    """`logs` are those of the length scales, each slope's own sd, a shared one, the amplitude and the noise's sd.

    The shared sd lets many small slopes be kept together. The last term of the trend is the constant. Its sd is
    fixed, since centred data would shrink it to nothing.
    """
    dim = data.x.shape[1]
    powers = np.where(np.arange(len(logs)) < dim, -1.0, 2.0)
    inverse_scales, own, shared, variance, noise = jnp.split(jnp.exp(powers * logs), [dim, *len(logs) + np.r_[-3:0]])
    trend_sds = jnp.append(jnp.sqrt(own + shared), _CONSTANT_SD)
    return _Terms(Covariance(unit, inverse_scales, variance), trend_sds, noise * data.noise_shape + _NOISE_FLOOR)


class Predictor(NamedTuple):
    """With u = [a² k(x, centres), t(x)], the mean is u·weights and the covariance is a² k(x, x') + u·spread·u'."""

    kernel: Covariance
    centres: jax.Array
    weights: jax.Array
    spread: jax.Array

    def _features(self, x: jax.Array, trend: jax.Array) -> jax.Array:
        return jnp.concatenate([self.kernel(x, self.centres), trend], 1)

    def predict(self, x: jax.Array, trend: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The mean and variance of the noise-free function."""
        features = self._features(x, trend)
        variance = self.kernel(x) + ((features @ self.spread) * features).sum(1)
        return features @ self.weights, jnp.maximum(variance, 0)

    def covariance(self, x: jax.Array, trend: jax.Array) -> jax.Array:
        features = self._features(x, trend)
        return self.kernel(x, x) + features @ self.spread @ features.T


class Fitted(NamedTuple):
    logs: jax.Array
    """The logarithms of the hyperparameters."""
    predictor: Predictor
    log_marginal_likelihood: jax.Array
    noise: jax.Array
    """The noise variance of each row."""
    left_out_residuals: jax.Array
    left_out_variances: jax.Array
    """Of the residuals, noise included."""


def _plus_diagonal(matrix: jax.Array, diagonal: Any) -> jax.Array:
    """Unlike `jnp.diag`, this fuses with what is around it."""
    rows, columns = (jax.lax.broadcasted_iota(int, matrix.shape, axis) for axis in (0, 1))
    return matrix + jnp.where(rows == columns, diagonal, 0)


def _diagonal(matrix: jax.Array) -> jax.Array:
    return matrix.ravel()[:: len(matrix) + 1]


def _inverse_root(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """L⁻ᵀ for the Cholesky factor L of a symmetric matrix, and the log determinant of the matrix."""
    # LAPACK holds matrices by columns, so transposing on the way in and out spares two copies.
    factor = jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False)
    return solve_triangular(factor, jnp.eye(len(matrix)), lower=True).T, 2 * jnp.log(_diagonal(factor)).sum()


@jax.custom_vjp
def _whitener(matrix: jax.Array) -> jax.Array:
    """W with WᵀMW = I. The gradient holds for functions that no rotation of W changes: dW = -W Wᵀ dM W / 2."""
    return _inverse_root(matrix)[0]


_whitener.defvjp(lambda matrix: (_whitener(matrix),) * 2, lambda w, cotangent: (-0.5 * w @ (w.T @ cotangent) @ w.T,))


class _Solved(NamedTuple):
    cost: jax.Array
    vector: jax.Array
    inverse: jax.Array


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _solve(matrix: jax.Array, vector: jax.Array, sign: int) -> _Solved:
    """log det M + sign · v·M⁻¹·v, with M⁻¹·v and M⁻¹. Only the first has a gradient.

    Its closed form spares differentiating through the factorisation, which is slower to run and to compile.
    """
    root, log_det = _inverse_root(matrix)
    half = vector @ root
    return _Solved(log_det + sign * half @ half, root @ half, root @ root.T)


def _solve_backward(sign: int, saved: _Solved, cotangent: _Solved) -> tuple[jax.Array, jax.Array]:
    weight = sign * cotangent.cost
    return cotangent.cost * saved.inverse - weight * jnp.outer(saved.vector, saved.vector), 2 * weight * saved.vector


_solve.defvjp(lambda matrix, vector, sign: (_solve(matrix, vector, sign),) * 2, _solve_backward)


def _exact(logs: jax.Array, unit: kernels.Kernel, data: Data) -> Fitted:
    (kernel, trend_sds, noise), present = _terms(logs, unit, data), data.present
    loadings = data.trend * trend_sds**2
    signal = (kernel(data.x, data.x) + loadings @ data.trend.T) * jnp.outer(present, present)
    y = data.y * present
    cost, solved, inverse = _solve(_plus_diagonal(signal, jnp.where(present, noise, 1)), y, 1)
    log_marginal = -0.5 * (cost + present.sum() * jnp.log(2 * jnp.pi))

    precision = _diagonal(inverse)
    inverse *= jnp.outer(present, present)
    cross = inverse @ loadings
    spread = jnp.block([[-inverse, -cross], [-cross.T, _plus_diagonal(-loadings.T @ cross, trend_sds**2)]])
    predictor = Predictor(kernel, data.x, jnp.concatenate([solved, solved @ loadings]), spread)
    return Fitted(logs, predictor, log_marginal, noise, solved / precision, 1 / precision)


def _inducing(logs: jax.Array, unit: kernels.Kernel, data: Data) -> Fitted:
    assert data.inducing is not None
    (kernel, trend_sds, noise), count = _terms(logs, unit, data), len(data.inducing)
    whiten = _whitener(_plus_diagonal(kernel(data.inducing, data.inducing), _JITTER * kernel.variance))
    smooth = kernel(data.x, data.inducing) @ whiten
    unexplained = kernel(data.x) - (smooth**2).sum(1)
    features = jnp.concatenate([smooth, data.trend * trend_sds], 1)
    precision = data.present / noise
    projected = (precision * data.y) @ features
    cost, solved, inverse = _solve(_plus_diagonal(_gram(features, precision), 1), projected, -1)
    bound = -0.5 * (cost + precision @ (data.y**2 + unexplained) + data.present @ jnp.log(2 * jnp.pi * noise))

    to_features = jax.scipy.linalg.block_diag(whiten.T, jnp.diag(trend_sds))
    less_nystrom = _plus_diagonal(inverse, np.where(np.arange(len(solved)) < count, -1.0, 0.0))
    predictor = Predictor(kernel, data.inducing, solved @ to_features, to_features.T @ less_nystrom @ to_features)
    kept = jnp.maximum(1 - precision * ((features @ inverse) * features).sum(1), 1e-9)
    return Fitted(logs, predictor, bound, noise, (data.y - features @ solved) / kept, noise / kept)


@jax.custom_vjp
def _gram(features: jax.Array, weights: jax.Array) -> jax.Array:
    """Fᵀ diag(w) F. Its symmetry halves the cost of the gradient."""
    return (features.T * weights) @ features


def _gram_backward(saved: tuple[jax.Array, jax.Array], cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    features, weights = saved
    product = features @ (cotangent + cotangent.T)
    return product * weights[:, None], 0.5 * (product * features).sum(1)


_gram.defvjp(lambda features, weights: (_gram(features, weights), (features, weights)), _gram_backward)


def condition(logs: jax.Array, unit: kernels.Kernel, data: Data) -> Fitted:
    """The GP given the data, at fixed hyperparameters."""
    return (_exact if data.inducing is None else _inducing)(logs, unit, data)


def _penalty(logs: jax.Array, dim: int) -> jax.Array:
    """A weak prior for standardised data: length scales near 2, and no term that the data do not ask for."""
    scales, sds, noise_sd = jnp.split(logs, [dim, len(logs) - 1])
    return ((scales - 0.7) ** 2).sum() / (2 * 1.5**2) + 0.25 * jnp.log(1 + jnp.exp(2 * (sds - noise_sd + 6))).sum()


@compiled
def maximise_likelihood(
    starts: jax.Array,
    unit: kernels.Kernel,
    data: Data,
    penalty: jax.Array,
    steps: jax.Array,
    tolerance: jax.Array,
) -> tuple[Fitted, jax.Array]:
    """The GP at the best hyperparameters reached from the rows of `starts`, and the objective there.

    `penalty` is 1, or 0 for none.
    """

    def objective(logs: jax.Array) -> jax.Array:
        fit = condition(logs, unit, data).log_marginal_likelihood
        return penalty * _penalty(logs, data.x.shape[1]) - fit

    def search(start: jax.Array) -> tuple[jax.Array, jax.Array]:
        return minimise(objective, start, _BOUNDS, steps, tolerance)

    if len(starts) == 1:
        point, value = search(starts[0])
    else:
        points, values = jax.vmap(search)(starts)
        point, value = points[jnp.argmin(values)], values.min()
    return condition(point, unit, data), value
