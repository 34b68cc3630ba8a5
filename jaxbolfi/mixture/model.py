"""The mixture model and a chain's state, for K components in d dimensions.

    xᵢ ~ Σₖ wₖ N(μₖ, Σₖ),   μₖ ~ N(mₖ, diag sₖ²),   w ~ Dirichlet(α),   Σₖ ~ InverseWishart(ν, 2 diag(β + ε))

The hierarchy on β is that of Richardson and Green (1997), with one β for each dimension.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

# NumPy arrays where a model is built, traced arrays inside a kernel.
Array = Any


class State(NamedTuple):
    """One point in the parameter space. Known weights and scales are carried along unchanged."""

    means: Array  # (K, d)
    whiteners: Array  # (K, d, d), lower triangular: WᵀW = Σ⁻¹, so 1/σ in one dimension
    log_weights: Array  # (K,)
    spread: Array  # (d,), β


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CovariancePrior:
    """p(βⱼ) ∝ Gamma(βⱼ; shape, rateⱼ) (βⱼ / (βⱼ + εⱼ))^(νC/2), where C counts the distinct covariances.

    Tied values would drive β to zero and leave the posterior improper. The floor ε prevents that, and the
    second factor keeps β conjugate in spite of it.
    """

    degrees: Array  # ν
    shape: Array
    rate: Array  # (d,)
    floor: Array  # (d,), ε
    shared: bool = field(metadata={"static": True})


class Model(NamedTuple):
    """The priors. Weights and covariances each have either a prior or known values, and None for the other."""

    mean_centre: Array  # (K, d)
    mean_scale: Array  # (K, d)
    concentration: Array | None  # (K,)
    covariance_prior: CovariancePrior | None
    log_weights: Array | None  # (K,)
    whiteners: Array | None  # (K, d, d)
    groups: Array  # (K,); components with the same number are exchangeable


def extent(data: np.ndarray) -> np.ndarray:
    """Each column's range; one where the column is constant."""
    ranges = np.array([np.ptp(column) for column in data.T])
    return np.where(ranges > 0, ranges, 1.0)


def resolution(data: np.ndarray) -> np.ndarray:
    """Each column's smallest gap between distinct values, ignoring gaps that rounding could explain."""
    gaps = []
    for column, width in zip(data.T, extent(data), strict=True):
        steps = np.diff(np.sort(column))
        gaps.append(np.min(steps, where=steps > 1e-13 * width, initial=width))
    return np.array(gaps)


def make_model(
    data: np.ndarray,
    components: int,
    *,
    weights: np.ndarray | None = None,
    covariances: np.ndarray | None = None,
    shared: bool = False,
    concentration: np.ndarray | float = 1.0,
    mean_prior: tuple[np.ndarray | float, np.ndarray | float] | None = None,
) -> Model:
    """A model for `data` (n, d), with `weights` (K,) and `covariances` (K, d, d) known where given.

    `mean_prior` is a centre and a standard deviation, each broadcast to (K, d). With R a column's range, the
    defaults are μ ~ N(midrange, R²), ν = d + 3 and β ~ Gamma(0.2, 10 / R²), as in Richardson and Green (1997);
    ε is the variance of rounding to the column's resolution.
    """
    dimension, width = data.shape[1], extent(data)
    if mean_prior is None:
        mean_prior = np.array([(column.min() + column.max()) / 2 for column in data.T]), width
    centre, scale = (np.broadcast_to(np.asarray(a, float), (components, dimension)) for a in mean_prior)
    concentration = np.broadcast_to(np.asarray(concentration, float), components)

    prior = whiteners = None
    identities = [centre, scale, concentration if weights is None else weights]
    if covariances is None:
        prior = CovariancePrior(dimension + 3.0, 0.2, 10 / width**2, resolution(data) ** 2 / 12, shared)
    else:
        whiteners = np.tril(np.linalg.inv(np.linalg.cholesky(covariances)))
        identities.append(np.reshape(covariances, (components, -1)))
    return Model(
        mean_centre=centre,
        mean_scale=scale,
        concentration=concentration if weights is None else None,
        covariance_prior=prior,
        log_weights=None if weights is None else np.log(weights),
        whiteners=whiteners,
        groups=np.unique(np.column_stack(identities), axis=0, return_inverse=True)[1].reshape(-1),
    )
