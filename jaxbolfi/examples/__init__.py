"""Problems whose answers are known. Each function returns a `Problem`.

Every simulator is pure JAX for one run and returns its summaries. Pass `discrepancy=euclidean`, or your own,
to get the problem that classic BOLFI solves.
"""

from jaxbolfi.examples.classic import (
    euclidean,
    gaussian_mean,
    gaussian_mean_sd,
    influenza,
    ma2,
    squared_distance,
    supernovae,
)
from jaxbolfi.examples.sbibm import (
    bernoulli_glm,
    gaussian_linear,
    gaussian_linear_uniform,
    gaussian_mixture,
    lotka_volterra,
    sir,
    slcp,
    two_moons,
)

__all__ = [
    "bernoulli_glm",
    "euclidean",
    "gaussian_linear",
    "gaussian_linear_uniform",
    "gaussian_mean",
    "gaussian_mean_sd",
    "gaussian_mixture",
    "influenza",
    "lotka_volterra",
    "ma2",
    "sir",
    "slcp",
    "squared_distance",
    "supernovae",
    "two_moons",
]
