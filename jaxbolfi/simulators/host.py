"""A simulator in ordinary Python."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np


class HostSimulator:
    """Wraps `fn(rng: numpy.random.Generator, theta: dict)`, which returns the output of one run."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn = fn

    def __call__(self, rng: np.random.Generator, theta: dict[str, Any]) -> Any:
        return self.fn(rng, theta)

    def attempt(self, seed: int, theta: dict[str, Any]) -> tuple[Any, str, str | None, float]:
        start = time.perf_counter()
        try:
            return self(np.random.default_rng(seed), theta), "ok", None, time.perf_counter() - start
        except Exception as error:
            return None, "failed", repr(error), time.perf_counter() - start
