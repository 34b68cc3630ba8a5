"""How the package's own kernels are compiled."""

from collections.abc import Callable
from typing import Any

import jax


def kernel(function: Callable[..., Any], light: bool = False, **options: Any) -> Any:
    """`jax.jit` for a function that the host calls.

    A `light` one does so little work that optimising its machine code would take longer than running it.
    """
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0} if light else None, **options)
