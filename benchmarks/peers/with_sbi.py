"""sbi's neural posterior estimation, set up as in its tutorial on multi-round inference."""

import numpy as np
import torch
from sbi.inference import NPE
from sbi.utils import BoxUniform, process_prior
from torch import distributions

from benchmarks.peers import models


def _tensor(values):
    return torch.as_tensor(np.asarray(values), dtype=torch.float32)


def _prior(name, model):
    if name == "gaussian_linear":
        return distributions.MultivariateNormal(torch.zeros(10), 0.1 * torch.eye(10))
    if name == "sir":
        marginals = distributions.LogNormal(_tensor([0.4, 0.125]).log(), _tensor([0.5, 0.2]))
        return distributions.Independent(marginals, 1)
    return BoxUniform(_tensor(model.low), _tensor(model.high))


def npe(name, data, runs, draws=2000, observation=1):
    """Default NPE in three equal rounds."""
    model = models.load(name, data, observation)

    def call(seed):
        torch.manual_seed(seed)
        rng = np.random.default_rng(seed)
        proposal = prior = process_prior(_prior(name, model))[0]
        inference = NPE(prior, show_progress_bars=False)
        for batch in np.array_split(range(runs), 3):
            theta = proposal.sample((len(batch),))
            outputs = _tensor(model.simulate(rng, theta.double().numpy()))
            estimator = inference.append_simulations(theta, outputs, proposal=proposal).train()
            proposal = inference.build_posterior(estimator).set_default_x(_tensor(model.observed))
        return {"draws": proposal.sample((draws,), show_progress_bars=False).numpy()}

    return call
