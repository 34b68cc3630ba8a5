"""Draws by numpyro's NUTS (Hoffman & Gelman 2014)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.diagnostics import split_gelman_rubin
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import unconstrain_fn

from jaxbolfi.arrays import Floats
from jaxbolfi.prior import Prior

CHAINS = 8
_THINNING = 3


def nuts_draws(
    prior: Prior, log_likelihood: Callable[[jax.Array], jax.Array], starts: Floats, seed: int, count: int
) -> tuple[Floats, dict[str, float]]:
    """`count` unit-free draws and the chains' health. One chain begins at each of the `CHAINS` `starts`."""

    def model() -> None:
        with numpyro.handlers.trace() as sites:
            prior.model()
        x = prior.to_unit({name: sites[name]["value"] for name in prior.names}, jnp)
        numpyro.factor("surrogate likelihood", log_likelihood(x[None])[0])

    length = max(-(-count // CHAINS), 50) * _THINNING
    mcmc = MCMC(
        NUTS(model, dense_mass=True, target_accept_prob=0.9),
        num_warmup=300,
        num_samples=length,
        thinning=_THINNING,
        num_chains=CHAINS,
        chain_method="vectorized",
        progress_bar=False,
    )
    initial = jax.jit(jax.vmap(lambda theta: unconstrain_fn(prior.model, (), {}, theta)))(prior.to_theta(starts))
    mcmc.run(jax.random.key(seed), init_params=initial, extra_fields=("diverging",))
    chains = prior.to_unit(jax.device_get(mcmc.get_samples(group_by_chain=True)))
    x = chains.transpose(1, 0, 2).reshape(-1, prior.dim)[:count]
    return x, {
        "distinct": len(np.unique(x, axis=0)) / count,
        "r_hat": float(np.max(split_gelman_rubin(chains))),
        "divergences": float(np.sum(jax.device_get(mcmc.get_extra_fields()["diverging"]))),
    }
