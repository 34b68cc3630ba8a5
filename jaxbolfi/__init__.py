"""Bayesian inference for expensive simulators that have no likelihood."""

from jaxbolfi.problem import Problem
from jaxbolfi.simulators.host import HostSimulator

__all__ = [
    "HostSimulator",
    "Problem",
]
