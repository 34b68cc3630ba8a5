"""Tracing the user's JAX functions once, with errors that say what to write instead."""

import hashlib
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.extend import core

_ADVICE = (
    "Write it with jax.numpy and jax.random, or wrap ordinary Python as "
    "simulator=jaxbolfi.HostSimulator(fn), where fn(rng, theta) takes a numpy.random.Generator. "
    "The summary and the discrepancy may then use NumPy too."
)


@dataclass(frozen=True)
class Traced:
    """A function as JAX saw it. Equal traces compare equal, so they can share compiled code."""

    digest: str
    jaxpr: Any
    shapes: Any
    """The form of what it returns."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Traced) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __call__(self, *arguments: Any) -> Any:
        leaves = core.jaxpr_as_fun(self.jaxpr)(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(self.shapes), leaves)

    @property
    def largest_array(self) -> int:
        """The most elements in any array that it makes."""
        sizes = (getattr(v.aval, "shape", ()) for eqn in _equations(self.jaxpr.jaxpr) for v in eqn.outvars)
        return max(map(math.prod, sizes), default=1) or 1

    @cached_property
    def calls_back(self) -> bool:
        return _calls_back(self.jaxpr)


def trace(function: Callable[..., Any], role: str, *arguments: Any) -> Traced:
    """Trace `function` twice: noise that does not come from a key shows as a difference between the traces."""
    first, second = (_trace_once(function, role, arguments) for _ in range(2))
    if first != second:
        raise frozen_noise(role)
    # Python callbacks cannot be compared, so such a trace equals no other.
    return (
        Traced(f"{first.digest}{id(first.jaxpr)}", first.jaxpr, first.shapes) if first.calls_back else first
    )


def frozen_noise(role: str) -> ValueError:
    return ValueError(
        f"The {role} draws random numbers that do not come from its key (from np.random, random, scipy.stats "
        f"or a generator of its own). Compiling would freeze them: every run would get the same noise. {_ADVICE}"
    )


def _trace_once(function: Callable[..., Any], role: str, arguments: tuple[Any, ...]) -> Traced:
    try:
        # A new function each time, since JAX remembers the traces of one it has seen.
        jaxpr, shapes = jax.make_jaxpr(lambda *values: function(*values), return_shape=True)(*arguments)
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        raise TypeError(f"JAX cannot trace the {role} ({cause}). {_ADVICE}") from error
    digest = hashlib.sha256(re.sub(r"0x[0-9a-f]+", "", f"{jaxpr}{shapes}").encode())
    for constant in _constants(jaxpr):
        is_key = isinstance(constant, jax.Array) and jax.dtypes.issubdtype(
            constant.dtype, jax.dtypes.prng_key
        )
        digest.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
    return Traced(digest.hexdigest(), jaxpr, shapes)


def _inner(eqn: Any) -> list[Any]:
    values = jax.tree.leaves(list(eqn.params.values()))
    return [value for value in values if isinstance(value, core.Jaxpr | core.ClosedJaxpr)]


def _equations(jaxpr: Any) -> Iterator[Any]:
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in _inner(eqn):
            yield from _equations(inner)


def _constants(jaxpr: Any) -> Iterator[Any]:
    yield from getattr(jaxpr, "consts", ())
    atoms = [*getattr(jaxpr, "jaxpr", jaxpr).outvars, *(atom for eqn in jaxpr.eqns for atom in eqn.invars)]
    yield from (atom.val for atom in atoms if isinstance(atom, core.Literal))
    for eqn in jaxpr.eqns:
        for inner in _inner(eqn):
            yield from _constants(inner)


def _calls_back(jaxpr: Any) -> bool:
    return any(re.search("callback|debug_print", eqn.primitive.name) for eqn in _equations(jaxpr))
