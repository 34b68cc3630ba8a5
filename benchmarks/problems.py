"""Each benchmark problem with its exact posterior.

case = load("two_moons", "../shared/data", observation=1)          # or discrepancy=examples.euclidean
ks(case.flatten(jb.infer(case.problem, budget=300, seed=0).samples), case.reference)
"""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks.harness import CACHE, DEFAULT_DATA
from benchmarks.peers import models

SBIBM = (
    "two_moons",
    "gaussian_linear",
    "gaussian_linear_uniform",
    "gaussian_mixture",
    "bernoulli_glm",
    "sir",
    "slcp",
    "lotka_volterra",
)
# In the order of each prior, which is the order of the columns of `Case.reference`.
PARAMETERS = {
    "gaussian_mean": ("mu",),
    "gaussian_mean_sd": ("mu", "sigma"),
    "ma2": ("theta2", "theta1"),
    "supernovae": ("omega_m", "w", "offset"),
    "influenza": ("beta", "gamma", "inverse_phi"),
    **dict.fromkeys(SBIBM, ("theta",)),
    "sir": ("beta", "gamma"),
    "lotka_volterra": ("alpha", "beta", "gamma", "delta"),
}


@dataclass(frozen=True)
class Case:
    """A problem and, worked out on first use, its answer. `inputs` are the arguments of the example."""

    name: str
    data: Path
    observation: int
    inputs: tuple
    discrepancy: object = None

    @cached_property
    def problem(self):
        from jaxbolfi import examples  # Scoring alone needs no JAX.

        return getattr(examples, self.name)(*self.inputs, discrepancy=self.discrepancy)

    @cached_property
    def reference(self):
        """Exact posterior draws, shape (draws, parameters)."""
        if self.name in SBIBM:
            return models.sbibm_table(self.data, self.name, self.observation, "reference")
        path = CACHE / f"reference-{self.name}.npy"
        if not path.exists():
            from benchmarks import references

            CACHE.mkdir(exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}.npy")
            np.save(partial, getattr(references, self.name)(np.random.default_rng(0), *self.inputs))
            partial.replace(path)
        return np.load(path)

    @property
    def log_evidence(self):
        """The exact log evidence, or None where there is no closed form."""
        from benchmarks import references

        return references.log_evidence(self.name, self.inputs[0])

    def flatten(self, samples):
        """`result.samples` as an array with the columns of `reference`."""
        return np.column_stack([np.reshape(samples[n], (len(samples[n]), -1)) for n in PARAMETERS[self.name]])


def _inputs(name, data, observation):
    if name == "supernovae":
        return models.jla(data)
    if name in ("gaussian_mean", "influenza"):
        from jaxbolfi.examples.classic import BOYS_IN_BED, OBSERVED_MEAN

        return (OBSERVED_MEAN if name == "gaussian_mean" else BOYS_IN_BED,)
    if name not in SBIBM:
        return (models.load(name, data).observed,)
    tables = ("design_matrix", "prior_precision") if name == "bernoulli_glm" else ()
    return (
        models.sbibm_table(data, name, observation, "observation"),
        *(np.loadtxt(data / "sbibm" / name / f"{table}.csv", delimiter=",") for table in tables),
    )


def load(name, data_dir=DEFAULT_DATA, observation=1, discrepancy=None):
    """The case `name`. Only the sbibm tasks have more than one `observation`."""
    if name not in PARAMETERS:
        raise ValueError(f"No problem is called {name!r}; choose from {', '.join(PARAMETERS)}.")
    if name not in SBIBM and observation != 1:
        raise ValueError(f"{name} has only one observation.")
    return Case(name, Path(data_dir), observation, _inputs(name, Path(data_dir), observation), discrepancy)
