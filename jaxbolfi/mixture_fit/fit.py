"""The entry point: start the chains, run them in compiled stretches, relabel and check."""

from typing import Any

import jax
import numpy as np

from jaxbolfi.arguments import whole_number
from jaxbolfi.arrays import Floats, fetch, numerics, pad
from jaxbolfi.compiling import kernel
from jaxbolfi.mixture.kernel import Info, advance
from jaxbolfi.mixture.model import Model, State, extent
from jaxbolfi.mixture.points import make_points
from jaxbolfi.mixture.start import initial_state, spread_out_means
from jaxbolfi.mixture_fit.inputs import as_data, as_model, as_starts
from jaxbolfi.mixture_fit.result import MixtureResult
from jaxbolfi.progress import progress_bar

MOST_COMPONENTS = 100
MOST_STORED = 2**28  # numbers in the trace: 2 GB of float64

_SEARCH_SWEEPS = 40  # these try many moves each, to find the main mode
_MOVE_PERIOD = 20  # later, only one sweep in so many tries any
_SUBSAMPLE = 2048
_LARGE = 2**14  # with more points, the search runs beforehand on a subsample

_advance = kernel(advance, static_argnames="keep_labels")


def fit_mixture(
    data: Any,
    *,
    components: int,
    seed: int,
    scales: Any = None,
    weights: Any = None,
    mean_prior: Any = None,
    chains: int = 4,
    warmup: int = 500,
    draws: int = 5000,
    init: Any = None,
    covariances: Any = None,
    shared_scale: bool = False,
    concentration: Any = None,
    variance_prior: Any = None,
    keep_labels: bool = False,
    progress: bool | None = None,
) -> MixtureResult:
    """The posterior of a Gaussian mixture, by Gibbs sampling. What is given is known; what is None is inferred.

    Args:
        data: shape (points,) or (points, columns).
        components: their number, K; an upper bound when `concentration` is small.
        scales: standard deviations: one for all, one for each component, or shape (K, columns).
        weights: shape (K,), summing to one.
        mean_prior: a `dist.Normal`. By default all the data lie within one of its standard deviations.
        warmup, draws: sweeps dropped and kept, in each chain.
        init: starting means, one row a chain. By default, points spread over the data.
        covariances: in place of `scales`, shape (K, columns, columns) or one matrix for all.
        shared_scale: infer one scale or covariance for all components.
        concentration: of the Dirichlet prior on the weights, by default 1. About 0.01 empties spare components.
        variance_prior: a `dist.InverseGamma` for each variance, in place of the hierarchical default.
        keep_labels: store every point's component in every draw.
        progress: show a bar; by default only in a terminal or a notebook.
    """
    points = as_data("data", data)
    components = whole_number("components", components, 1, MOST_COMPONENTS)
    chains, draws = whole_number("chains", chains, 1), whole_number("draws", draws, 1)
    warmup = whole_number("warmup", warmup, 0)
    rng = np.random.default_rng(whole_number("seed", seed, 0))
    size, dimension = points.shape
    starts = None if init is None else as_starts(init, chains, components, dimension)
    stored = chains * draws * (components * (dimension**2 + dimension + 2) + keep_labels * size // 4)
    if stored > MOST_STORED:
        raise ValueError(
            f"The draws would take {stored * 8e-9:.1f} GB, and the limit is {MOST_STORED * 8e-9:.1f} GB. "
            f"Ask for fewer chains or draws{', or drop keep_labels' if keep_labels else ''}."
        )
    model = as_model(
        points,
        components,
        scales=scales,
        covariances=covariances,
        weights=weights,
        shared_scale=shared_scale,
        concentration=concentration,
        mean_prior=mean_prior,
        variance_prior=variance_prior,
    )

    sample = _subsample(rng, points)
    if starts is None:
        starts = spread_out_means(rng, sample, components, chains)
    states = initial_state(model, starts, extent(sample) / (4 * components))
    searching = np.full(_SEARCH_SWEEPS, 2 * components, np.int32)
    proposals = np.zeros(warmup + draws, np.int32)
    proposals[_MOVE_PERIOD - 1 :: _MOVE_PERIOD] = max(2, components - 1)
    with numerics():
        if size > _LARGE:
            trace, _ = _run(model, sample, rng, states, searching, _SEARCH_SWEEPS - 1, False, False)
            states = State(*(leaf[:, 0] for leaf in trace))
        else:
            proposals[:_SEARCH_SWEEPS] = searching[: len(proposals)]
        trace, info = _run(model, points, rng, states, proposals, warmup, bool(keep_labels), progress)
        result = MixtureResult.from_trace(points, _column_names(data, dimension), model, trace, info)
    result.diagnostics.warn_if_unreliable()
    return result


def _column_names(data: Any, dimension: int) -> tuple[str, ...]:
    if hasattr(data, "columns"):
        return tuple(map(str, data.columns))
    if dimension == 1:
        return ("x" if getattr(data, "name", None) is None else str(data.name),)
    return tuple(f"x[{j}]" for j in range(dimension))


def _subsample(rng: np.random.Generator, data: Floats) -> Floats:
    """Random rows, and the extreme ones: an outlier may need a component to itself."""
    if len(data) <= _SUBSAMPLE:
        return data
    extremes = [pick(column) for column in data.T for pick in (np.argmin, np.argmax)]
    return data[np.r_[extremes, rng.choice(len(data), _SUBSAMPLE - len(extremes), replace=False)]]


def _run(
    model: Model,
    data: Floats,
    rng: np.random.Generator,
    states: State,
    proposals: np.ndarray,
    warmup: int,
    keep_labels: bool,
    progress: bool | None,
) -> tuple[State, Info]:
    """The trace of a sweep for each entry of `proposals`, without the first `warmup`.

    A stretch takes some milliseconds and its length depends on shapes alone, so one program serves any
    number of sweeps, and the bar and Ctrl-C stay responsive.
    """
    chains, components, dimension = states.means.shape
    if jax.default_backend() == "cpu":  # blocks that stay in cache
        widest, work = max(64, min(2048, 2**19 // (chains * components * dimension))), 2**20
    else:  # blocks that fill the device
        widest, work = max(64, 2**27 // (chains * components * dimension**2)), 2**26
    points = make_points(data, widest)
    stretch = int(np.clip(work // (chains * points.blocks.size), 1, 250))
    model, points, states = jax.device_put((model, points, states))

    kept = []
    with progress_bar(len(proposals), "sweep", progress) as bar:
        for first in range(0, len(proposals), stretch):
            moves = proposals[first : first + stretch]
            keys = rng.integers(2**32, size=(stretch, chains, 2), dtype=np.uint32)
            states, trace = _advance(
                model, points, keys, states, pad(moves, stretch), keep_labels=keep_labels
            )
            wanted = np.s_[:, max(warmup - first, 0) : len(moves)]
            kept.append(jax.tree.map(lambda leaf, rows=wanted: leaf[rows].copy(), fetch(trace)))
            bar.update(len(moves))
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *kept)
