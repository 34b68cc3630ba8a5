"""How the package's own kernels are compiled. A user's simulator gets JAX's defaults."""

from collections.abc import Callable
from typing import Any

import jax

# In JAX 0.10 the older emitters compile a third faster, and their code is as quick. Later releases lack them.
_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}


def kernel(function: Callable[..., Any], effort: int | None = None) -> Any:
    """`jax.jit` for a function that the host calls.

    A low `effort`, 0 or 1, suits one that does so little that optimising its machine code outlasts running it.
    """
    level = {} if effort is None else {"xla_backend_optimization_level": effort}
    return jax.jit(function, compiler_options=_OPTIONS | level or None)
