"""Gaussian-process regression: kernels, marginal likelihoods, their optimisation, and a model of the noise."""
