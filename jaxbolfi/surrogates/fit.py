"""What every fitted surrogate offers to the sampler, the diagnostics and the plots."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import jax
import numpy as np

from jaxbolfi.arrays import Bools, Floats


class Prediction(NamedTuple):
    """Each has shape (points, outputs), on the scale of `Fit.targets`."""

    mean: Floats
    model_sd: Floats
    """The uncertainty of the mean, which more runs would reduce."""
    noise_sd: Floats
    """The simulator's own scatter."""


class Fit(ABC):
    """A surrogate fitted to the successful runs. Points `x` are unit-free, shape (points, dim).

    Its outputs are the transformed discrepancy, or the transformed and decorrelated summaries.
    Call the methods inside `jaxbolfi.arrays.numerics()`.
    """

    x: Floats
    """The runs that it was fitted to: all successful ones, or those near the posterior."""
    used: Bools
    """Which of the successful runs these are."""
    targets: Floats
    """Their outputs, shape (runs, outputs)."""
    residuals: Floats
    """Their leave-one-out residuals over the predicted sd, shape (runs, outputs)."""
    observed: Floats
    """The outputs of the observation; for a discrepancy, the transformed threshold."""
    labels: tuple[str, ...]
    """A name for each output."""

    @abstractmethod
    def predict(self, x: Floats) -> Prediction: ...

    @abstractmethod
    def log_likelihood(self, x: Floats) -> Floats:
        """The surrogate's log likelihood, its own uncertainty integrated out."""

    @abstractmethod
    def traced_log_likelihood(self, x: jax.Array) -> jax.Array:
        """`log_likelihood` as a pure JAX function, for `jit`, `grad` and `vmap` in float64."""

    @abstractmethod
    def plausible_log_likelihoods(self, x: Floats, rng: np.random.Generator, count: int) -> Floats:
        """Log likelihoods under `count` draws of the whole GP function, shape (count, points); points <= 512."""
