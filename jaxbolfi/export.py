"""Results as ArviZ objects."""

from typing import Any

import numpy as np


def to_arviz(groups: dict[str, dict[str, np.ndarray]]) -> Any:
    """An `InferenceData` on ArviZ 0.23, a `DataTree` on 1.x.

    Arrays in sampled groups ("posterior", "sample_stats", ...) have shape (chains, draws, ...).
    """
    try:
        import arviz
    except ImportError as error:
        raise ImportError("to_arviz() needs ArviZ: pip install 'jaxbolfi[export]'") from error

    from_dict: Any = arviz.from_dict
    return from_dict(**groups) if arviz.__version__.startswith("0.") else from_dict(groups)
