"""Bayesian inference for expensive simulators that have no likelihood."""
