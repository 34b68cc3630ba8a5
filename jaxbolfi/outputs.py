"""Data as people hold it, brought to one form: an array, or dicts and tuples of arrays."""

import math
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import jax
import numpy as np

from jaxbolfi.prior import element_labels


class ShapeError(ValueError):
    """Simulated and observed data do not have the same form."""


def as_arrays(value: Any, xp: ModuleType = np) -> Any:
    """Lists and pandas objects become arrays; a sequence whose items differ in shape becomes a tuple."""
    if isinstance(value, Mapping):
        names = [name.item() if isinstance(name, np.generic) else name for name in value]
        if not all(isinstance(name, str | int | float) for name in names):
            raise TypeError(f"The keys of a dict of data must be strings or numbers; got {names!r:.80}.")
        return {name: as_arrays(value[name], xp) for name in names}
    if isinstance(value, list | tuple) and not all(isinstance(item, int | float) for item in value):
        items = [as_arrays(item, xp) for item in value]
        if hasattr(value, "_fields"):
            return type(value)(*items)
        alike = len({getattr(item, "shape", index) for index, item in enumerate(items)}) == 1
        return xp.stack(items) if alike and hasattr(items[0], "shape") else tuple(items)
    if isinstance(value, jax.core.Tracer):
        return value
    if value is None:
        raise TypeError("Expected numbers, but got None.")
    array = np.ma.filled(value.astype(float), np.nan) if np.ma.isMaskedArray(value) else np.array(value)
    if array.dtype.kind == "c":
        raise TypeError("Complex numbers are not supported: give the real and imaginary parts.")
    try:
        return array if array.dtype.kind in "biuf" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"Expected numbers, but got {value!r:.80}.") from error


def conform(value: Any, template: Any, ragged: bool = False) -> Any:
    """`value` as arrays in the form of `template`. Axes of length one, and if `ragged` any shapes, may differ."""
    if isinstance(template, dict):
        if hasattr(value, "keys") and set(value.keys()) == set(template):
            return {name: conform(value[name], part, ragged) for name, part in template.items()}
    elif isinstance(template, tuple):
        if isinstance(value, list | tuple | np.ndarray) and len(value) == len(template):
            items = [conform(item, part, ragged) for item, part in zip(value, template, strict=True)]
            return jax.tree.unflatten(jax.tree.structure(template), jax.tree.leaves(items))
    elif isinstance(array := as_arrays(list(value) if isinstance(value, tuple) else value), np.ndarray):
        if ragged:
            return np.atleast_1d(array) if template.shape else array
        if array.squeeze().shape == tuple(length for length in template.shape if length != 1):
            return array.reshape(template.shape)
    raise ShapeError


def shape_error(simulated: Any, observed: Any, what: str = "data") -> ShapeError:
    first, second = (jax.tree.map(lambda leaf: leaf.shape, tree) for tree in (simulated, observed))
    return ShapeError(
        f"The simulated {what} has shape {first}, but the observed {what} has shape {second}. "
        "Give `observed` in the form that the simulator returns."
    )


def flatten(tree: Any, xp: ModuleType = np) -> Any:
    """All the numbers of `tree` in one float vector; dicts go in the order of their sorted keys."""
    return xp.concatenate([xp.ravel(leaf).astype(float) for leaf in jax.tree.leaves(tree)])


def unflatten(vector: Any, template: Any) -> Any:
    leaves, structure = jax.tree.flatten(template)
    parts, start = [], 0
    for leaf in leaves:
        parts.append(vector[start : start + math.prod(leaf.shape)].reshape(leaf.shape))
        start += parts[-1].size
    return jax.tree.unflatten(structure, parts)


def is_finite(tree: Any) -> bool:
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


def labels_of(tree: Any, root: str) -> tuple[str, ...]:
    """A name for each number in `flatten(tree)`."""
    shapes = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        shapes[name if name and not name.isdigit() else root + name] = leaf.shape
    return element_labels(shapes)
