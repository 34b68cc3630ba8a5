"""ELFI, set up as in its tutorials."""

import elfi
import numpy as np
from elfi.examples.ma2 import CustomPrior1, CustomPrior2

from benchmarks.peers import models


def _graph(name, model):
    """The Euclidean distance node and the parameters' names, in the order of our prior."""
    graph = elfi.new_model()
    if name == "ma2":
        theta1 = elfi.Prior(CustomPrior1, 2, model=graph, name="p1")
        priors = [elfi.Prior(CustomPrior2, theta1, 1, name="p0"), theta1]
    else:
        priors = [
            elfi.Prior("uniform", low, high - low, model=graph, name=f"p{i}")
            for i, (low, high) in enumerate(zip(model.low, model.high, strict=True))
        ]

    def simulator(*theta, batch_size, random_state):
        # A Generator draws normals about twice as fast as ELFI's RandomState.
        return model.simulate(np.random.default_rng(random_state.randint(2**31)), np.column_stack(theta))

    output = elfi.Simulator(simulator, *priors, observed=model.observed[None], name="output")
    return elfi.Distance("euclidean", output, name="distance"), [prior.name for prior in priors]


def _columns(sample, names):
    return np.column_stack([sample.samples[name] for name in names])


def bolfi(name, data, runs, draws=2000, observation=1):
    """Log distance, 20 initial points, batches of one, refits every 10, noise of 1/20 of each range."""
    model = models.load(name, data, observation)

    def call(seed):
        distance, names = _graph(name, model)
        bounds = dict(zip(names, zip(model.low, model.high, strict=True), strict=True))
        method = elfi.BOLFI(
            elfi.Operation(np.log, distance, name="log_distance"),
            batch_size=1,
            initial_evidence=20,
            update_interval=10,
            bounds=bounds,
            acq_noise_var={n: ((high - low) / 20) ** 2 for n, (low, high) in bounds.items()},
            seed=seed,
        )
        method.fit(n_evidence=runs, bar=False)
        return {"draws": _columns(method.sample(500 + draws // 4, warmup=500, n_chains=4), names)}

    return call


def rejection(name, data, runs, draws):
    model = models.load(name, data)

    def call(seed):
        distance, names = _graph(name, model)
        sample = elfi.Rejection(distance, batch_size=10_000, seed=seed).sample(draws, n_sim=runs, bar=False)
        return {"draws": _columns(sample, names)}

    return call


def smc(name, data, thresholds, draws):
    model = models.load(name, data)

    def call(seed):
        distance, names = _graph(name, model)
        sample = elfi.SMC(distance, batch_size=10_000, seed=seed).sample(draws, thresholds, bar=False)
        return {
            "draws": np.column_stack([_columns(sample, names), sample.weights]),
            "runs": int(sample.n_sim),
        }

    return call
