"""Finished runs, as the inference sees them."""

from dataclasses import dataclass

import numpy as np

from jaxbolfi.arrays import Bools, Floats

OK = "ok"
FAILED = "failed"
"""The simulator raised, exited non-zero or gave NaN or inf: these parameters cannot have produced the data."""
MISSING = "missing"
"""A time-out or an out-of-memory kill: no evidence against the parameters."""


@dataclass(frozen=True)
class Simulations:
    """One row for each finished run, in the order of their ids."""

    parameters: dict[str, Floats]
    summaries: Floats
    """Flattened, shape (runs, summaries); NaN where the run gave nothing."""
    discrepancies: Floats | None
    status: np.ndarray
    """`OK`, `FAILED` or `MISSING`."""
    errors: tuple[str | None, ...]
    seconds: Floats
    ids: np.ndarray

    def __len__(self) -> int:
        return len(self.status)

    @property
    def failed(self) -> Bools:
        """True for every run without an output, whatever the cause."""
        return self.status != OK
