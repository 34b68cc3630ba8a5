"""pyABC on MA(2), with its default sampler (every core), transition and median thresholds."""

import numpy as np
import pyabc

from benchmarks.peers import models


class Triangle(pyabc.DistributionBase):
    def rvs(self):
        theta2, theta1 = models.ma2_prior(np.random, 1)[0]
        return pyabc.Parameter(theta2=theta2, theta1=theta1)

    def pdf(self, x):
        return 0.25 * (abs(x["theta1"]) - 1 < x["theta2"] < 1)


def abc(data, threshold, draws, sequential):
    """SMC-ABC down to `threshold`, or rejection, which is one population at that threshold."""
    model = models.load("ma2", data)

    def simulator(theta):
        # pyABC seeds the global generator in each of its workers.
        return {"summaries": model.simulate(np.random, np.array([[theta["theta2"], theta["theta1"]]]))[0]}

    def call(seed):
        eps = pyabc.MedianEpsilon() if sequential else pyabc.ConstantEpsilon(threshold)
        method = pyabc.ABCSMC(simulator, Triangle(), pyabc.PNormDistance(p=2), draws, eps=eps)
        method.new("sqlite://", {"summaries": model.observed})
        history = method.run(minimum_epsilon=threshold)
        table, weights = history.get_distribution()
        sample = table[["theta2", "theta1"]].to_numpy()
        return {"draws": np.column_stack([sample, weights]), "runs": int(history.total_nr_simulations)}

    return call
