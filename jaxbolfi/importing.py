"""A quicker import. This module must itself import nothing heavy."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Importing JAX makes many objects that never die. Searching them for garbage takes a fifth of the time."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        # Together these move everything to the oldest generation without a search.
        gc.freeze()
        gc.unfreeze()
        gc.enable()
