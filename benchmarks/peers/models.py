"""The benchmark problems in NumPy, for the peers and for reference posteriors.

They share no code with `jaxbolfi.examples`, so each checks the other. A simulator takes a generator and a
(runs, parameters) array, in the order of the example's prior, and returns (runs, summaries).
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Model(NamedTuple):
    """`low` and `high` bound the prior; they are None where it is unbounded."""

    simulate: Callable
    observed: np.ndarray
    low: list | None = None
    high: list | None = None


def sbibm_table(data, task, observation, table):
    return np.loadtxt(Path(data, "sbibm", task, str(observation), f"{table}.csv"), delimiter=",", skiprows=1)


def jla(data):
    """Redshifts, distance moduli and their covariance."""
    redshifts, moduli = np.loadtxt(Path(data, "jla", "binned_moduli.txt")).T
    return redshifts, moduli, np.loadtxt(Path(data, "jla", "binned_covariance.txt")).reshape(len(moduli), -1)


def gaussian_mean_sd(rng, theta):
    draws = theta[:, :1] + theta[:, 1:] * rng.standard_normal((len(theta), 50))
    return np.column_stack([draws.mean(axis=1), draws.std(axis=1, ddof=1)])


def ma2_prior(rng, count):
    theta2 = 2 * np.sqrt(rng.uniform(size=count)) - 1
    return np.column_stack([theta2, (1 + theta2) * rng.uniform(-1, 1, count)])


def ma2(rng, theta):
    w = rng.standard_normal((len(theta), 102))
    x = w[:, 2:] + theta[:, 1:] * w[:, 1:-1] + theta[:, :1] * w[:, :-2]
    return np.column_stack([np.einsum("ij,ij->i", x[:, lag:], x[:, :-lag]) / (100 - lag) for lag in (1, 2)])


def wcdm_moduli(redshifts, omega_m, w):
    """Distance moduli by Simpson's rule, with one row for each pair (Ωm, w)."""
    weights = np.array([1, *[4, 2] * 7, 4, 1]) / 48
    expansion = 1 + np.outer(redshifts, np.linspace(0, 1, len(weights)))
    omega_m, w = omega_m[:, None, None], w[:, None, None]
    integral = (omega_m * expansion**3 + (1 - omega_m) * expansion ** (3 + 3 * w)) ** -0.5 @ weights * redshifts
    return 25 + 5 * np.log10(299792.458 / 70 * (1 + redshifts) * integral)


def supernovae(redshifts, covariance, rng, theta):
    noise = rng.standard_normal((len(theta), len(redshifts))) @ np.linalg.cholesky(covariance).T
    return wcdm_moduli(redshifts, theta[:, 0], theta[:, 1]) + theta[:, 2:] + noise


def infected(beta, gamma, population, days):
    """I(t) of SIR epidemics from one infected person, one row for each pair (β, γ), by an adaptive solver."""
    from scipy.integrate import solve_ivp

    def rate(_, state):
        susceptible, ill = state.reshape(2, -1)
        infections = beta * susceptible * ill / population
        return np.concatenate([-infections, infections - gamma * ill])

    start = np.repeat([population - 1.0, 1.0], len(beta))
    return solve_ivp(rate, (0, days[-1]), start, t_eval=days, rtol=1e-7, atol=1e-9).y[len(beta) :]


def sir(rng, theta):
    share = infected(theta[:, 0], theta[:, 1], 10**6, np.arange(0, 160, 17)) / 10**6
    return rng.binomial(1000, share.clip(0, 1)).astype(float)


def two_moons(rng, theta):
    angle = rng.uniform(-np.pi / 2, np.pi / 2, len(theta))
    radius = rng.normal(0.1, 0.01, len(theta))
    shift = np.column_stack([-np.abs(theta.sum(axis=1)), theta[:, 1] - theta[:, 0]]) / np.sqrt(2)
    return np.column_stack([radius * np.cos(angle) + 0.25, radius * np.sin(angle)]) + shift


def gaussian_linear(rng, theta):
    return rng.normal(theta, np.sqrt(0.1))


def slcp(rng, theta):
    sds = theta[:, 2:4] ** 2
    correlation = np.where(np.eye(2, dtype=bool), 1, np.tanh(theta[:, 4, None, None]))
    factor = np.linalg.cholesky(correlation * sds[:, :, None] * sds[:, None, :] + 1e-6 * np.eye(2))
    noise = np.einsum("nij,nkj->nki", factor, rng.standard_normal((len(theta), 4, 2)))
    return (theta[:, None, :2] + noise).reshape(-1, 8)


def load(name, data, observation=1):
    if name == "gaussian_mean_sd":
        return Model(gaussian_mean_sd, np.array([0.99, 1.69]), [-5, 0.1], [5, 5])
    if name == "ma2":
        return Model(ma2, np.array([0.869, 0.308]), [-1, -2], [1, 2])
    if name == "supernovae":
        redshifts, moduli, covariance = jla(data)
        return Model(partial(supernovae, redshifts, covariance), moduli, [0, -2, -0.2], [0.6, 0, 0.2])
    simulate, *bounds = {
        "two_moons": (two_moons, [-1] * 2, [1] * 2),
        "slcp": (slcp, [-3] * 5, [3] * 5),
        "gaussian_linear": (gaussian_linear,),
        "sir": (sir,),
    }[name]
    return Model(simulate, sbibm_table(data, name, observation, "observation"), *bounds)
