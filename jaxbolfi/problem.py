"""What the user states: a prior, a simulator, the observation, and how to compare data."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbolfi.arguments import whole_number
from jaxbolfi.arrays import Floats, map_rows
from jaxbolfi.outputs import (
    ShapeError,
    as_arrays,
    conform,
    flatten,
    is_finite,
    labels_of,
    shape_error,
    unflatten,
)
from jaxbolfi.prior import Prior, PriorSpec
from jaxbolfi.runs import FAILED, OK
from jaxbolfi.simulators.causes import cause_of_error
from jaxbolfi.simulators.compiled import CompiledSimulator, on_host
from jaxbolfi.simulators.fingerprint import fingerprint
from jaxbolfi.simulators.host import HostSimulator
from jaxbolfi.simulators.seeds import run_seeds
from jaxbolfi.simulators.tracing import trace
from jaxbolfi.simulators.worker import Runner
from jaxbolfi.store import Outcome

_NOT_FINITE = "The output holds NaN or inf"


class Problem:
    """An inference problem.

    Args:
        prior: A dict of numpyro distributions, or a numpyro model function for dependent priors.
        simulator: `simulator(key, theta)` for one run in JAX, a `HostSimulator`, a `CommandSimulator`, or
            None when the runs are told to a `Study`.
        observed: The data, in the form that the simulator returns.
        summary: Reduces one data set to its summaries. By default they are the data themselves.
        discrepancy: `discrepancy(simulated, observed)` of two summaries, a scalar. It selects classic BOLFI.
        averaged: The number of runs whose summaries are averaged at each point. Above 1 this changes the
            posterior: it is then the one for an observation that is such an average.
        ragged: Whether the shape of a host simulator's output may vary, as for a list of events.
        version: Names the model in a store. By default a store recognises the simulator by its code.
    """

    def __init__(
        self,
        prior: PriorSpec | Prior,
        simulator: Callable[..., Any] | HostSimulator | None = None,
        observed: Any = None,
        summary: Callable[[Any], Any] | None = None,
        discrepancy: Callable[[Any, Any], Any] | None = None,
        *,
        averaged: int = 1,
        ragged: bool = False,
        version: str | None = None,
    ) -> None:
        for name, function in ("simulator", simulator), ("summary", summary), ("discrepancy", discrepancy):
            if not (function is None or callable(function)):
                raise TypeError(f"{name} must be a function or None; got {function!r:.80}.")
        self.prior = prior if isinstance(prior, Prior) else Prior(prior)
        self.simulator, self.summary, self.discrepancy = simulator, summary, discrepancy
        self.averaged = whole_number("averaged", averaged, 1)
        self.ragged, self.version = ragged, None if version is None else str(version)
        self.compiled: CompiledSimulator | None = None
        self._summarise: Callable[[Any], Any] = summary or (lambda output: output)
        self._compare: Any = discrepancy
        self.observed = _checked_observation(observed)
        self.columns = _column_names(observed)
        if isinstance(simulator, HostSimulator):
            simulator.check(self.prior.shapes)
        if simulator is None or isinstance(simulator, HostSimulator):
            self._read_observation(observed)
        else:
            self._trace(CompiledSimulator(simulator, self.prior.shapes), observed)
        self.observed_summary: Floats = flatten(self._observed_tree)
        self.summary_labels = labels_of(self._observed_tree, "output" if summary is None else "summary")
        if bad := [self.summary_labels[i] for i in np.flatnonzero(~np.isfinite(self.observed_summary))]:
            raise ValueError(f"The summary of the observed data is NaN or inf at {bad[:5]}.")
        if not self.summary_labels:
            raise ValueError("The summary of the observed data is empty.")
        if discrepancy is not None:
            self._check_discrepancy(discrepancy)

    def with_observed(self, observed: Any) -> "Problem":
        """The same model with other data."""
        options: dict[str, Any] = {"averaged": self.averaged, "ragged": self.ragged, "version": self.version}
        return Problem(self.prior, self.simulator, observed, self.summary, self.discrepancy, **options)

    def simulate(self, theta: Mapping[str, Any], seed: int) -> Floats:
        """The flat summaries, shape (points, summaries), at each row of `theta`; NaN where a run failed."""
        seed = whole_number("seed", seed, 0)
        theta = self.rows(theta)
        count = len(theta[self.prior.names[0]])
        summaries = np.empty((count, len(self.observed_summary)))
        if self.compiled is not None:
            self.compiled.summaries(theta, seed, self._traced_summary, self.averaged, summaries)
            return summaries
        seeds = run_seeds(seed, np.arange(count * self.averaged)).reshape(count, self.averaged).tolist()
        with closing(self.runner()) as runner:
            for row in range(count):
                outputs, status, _, _ = runner(seeds[row], point_of(theta, row))
                found = self.assess(outputs).summaries if status == OK else None
                summaries[row] = np.nan if found is None else found
        return summaries

    def assess(self, outputs: Sequence[Any]) -> Outcome:
        """The outcome of a point whose runs gave `outputs`. Raises if their form is not the observation's."""
        try:
            outputs = [self._conform(output) for output in outputs]
        except (ShapeError, TypeError):
            # None or a lone NaN is how many simulators say that they failed.
            if any(output is None for output in outputs):
                return Outcome(FAILED, "The output is None")
            if is_finite(as_arrays(list(outputs))):
                raise
            return Outcome(FAILED, _NOT_FINITE)
        if not is_finite(outputs):
            return Outcome(FAILED, _NOT_FINITE, outputs=outputs)
        try:
            each = [self._flat_summary(output) for output in outputs]
        except ShapeError:
            raise
        except Exception as error:
            status, cause = cause_of_error(error)
            return Outcome(status, f"The summary raised {cause}", outputs=outputs)
        summaries = each[0] if len(each) == 1 else np.mean(each, axis=0)
        if not np.isfinite(summaries).all():
            return Outcome(FAILED, "The summary holds NaN or inf", outputs=outputs)
        return Outcome(OK, summaries=summaries, outputs=outputs)

    def discrepancies(self, summaries: Floats) -> Floats:
        """The discrepancy of each row of flat `summaries` from the observed ones; NaN for a failed run."""
        if self.discrepancy is None:
            raise ValueError("This problem has no discrepancy.")
        values, finite = np.full(len(summaries), np.nan), np.isfinite(summaries).all(1)
        if self.compiled is not None:
            observed = self.observed_summary.copy()
            values[finite] = map_rows(lambda rows: self._compare(rows, observed), summaries[finite], cheap=True)
        else:
            values[finite] = [np.asarray(self._host_discrepancy(row)).item() for row in summaries[finite]]
        return values

    def runner(self) -> Runner:
        if isinstance(self.simulator, HostSimulator):
            return self.simulator.runner()
        if self.compiled is None:
            raise ValueError("This problem has no simulator. Give it one, or use Study.ask and Study.tell.")
        return Runner(self.compiled)

    def fingerprint(self) -> dict[str, str] | None:
        """What a store knows the simulator by, unless a version is declared."""
        if self.simulator is None or self.version is not None:
            return None
        if isinstance(self.simulator, HostSimulator):
            return self.simulator.fingerprint()
        return fingerprint(self.simulator)

    def rows(self, theta: Mapping[str, Any]) -> dict[str, Floats]:
        """`theta` (a dict or a data frame) as float arrays with one row for each point."""
        if missing := [name for name in self.prior.names if name not in theta]:
            raise ValueError(f"No value is given for {missing}; the parameters are {list(self.prior.names)}.")
        rows = {name: np.asarray(theta[name], float) for name in self.prior.names}
        count = next(iter(rows.values())).shape[:1]
        for name, shape in self.prior.shapes.items():
            if not count or rows[name].shape != (*count, *shape):
                raise ValueError(
                    f"{name!r} needs one row of shape {shape} for each point, and all parameters the same "
                    f"number of rows; got shape {rows[name].shape}."
                )
        return rows

    def _conform(self, output: Any) -> Any:
        """One run's `output` as arrays in the form of the observation."""
        if self.columns and isinstance(self.observed, np.ndarray) and {*_column_names(output)} == {*self.columns}:
            output = np.stack([as_arrays(output[name]) for name in self.columns], axis=-1)
        try:
            return conform(output, self.observed, self.ragged)
        except ShapeError:
            raise shape_error(as_arrays(output), self.observed) from None

    def _flat_summary(self, output: Any) -> Floats:
        """The flat summaries of one conformed output."""
        if self.summary is None and not self.ragged:
            return flatten(output)
        summaries = self._summarise(jax.tree.map(np.array, output))  # A copy: the summary may sort in place.
        try:
            return flatten(conform(summaries, self._observed_tree))
        except ShapeError:
            raise shape_error(as_arrays(summaries), self._observed_tree, "summary") from None

    def _trace(self, compiled: CompiledSimulator, observed: Any) -> None:
        self.compiled, self._traced_summary = compiled, None
        if not compiled.float64:
            _check_float32_suffices(self.prior)
        shapes, summary = compiled.traced.shapes, self.summary
        try:
            self.observed = self._observed_tree = _as_floats(conform(observed, shapes))
        except ShapeError:
            raise shape_error(shapes, self.observed) from None
        if summary is None:
            return

        def summarise(output: Any) -> Any:
            return as_arrays(summary(output), jnp)

        def traced_for(output: Any) -> Callable[[Any], Any]:
            return on_host(trace(summarise, "summary", output), compiled.float64)

        self._traced_summary = trace(summarise, "summary", shapes)
        exact = on_host(self._traced_summary, compiled.float64)

        def any_dtype(output: Any) -> Any:
            """Whole numbers take the simulator's dtype; fractions are never rounded to fit it."""
            cast = jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), output, shapes)
            fits = jax.tree.map(lambda a, b: a.dtype.kind == "f" or np.array_equal(a, b), cast, output)
            return exact(cast) if jax.tree.all(fits) else traced_for(output)(output)

        self._summarise = any_dtype
        self._observed_tree = any_dtype(self.observed)

    def _read_observation(self, observed: Any) -> None:
        """Floats, unless the summary needs whole numbers (to count or index) or a table's named columns."""
        forms = [self.observed]
        if hasattr(observed, "keys") and not isinstance(observed, Mapping):
            forms.append(_as_floats(as_arrays(dict(observed.items()))))
        forms += [
            jax.tree.map(lambda a: a if (a % 1).any() or (abs(a) > 2**53).any() else a.astype(int), form)
            for form in forms
        ]
        errors = []
        for form in forms:
            try:
                summaries = self._summarise(jax.tree.map(np.array, form))
            except (TypeError, IndexError, KeyError) as error:
                errors.append(error)
            else:
                self.observed, self._observed_tree = form, as_arrays(summaries)
                return
        raise ValueError(f"The summary fails on the observed data: {errors[0]!r}") from errors[0]

    def _host_discrepancy(self, summaries: Floats) -> Any:
        pair = (unflatten(vector.copy(), self._observed_tree) for vector in (summaries, self.observed_summary))
        return self._compare(*pair)

    def _check_discrepancy(self, discrepancy: Callable[[Any, Any], Any]) -> None:
        def of_vectors(*vectors: jax.Array) -> jax.Array:
            value = jnp.asarray(discrepancy(*(unflatten(vector, self._observed_tree) for vector in vectors)))
            return value.reshape(()) if value.size == 1 else value

        if self.compiled is None:
            shape = np.squeeze(self._host_discrepancy(1.001 * self.observed_summary + 0.001)).shape
        else:
            traced = trace(of_vectors, "discrepancy", self.observed_summary, self.observed_summary)
            self._compare, shape = on_host(traced, self.compiled.float64, True), traced.shapes.shape
        if shape:
            raise ValueError(
                f"The discrepancy must return a scalar, shape (), but returns shape {shape} for summaries of "
                f"shape {jax.tree.map(np.shape, self._observed_tree)}. Sum it or take its norm."
            )


def point_of(theta: Mapping[str, Floats], row: int) -> dict[str, Any]:
    """One row as a simulator gets it: floats, and arrays of its own."""
    return {name: value[row].copy() if value.ndim > 1 else float(value[row]) for name, value in theta.items()}


def _check_float32_suffices(prior: Prior) -> None:
    limits, size, spread = np.finfo(np.float32), np.abs(prior.coordinates.median), prior.coordinates.spread
    lost = (limits.eps * size > 1e-2 * spread) | (spread < limits.tiny) | (size + spread > limits.max)
    if lost.any():
        raise ValueError(
            f"The simulator runs in float32, which cannot tell the values of {prior.labels[lost.argmax()]!r} "
            "apart. Shift or rescale that parameter, or call jax.config.update('jax_enable_x64', True) first."
        )


def _column_names(data: Any) -> list[str]:
    """The keys of a dict, the columns of a table or the index of a series, if they are distinct names."""
    names = list(data.keys()) if hasattr(data, "keys") else []
    return names if all(isinstance(name, str) for name in names) and len({*names}) == len(names) else []


def _as_floats(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.astype(float), tree)


def _checked_observation(observed: Any) -> Any:
    try:
        arrays = _as_floats(as_arrays(observed))
    except TypeError as error:
        raise TypeError(f"The observed data must be numbers, none of them missing. {error}") from error
    if not jax.tree.leaves(arrays):
        raise ValueError("The observed data are empty.")
    if not is_finite(arrays):
        first = labels_of(arrays, "observed")[np.isfinite(flatten(arrays)).argmin()]
        raise ValueError(
            f"The observed data hold NaN or inf, first at {first}. Leave those values out of both the "
            "observation and the simulator's output."
        )
    return arrays
