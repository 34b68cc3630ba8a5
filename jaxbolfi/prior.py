"""A numpyro prior, and the map between named parameters and flat unit-free vectors."""

import math
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.distributions import Distribution, constraints

from jaxbolfi.arrays import MANY_ROWS, Floats, fetch, map_rows
from jaxbolfi.compiling import kernel
from jaxbolfi.coordinates import choose_coordinates

MAX_PARAMETERS = 30
_FEW, _DRAWS_FOR_COORDINATES = 1024, 4096

PriorSpec = Mapping[str, Distribution] | Callable[[], Any]


class Prior:
    """The user's prior. `theta` is a dict in the user's units; `x` has shape (..., dim) and is unit-free.

    Distributions in a dict are copied and evaluated in float64. A model function is the user's code, so it
    runs in the precision that was in force when the prior was made.
    """

    def __init__(self, spec: PriorSpec) -> None:
        self.spec = spec
        self.model = _as_model(spec)
        self.float64 = isinstance(spec, Mapping) or bool(jax.config.read("jax_enable_x64"))
        with jax.enable_x64(self.float64):
            self.shapes, self._simplexes = _inspect(self.model)
        self.names = tuple(self.shapes)
        self._free_shapes = {
            name: (*shape[:-1], shape[-1] - 1) if name in self._simplexes else shape
            for name, shape in self.shapes.items()
        }
        self.labels = element_labels(self._free_shapes)
        self.dim = len(self.labels)
        if not 1 <= self.dim <= MAX_PARAMETERS:
            raise ValueError(f"The prior has {self.dim} parameters; 1 to {MAX_PARAMETERS} are allowed.")
        self._draw_pool, self._draw_many = kernel(self._pool, effort=0), kernel(self._pool, effort=1)
        self._log_density = kernel(
            jax.vmap(lambda values: self._log_density_of(self._unflatten(values, jnp))), effort=0
        )
        pool = self._draw_values(np.random.default_rng(0), _DRAWS_FOR_COORDINATES)
        for label, column in zip(self.labels, pool.T, strict=True):
            if not np.isfinite(column).all() or np.ptp(np.quantile(column, [0.25, 0.75])) == 0:
                raise ValueError(f"The prior of {label!r} gives NaN, inf or one value only: check its arguments.")
        self.coordinates = choose_coordinates(pool)

    def sample(self, rng: np.random.Generator, count: int) -> Floats:
        """`count` independent draws of x."""
        return self.coordinates.forward(self._draw_values(rng, count))

    def sample_theta(self, rng: np.random.Generator, count: int) -> dict[str, Floats]:
        return self._unflatten(self._draw_values(rng, count), np)

    def log_prob(self, x: Floats) -> Floats:
        """The log density of x, shape (n, dim); -inf outside the support."""
        with jax.enable_x64(self.float64):
            density = map_rows(self._log_density, self.coordinates.inverse(x), cheap=True)
        return density + self.coordinates.log_jacobian(x)

    def to_theta(self, x: Floats) -> dict[str, Floats]:
        return self._unflatten(self.coordinates.inverse(x), np)

    def to_unit(self, theta: Mapping[str, Any], xp: ModuleType = np) -> Any:
        """x for `theta`, whose values share any leading axes. Pass `xp=jax.numpy` in traced code."""
        if missing := [name for name in self.names if name not in theta]:
            raise ValueError(f"No value is given for {missing}; the parameters are {list(self.names)}.")
        return self.coordinates.forward(self.flatten(theta, xp), xp)

    def flatten(self, theta: Mapping[str, Any], xp: ModuleType) -> Any:
        parts = []
        for name, shape in self.shapes.items():
            value = xp.asarray(theta[name], dtype=float)
            leading = value.shape[: value.ndim - len(shape)]
            if value.shape[len(leading) :] != shape:
                raise ValueError(f"{name!r} has shape {shape} in the prior, but {value.shape} was given.")
            free = value[..., :-1] if name in self._simplexes else value
            parts.append(free.reshape(*leading, math.prod(self._free_shapes[name])))
        leading = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
        return xp.concatenate([xp.broadcast_to(part, (*leading, part.shape[-1])) for part in parts], -1)

    def _unflatten(self, values: Any, xp: ModuleType) -> dict[str, Any]:
        theta, start = {}, 0
        for name, shape in self._free_shapes.items():
            value = values[..., start : start + math.prod(shape)].reshape((*values.shape[:-1], *shape))
            if name in self._simplexes:
                value = xp.concatenate([value, 1 - value.sum(-1, keepdims=True)], -1)
            theta[name] = value
            start += math.prod(shape)
        return theta

    def _draw_values(self, rng: np.random.Generator, count: int) -> Floats:
        draw, size = (self._draw_pool, _FEW) if count < MANY_ROWS // 2 else (self._draw_many, MANY_ROWS // 2)
        keys = rng.integers(2**32, size=(-(-count // size) or 1, size, 2), dtype=np.uint32)
        with jax.enable_x64(self.float64):
            return np.concatenate(fetch([draw(chunk) for chunk in keys]), dtype=float)[:count]

    def _pool(self, keys: jax.Array) -> jax.Array:
        def draw(key: jax.Array) -> jax.Array:
            sites = handlers.trace(handlers.seed(self.model, key)).get_trace()
            return self.flatten({name: sites[name]["value"] for name in self.names}, jnp)

        return jax.vmap(draw)(jax.random.wrap_key_data(keys, impl="threefry2x32"))

    def _log_density_of(self, theta: dict[str, jax.Array]) -> jax.Array:
        sites = handlers.trace(handlers.substitute(self.model, theta)).get_trace()
        total, inside = jnp.zeros(()), jnp.array(True)
        for name, value in theta.items():
            total += sites[name]["fn"].log_prob(value).sum()
            inside &= sites[name]["fn"].support(value).all()
        return jnp.where(inside & jnp.isfinite(total), total, -jnp.inf)


def element_labels(shapes: Mapping[str, tuple[int, ...]]) -> tuple[str, ...]:
    """One label for each element of each named array, such as `mu` or `beta[2]`."""
    return tuple(
        f"{name}[{','.join(map(str, index))}]" if shape else name
        for name, shape in shapes.items()
        for index in np.ndindex(shape)
    )


def _as_model(spec: PriorSpec) -> Callable[[], Any]:
    if isinstance(spec, Distribution) or not (isinstance(spec, Mapping) or callable(spec)):
        raise TypeError(
            "The prior must be a dict of numpyro distributions, such as {'mu': dist.Uniform(0, 1)}, "
            f"or a numpyro model function; got {type(spec).__name__}."
        )
    if not isinstance(spec, Mapping):
        return spec
    for name, law in spec.items():
        if not isinstance(name, str) or not isinstance(law, Distribution):
            raise TypeError(f"The prior of {name!r} must be a named numpyro distribution; got {law!r}.")
    # JAX caches a closed-over NumPy array with the precision of its first use, so the user's are never shared.
    laws = {name: jax.tree.map(_float64_copy, law) for name, law in spec.items()}

    def model() -> None:
        for name, law in laws.items():
            numpyro.sample(name, law)

    return model


def _float64_copy(leaf: Any) -> Any:
    return np.array(leaf, dtype=float) if isinstance(leaf, np.ndarray | jax.Array) and leaf.dtype != bool else leaf


def _inspect(model: Callable[[], Any]) -> tuple[dict[str, tuple[int, ...]], set[str]]:
    """The shape of each parameter, and the names of those on a simplex, found without running anything."""
    shapes, simplexes = {}, set()

    class Check(numpyro.primitives.Messenger):
        def process_message(self, site: dict[str, Any]) -> None:
            if site["type"] == "sample" and _checked_support(site) is constraints.simplex:
                simplexes.add(site["name"])

    def trace() -> None:
        sites = handlers.trace(handlers.seed(Check(model), 0)).get_trace()
        shapes.update({name: jnp.shape(site["value"]) for name, site in sites.items() if site["type"] == "sample"})

    jax.eval_shape(trace)
    if not shapes:
        raise ValueError("The prior is empty: it must name at least one parameter.")
    return shapes, simplexes


def _checked_support(site: dict[str, Any]) -> Any:
    name, law = site["name"], site["fn"]
    if site["is_observed"]:
        raise ValueError(
            f"The prior has a factor or an observed site, {name!r}. Draws from the prior would ignore it: "
            "state the constraint through the distributions, as in dist.Uniform(low, other_parameter)."
        )
    if law.support.is_discrete:
        raise ValueError(f"The prior of {name!r} is discrete; only continuous parameters are supported.")
    if isinstance(law, numpyro.distributions.ImproperUniform):
        raise ValueError(f"The prior of {name!r} is improper; it must be possible to draw from it.")
    support = law.support
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    ordered = isinstance(support, type(constraints.ordered_vector) | type(constraints.positive_ordered_vector))
    if isinstance(support, type(constraints.simplex)):
        return constraints.simplex
    if support.event_dim and not ordered:
        raise ValueError(f"The prior of {name!r} lies on {support}; give priors to its free elements instead.")
    return support
