"""The hot path holds no callbacks, and the host waits for it a bounded number of times a round."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest

import jaxbolfi as jb
from jaxbolfi.gp import regression


@pytest.mark.parametrize("discrepancy", [None, lambda simulated, observed: np.abs(simulated - observed).sum()])
def test_kernels_hold_no_callbacks_and_fetches_do_not_grow_with_the_runs(discrepancy, monkeypatch):
    simulator = jb.HostSimulator(lambda rng, theta: theta["a"] + 0.3 * rng.normal())
    problem = jb.Problem(prior={"a": dist.Uniform(-2, 4)}, simulator=simulator, observed=1.5, discrepancy=discrepancy)
    programs, fetches, device_get = {}, [], jax.device_get

    def watch(name, kernel):
        def call(*arguments):
            if name not in programs:
                programs[name] = str(kernel.trace(*arguments).jaxpr)
            return kernel(*arguments)

        monkeypatch.setattr(regression, name, call)

    for name in ("maximise_likelihood", "_moments", "_covariance"):
        watch(name, getattr(regression, name))
    monkeypatch.setattr(jax, "device_get", lambda tree: fetches.append(1) or device_get(tree))
    study, counts = jb.Study(problem, seed=0, budget=250), []
    while trials := study.ask():
        counts.append(len(fetches))
        for trial in trials:
            study.tell(trial.id, trial.theta["a"] + 0.3 * np.random.default_rng(trial.seed).normal())
    study.result(warn=False)

    assert len(programs) == 3 and not any("callback" in program for program in programs.values())
    assert 0 < np.diff(counts).min() <= np.diff(counts).max() <= 40
