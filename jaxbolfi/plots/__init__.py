"""Plots. Each returns its matplotlib figure, and draws on `axes` if given. Matplotlib is imported on use."""

from jaxbolfi.plots.checks import calibration, predictive
from jaxbolfi.plots.draws import corner
from jaxbolfi.plots.fit import residuals, surrogate
from jaxbolfi.plots.history import convergence, runs

__all__ = ["calibration", "convergence", "corner", "predictive", "residuals", "runs", "surrogate"]
