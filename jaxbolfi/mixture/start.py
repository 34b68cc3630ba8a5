"""Where chains begin."""

import numpy as np
from numpy.typing import ArrayLike

from jaxbolfi.mixture.model import Model, State, extent


def spread_out_means(rng: np.random.Generator, data: np.ndarray, components: int, chains: int) -> np.ndarray:
    """Points of `data` (n, d) to start from, shape (chains, K, d), by k-means++ (Arthur and Vassilvitskii 2007)."""
    scaled = data / extent(data)
    squares = np.full((chains, len(data)), 1.0 + data.shape[1])  # farther than any two points
    picks = []
    for _ in range(components):
        running = np.cumsum(squares + 1e-300, axis=1)
        picks.append(np.argmax(running >= rng.random((chains, 1)) * running[:, -1:], axis=1))
        squares = np.minimum(squares, ((scaled - scaled[picks[-1], None]) ** 2).sum(-1))
    return data[np.stack(picks, axis=1)]


def initial_state(model: Model, means: ArrayLike, scale: ArrayLike | None = None) -> State:
    """A state at `means` (..., K, d). Unknown weights start equal, and unknown covariances at diag(scale²).

    By default `scale` is a fraction of the prior scale of the means.
    """
    means = np.asarray(means, float)
    components, dimension = model.mean_centre.shape
    if means.shape[-2:] != (components, dimension):
        raise ValueError(f"means must have shape (..., {components}, {dimension}); got {means.shape}.")
    scale = model.mean_scale.min(0) / (2 * components) if scale is None else scale
    scale = np.broadcast_to(np.asarray(scale, float), dimension)
    whiteners = np.diag(1 / scale) if model.whiteners is None else model.whiteners
    log_weights = -np.log(components) if model.log_weights is None else model.log_weights
    hierarchical = model.covariance_prior is not None and model.covariance_prior.rate is not None
    return State(
        means=means,
        whiteners=np.broadcast_to(whiteners, (*means.shape, dimension)),
        log_weights=np.broadcast_to(log_weights, means.shape[:-1]),
        spread=np.broadcast_to(scale**2 * hierarchical, (*means.shape[:-2], dimension)),
    )
