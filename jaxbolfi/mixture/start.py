"""Where chains begin."""

import numpy as np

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


def initial_state(model: Model, means: np.ndarray, scale: np.ndarray | float) -> State:
    """A state at `means` (..., K, d). Unknown weights start equal, unknown covariances at diag(scale²)."""
    *chains, components, dimension = np.shape(means)
    scale = np.broadcast_to(np.asarray(scale, float), dimension)
    whiteners = np.diag(1 / scale) if model.whiteners is None else model.whiteners
    log_weights = -np.log(components) if model.log_weights is None else model.log_weights
    return State(
        means=np.asarray(means, float),
        whiteners=np.broadcast_to(whiteners, (*chains, components, dimension, dimension)),
        log_weights=np.broadcast_to(log_weights, (*chains, components)),
        spread=np.broadcast_to(scale**2, (*chains, dimension)),
    )
