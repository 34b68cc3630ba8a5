"""Bayesian inference for expensive simulators that have no likelihood."""

from jaxbolfi.mixture_fit.fit import fit_mixture
from jaxbolfi.mixture_fit.result import MixtureResult
from jaxbolfi.problem import Problem
from jaxbolfi.simulators.host import HostSimulator

__all__ = [
    "HostSimulator",
    "MixtureResult",
    "Problem",
    "fit_mixture",
]
