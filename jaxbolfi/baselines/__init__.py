"""Methods without a surrogate, for cheap simulators and for checking a result at a larger budget."""

from jaxbolfi.baselines.rejection import rejection_abc
from jaxbolfi.baselines.smc import smc_abc
from jaxbolfi.baselines.synthetic import synthetic_likelihood

__all__ = ["rejection_abc", "smc_abc", "synthetic_likelihood"]
