"""One Gaussian process, exact or with inducing points.

    y = f(x) + t(x)·b + noise,   f ~ GP(0, a² k(x / l, x' / l)),   b_i ~ N(0, c_i²),   noise ~ N(0, s² shape(x))

The trend t is given by the caller. Equations: Rasmussen & Williams (2006), chapters 2 and 5; the bound for
inducing points is that of Titsias (2009).
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from tinygp import kernels, transforms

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


class Hyperparameters(NamedTuple):
    scales: jax.Array
    trend_sds: jax.Array
    amplitude: jax.Array
    noise_sd: jax.Array

    @classmethod
    def from_logs(cls, logs: jax.Array, dim: int) -> "Hyperparameters":
        """From the flat vector of their logarithms, in the order of the fields.

        The slopes' sds are each one's own and then a shared one, so that many small slopes can be kept together.
        The last term of the trend is the constant. Its sd is fixed, since centred data would shrink it to nothing.
        """
        values = jnp.exp(logs)
        return cls(
            values[:dim], jnp.append(jnp.hypot(values[dim:-3], values[-3]), _CONSTANT_SD), values[-2], values[-1]
        )


class Predictor(NamedTuple):
    """With u = [a² k(x, centres), t(x)], the mean is u·weights and the covariance is a² k(x, x') + u·spread·u'."""

    kernel: kernels.Kernel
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


def _scaled(unit: kernels.Kernel, hyper: Hyperparameters) -> kernels.Kernel:
    return hyper.amplitude**2 * transforms.Linear(1 / hyper.scales, unit)


def _noise(hyper: Hyperparameters, data: Data) -> jax.Array:
    return hyper.noise_sd**2 * data.noise_shape + _NOISE_FLOOR


def _inverse_root(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """L⁻ᵀ for the Cholesky factor L of a symmetric matrix, and the log determinant of the matrix."""
    # LAPACK holds matrices by columns, so transposing on the way in and out spares two copies.
    factor = jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False)
    return solve_triangular(factor, jnp.eye(len(matrix)), lower=True).T, 2 * jnp.log(jnp.diag(factor)).sum()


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
    hyper = Hyperparameters.from_logs(logs, data.x.shape[1])
    kernel, noise, present = _scaled(unit, hyper), _noise(hyper, data), data.present
    loadings = data.trend * hyper.trend_sds**2
    signal = (kernel(data.x, data.x) + loadings @ data.trend.T) * jnp.outer(present, present)
    y = data.y * present
    cost, solved, inverse = _solve(signal + jnp.diag(jnp.where(present, noise, 1)), y, 1)
    log_marginal = -0.5 * (cost + present.sum() * jnp.log(2 * jnp.pi))

    precision = jnp.diag(inverse)
    inverse *= jnp.outer(present, present)
    cross = inverse @ loadings
    spread = jnp.block([[-inverse, -cross], [-cross.T, jnp.diag(hyper.trend_sds**2) - loadings.T @ cross]])
    predictor = Predictor(kernel, data.x, jnp.concatenate([solved, solved @ loadings]), spread)
    return Fitted(logs, predictor, log_marginal, noise, solved / precision, 1 / precision)


def _inducing(logs: jax.Array, unit: kernels.Kernel, data: Data) -> Fitted:
    assert data.inducing is not None
    hyper = Hyperparameters.from_logs(logs, data.x.shape[1])
    kernel, noise, count = _scaled(unit, hyper), _noise(hyper, data), len(data.inducing)
    among = kernel(data.inducing, data.inducing)
    whiten = _whitener(among + _JITTER * hyper.amplitude**2 * jnp.eye(count))
    smooth = kernel(data.x, data.inducing) @ whiten
    unexplained = kernel(data.x) - (smooth**2).sum(1)
    features = jnp.concatenate([smooth, data.trend * hyper.trend_sds], 1)
    precision = data.present / noise
    projected = (precision * data.y) @ features
    cost, solved, inverse = _solve(jnp.eye(features.shape[1]) + _gram(features, precision), projected, -1)
    bound = -0.5 * (cost + precision @ (data.y**2 + unexplained) + data.present @ jnp.log(2 * jnp.pi * noise))

    to_features = jax.scipy.linalg.block_diag(whiten.T, jnp.diag(hyper.trend_sds))
    nystrom = jnp.diag((jnp.arange(len(solved)) < count).astype(float))
    predictor = Predictor(
        kernel, data.inducing, solved @ to_features, to_features.T @ (inverse - nystrom) @ to_features
    )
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
    sds = logs[dim:-1]
    return ((logs[:dim] - 0.7) ** 2).sum() / (2 * 1.5**2) + 0.25 * jax.nn.softplus(2 * (sds - logs[-1] + 6)).sum()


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
