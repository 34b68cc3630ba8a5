"""Gaussian mixtures: the Gibbs kernel, its Metropolis moves and relabelling."""
