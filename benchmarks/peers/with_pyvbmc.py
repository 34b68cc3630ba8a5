"""PyVBMC on the Gaussian mean and sd, in the noisy mode that its tutorial uses for simulator models.

It needs a log likelihood, so each evaluation is a synthetic likelihood from 50 runs, with a bootstrap error.
The time spent in those evaluations is left out of its cost.
"""

import time

import numpy as np
from pyvbmc import VBMC

from benchmarks.peers import models


def _log_normal(observed, summaries):
    mean, variance = summaries.mean(axis=-2), summaries.var(axis=-2, ddof=1)
    return -0.5 * np.sum((observed - mean) ** 2 / variance + np.log(2 * np.pi * variance), axis=-1)


def vbmc(name, data):
    model = models.load(name, data)
    low, high = np.array([model.low], float), np.array([model.high], float)

    def call(seed):
        np.random.seed(seed)  # noqa: NPY002 (PyVBMC draws from the global generator)
        rng, seconds = np.random.default_rng(seed), []

        def log_joint(theta):
            start = time.perf_counter()
            summaries = model.simulate(rng, np.tile(theta, (50, 1)))
            error = _log_normal(model.observed, summaries[rng.integers(50, size=(100, 50))]).std()
            value = _log_normal(model.observed, summaries) - np.log(high - low).sum()
            seconds.append(time.perf_counter() - start)
            return value, error

        margin = 0.16 * (high - low)  # The plausible box holds the central 68% of each prior.
        options = {"specify_target_noise": True, "display": "off"}
        method = VBMC(log_joint, (low + high) / 2, low, high, low + margin, high - margin, options)
        draws = method.optimize()[0].sample(2000)[0]
        return {"draws": draws, "evaluations": len(seconds), "evaluating": sum(seconds)}

    return call
