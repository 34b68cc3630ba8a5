"""A seed for each run."""

import numpy as np

_MASK = np.uint32(2**31 - 1)


def run_seeds(seed: int, ids: np.ndarray) -> np.ndarray:
    """Seeds below 2³¹, which fit a C `int` and R's `set.seed`.

    Each step is a bijection of 31-bit numbers, so two runs of a study never share a seed.
    """
    seeds = ids.astype(np.uint32)
    for salt in np.random.SeedSequence([seed, 0x5EED]).generate_state(2):
        seeds += salt
        seeds *= np.uint32(0x2C1B3C6D)
        seeds &= _MASK
        seeds ^= seeds >> 15
    return seeds


def repeat_seeds(seed: int, averaged: int) -> list[int]:
    """The seeds of the runs that are averaged at one point."""
    return [seed] if averaged == 1 else run_seeds(seed, np.arange(averaged)).tolist()
