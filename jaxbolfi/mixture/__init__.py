"""Gaussian mixtures: the Gibbs kernel, its Metropolis moves and relabelling.

`jaxbolfi.fit_mixture` runs all of it. These names are for composing a sampler of your own.
"""

from jaxbolfi.mixture.kernel import Info, build_kernel, step
from jaxbolfi.mixture.model import Model, State, make_model
from jaxbolfi.mixture.points import Points, log_likelihood, make_points
from jaxbolfi.mixture.start import initial_state

__all__ = [
    "Info",
    "Model",
    "Points",
    "State",
    "build_kernel",
    "initial_state",
    "log_likelihood",
    "make_model",
    "make_points",
    "step",
]
