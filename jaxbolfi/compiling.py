"""How the package's own kernels are compiled."""

from collections.abc import Callable
from typing import Any

import jax


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` for a function that the host calls."""
    return jax.jit(function, **options)
