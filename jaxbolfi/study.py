"""A study: ask where to simulate, tell what came out, get the posterior."""

import math
import os
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any, Self

import numpy as np

from jaxbolfi.arguments import positive_or_none, whole_number
from jaxbolfi.diagnostics.stopping import DEFAULT_TOLERANCE, is_stable, meets_tolerance
from jaxbolfi.engine import MAX_RUNS, MAX_SUMMARIES, MIN_BUDGET, Engine, State
from jaxbolfi.findings import Finding
from jaxbolfi.outputs import ShapeError
from jaxbolfi.problem import Problem, point_of
from jaxbolfi.progress import progress_bar
from jaxbolfi.record import Record
from jaxbolfi.result import Result, build_result
from jaxbolfi.runs import FAILED, MISSING, OK, Simulations
from jaxbolfi.simulators.causes import cause_of_error, status_of_message
from jaxbolfi.simulators.dispatch import InProcess, OnExecutor, Trial
from jaxbolfi.simulators.fingerprint import digest, fingerprint
from jaxbolfi.simulators.seeds import run_seeds
from jaxbolfi.simulators.worker import Report
from jaxbolfi.store import PENDING, Outcome
from jaxbolfi.surrogates import DiscrepancyGP, SummaryGP

MAX_DRAWS = 10**6


class SimulationError(RuntimeError):
    """Too few runs succeeded for a posterior."""


class Study:
    """The runs made for a `Problem`, and the choice of the next ones.

    Args:
        seed: With the batch sizes, it fixes every point and every run's seed.
        budget: The most simulator runs, failed ones and those already in `store` included.
        store: The path of a SQLite file in which each run is kept, and from which the study resumes.
        surrogate: By default `DiscrepancyGP()` if the problem has a discrepancy, else `SummaryGP()`.
        acquisition: The name of the rule that chooses points; by default the surrogate's own.
        max_output_bytes: The store keeps a raw output up to this size, and only the summaries of a larger one.
    """

    def __init__(
        self,
        problem: Problem,
        *,
        seed: int,
        budget: int | None = None,
        store: str | os.PathLike[str] | None = None,
        surrogate: DiscrepancyGP | SummaryGP | None = None,
        acquisition: str | None = None,
        max_output_bytes: int = 2**20,
    ) -> None:
        if not isinstance(problem, Problem):
            raise TypeError(f"problem must be a jaxbolfi.Problem; got {type(problem).__name__}.")
        if surrogate is None:
            surrogate = SummaryGP() if problem.discrepancy is None else DiscrepancyGP()
        if isinstance(surrogate, DiscrepancyGP) and problem.discrepancy is None:
            raise ValueError("DiscrepancyGP needs a problem with a discrepancy: Problem(..., discrepancy=...).")
        self.problem, self.seed, self.budget = problem, whole_number("seed", seed, 0), budget
        each, points = problem.averaged, None
        if budget is not None:
            points = whole_number("budget", budget, MIN_BUDGET * each, MAX_RUNS * each) // each
        labels = problem.summary_labels
        if isinstance(surrogate, SummaryGP) and len(labels) > MAX_SUMMARIES:
            raise ValueError(
                f"The problem has {len(labels)} summaries; 1 to {MAX_SUMMARIES} are allowed. Reduce the "
                "output with summary=, or give a discrepancy."
            )
        self._engine = Engine(
            problem.prior, problem.observed_summary, labels, surrogate, acquisition, self.seed, points
        )
        if budget is not None:
            whole_number("For this problem, budget", budget, self._engine.fewest_runs * each, MAX_RUNS * each)
        self._most_points = points or MAX_RUNS
        self._record = Record(problem, store, whole_number("max_output_bytes", max_output_bytes, 0, 2**29))
        self._stopped: Finding | None = None
        self._tolerance: float | None = None
        # Warm starts from a store hold only for the analysis that made them.
        settings = (
            surrogate,
            acquisition,
            problem.discrepancy,
            problem.observed_summary,
            problem.prior.coordinates,
        )
        self._analysis = "" if store is None else digest([fingerprint(settings), self._record.summary_version])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the store for another writer. Everything told is in it already."""
        if self._record.store:
            self._record.store.close()

    @property
    def simulations(self) -> Simulations:
        """The finished runs."""
        return self._record.simulations()

    @property
    def pending(self) -> list[Trial]:
        """The trials that were asked for and not yet told, in this process or an earlier one."""
        return [self._record.trial(run) for run in np.flatnonzero(self._record.status == PENDING).tolist()]

    def ask(self, n: int | None = None) -> list[Trial]:
        """`n` new trials, which take the pending ones into account; fewer, or none, as the budget runs out."""
        record, issued = self._record, len(self._record)
        n = self._engine.batch_size(issued) if n is None else whole_number("n", n, 0, MAX_RUNS)
        count = min(n, self._most_points - issued)
        if count <= 0:
            return []
        waiting = record.status == PENDING
        pending = {name: value[waiting] for name, value in record.theta.items()} if waiting.any() else None
        theta, state = self._engine.propose(self.simulations, pending, count, issued, self._state)
        seeds = run_seeds(self.seed, np.arange(issued, issued + count)).tolist()
        record.append(theta, seeds, [Outcome(PENDING)] * count, {"state": [self._analysis, state]})
        return [record.trial(run) for run in range(issued, issued + count)]

    def tell(
        self,
        id: int,
        output: Any = None,
        *,
        error: str | BaseException | None = None,
        missing: bool | None = None,
        seconds: float = math.nan,
    ) -> None:
        """Report a trial's `output`, or the `error` that it ended with.

        A failure counts against its parameters, unless the run is `missing`: lost to a time-out, a lack of
        memory or the like. By default that is read from the error.
        """
        run = whole_number("id", id, 0)
        if run >= len(self._record):
            raise ValueError(f"There is no run {run}: {len(self._record)} have been asked for, numbered from 0.")
        if self._record.status[run] != PENDING:
            raise ValueError(f"Run {run} has been told already.")
        if (output is None) == (error is None and not missing):
            raise ValueError(f"Tell either the output of run {run} or its error.")
        if output is not None:
            outcome = self._assess(output, float(seconds))
        else:
            cause = "Missing" if error is None else str(error)
            status, cause = (
                cause_of_error(error) if isinstance(error, BaseException) else (status_of_message(cause), cause)
            )
            outcome = Outcome(status if missing is None else MISSING if missing else FAILED, cause, float(seconds))
        self._record.finish({run: outcome})

    def add(self, theta: Mapping[str, Any], outputs: Any) -> None:
        """Bring in runs made elsewhere, one a row. An output of NaN or None is a failed run.

        They count against the budget. Runs that an earlier call added are skipped, with a warning.
        """
        record, theta = self._record, self.problem.rows(theta)
        count = len(theta[self.problem.prior.names[0]])
        if bad := [name for name, value in theta.items() if not np.isfinite(value).all()]:
            raise ValueError(f"The values of {bad} hold NaN or inf.")
        whole_number("The number of runs in a study", len(record) + count, 0, MAX_RUNS)
        outputs = list(_one_by_one(outputs, self.problem.columns))
        if len(outputs) != count:
            raise ValueError(f"theta has {count} rows, but there are {len(outputs)} outputs.")
        outcomes = [self._assess(output, math.nan) for output in outputs]

        def identity(points: Mapping[str, Any], row: int, summaries: Any) -> tuple[bytes, ...]:
            failed = summaries is None or np.isnan(summaries).all()
            return b"" if failed else summaries.tobytes(), *(value[row].tobytes() for value in points.values())

        added = [run for run, seed in enumerate(record.seeds) if seed is None]
        known, new = Counter(identity(record.theta, run, record.summaries[run]) for run in added), []
        for row, outcome in enumerate(outcomes):
            known[key := identity(theta, row, outcome.summaries)] -= 1
            new += [row] * (known[key] < 0)
        if len(new) < count:
            warnings.warn(f"{count - len(new)} of these runs are in the study already; they are skipped.", stacklevel=2)
        record.append({name: v[new] for name, v in theta.items()}, [None] * len(new), [outcomes[row] for row in new])

    def run(
        self,
        *,
        batch_size: int | None = None,
        executor: Any = None,
        asynchronous: bool = False,
        tolerance: float | bool | None = None,
        time_limit: float | None = None,
        progress: bool | None = None,
    ) -> None:
        """Simulate the pending trials, then ask, simulate and tell until the budget is spent. See `infer`."""
        if self.budget is None:
            raise ValueError(f"budget must be a whole number from {MIN_BUDGET} to {MAX_RUNS}; got None.")
        if batch_size is not None:
            batch_size = whole_number("batch_size", batch_size, 1, MAX_RUNS)
        if isinstance(tolerance, bool):
            tolerance = DEFAULT_TOLERANCE if tolerance else None
        if (tolerance := positive_or_none("tolerance", tolerance)) and tolerance >= 1:
            raise ValueError(f"tolerance is a KS distance between 0 and 1; got {tolerance}.")
        deadline = time.monotonic() + (positive_or_none("time_limit", time_limit) or math.inf)
        runner, each = self.problem.runner(), self.problem.averaged
        pool = InProcess(runner, each) if executor is None else OnExecutor(runner, each, executor)
        asynchronous = asynchronous and executor is not None
        if asynchronous and batch_size is None and pool.workers is None:
            raise ValueError("Give the number of workers of this executor as batch_size.")

        self._tolerance, self._stopped = tolerance, None
        finished = len(self._record) - len(self.pending)
        bar = progress_bar(self._most_points, "run", progress, min(finished, self._most_points))
        with self._record.simulating(), closing(pool), bar:
            try:
                self._loop(pool, batch_size, asynchronous, deadline, bar.update)
            finally:
                self._finish(pool.arrived())

    def result(self, draws: int = 4000, sampler: str = "smc", *, warn: bool = True) -> Result:
        """The posterior from the runs finished so far. It changes nothing in the study."""
        draws, runs = checked_draws(draws, sampler), self.simulations
        if (successes := int((~runs.failed).sum())) < self._engine.fewest_runs:
            raise SimulationError(
                f"A posterior needs {self._engine.fewest_runs} successful runs, and there are {successes} "
                f"among {len(runs)}. {self._stopped or ''} {_first_failure(runs)}".strip()
            )
        result, note = build_result(self.problem, self._engine, runs, self._state, draws, sampler), self._stopped
        if not note and self._tolerance and not meets_tolerance(result.diagnostics, self._tolerance):
            cause = f"The budget ran out before the posterior met the tolerance of {self._tolerance:g}."
            note = Finding("tolerance_unmet", cause, "Raise the budget to meet it.", serious=False)
        if note:
            findings = (*result.diagnostics.findings, note)
            result = replace(result, diagnostics=replace(result.diagnostics, findings=findings))
        if warn:
            result.diagnostics.warn_if_unreliable()
        return result

    def _loop(
        self,
        pool: InProcess | OnExecutor,
        batch_size: int | None,
        asynchronous: bool,
        deadline: float,
        advance: Callable[[int], Any],
    ) -> None:
        pending = self.pending
        first = finished = asked_at = len(self._record) - len(pending)
        any_success = False
        pool.submit(pending[: max(0, self._most_points - finished)])
        while (left := deadline - time.monotonic()) > 0:
            room = _room(len(pool), batch_size or pool.workers or 1) if asynchronous else not len(pool)
            if room and not self._stopped and len(self._record) < self._most_points:
                # In batches this depends on the count alone, so a resumed study stops where the unbroken does.
                self._check_tolerance(asked_at if asynchronous else finished - (batch_size or finished), finished)
                pool.submit([] if self._stopped else self.ask(room if asynchronous else batch_size))
                asked_at = finished
            if not len(pool):
                return
            count = self._finish(pool.collect(min(left, 60.0)))
            finished += count
            advance(count)
            any_success = any_success or self._check_some_succeed(finished - first)
        if finished < self._most_points:
            cause = "The time limit ended the study before its budget was spent."
            self._stopped = Finding("time_limit", cause, "With a store, a second call goes on.", serious=False)

    def _check_tolerance(self, earlier: int, finished: int) -> None:
        """A check costs a posterior, so it is made only as the number of runs passes each power of 1.1."""
        due = int(math.log(max(earlier, 1), 1.1)) < int(math.log(max(finished, 1), 1.1))
        if self._tolerance and due and is_stable(self._engine, self.simulations, self._state, self._tolerance):
            cause = f"The posterior met the tolerance of {self._tolerance:g}."
            self._stopped = Finding("tolerance", cause, "The rest of the budget was not spent.", serious=False)

    @property
    def _state(self) -> State:
        analysis, state = self._record.notes.get("state", (None, {}))
        return state if analysis == self._analysis else {}

    def _assess(self, output: Any, seconds: float) -> Outcome:
        each = self.problem.averaged
        if each == 1 or output is None:
            return self._record.assess([output], seconds)
        if not hasattr(output, "__len__") or len(output) != each:
            raise ValueError(f"This problem averages {each} runs at a point: give a list of their {each} outputs.")
        return self._record.assess(output, seconds)

    def _finish(self, reports: Mapping[int, Report]) -> int:
        record, outcomes = self._record, {}
        try:
            for run, (outputs, status, cause, seconds) in reports.items():
                if record.status[run] != PENDING:
                    continue
                try:
                    outcomes[run] = record.assess(outputs, seconds) if status == OK else Outcome(status, cause, seconds)
                except (ShapeError, TypeError) as error:
                    # From the start it is a mistake in the problem; among good runs, such as a cut-off file, a failure.
                    if not (record.status == OK).any():
                        raise
                    outcomes[run] = Outcome(FAILED, str(error), seconds)
        finally:
            record.finish(outcomes)
        return len(outcomes)

    def _check_some_succeed(self, tried: int) -> bool:
        runs = self.simulations
        if runs.failed.all() and tried >= min(max(10, self._most_points // 5), 30):
            raise SimulationError(f"All {len(runs)} runs have failed, so the study stops. {_first_failure(runs)}")
        return not runs.failed.all()


def checked_draws(draws: int, sampler: str) -> int:
    if sampler not in ("smc", "nuts"):
        raise ValueError(f"sampler must be 'smc' or 'nuts'; got {sampler!r}.")
    return whole_number("draws", draws, 1, MAX_DRAWS)


def _room(running: int, workers: int) -> int:
    """How many trials to ask for. Some wait in the queue, so that no worker idles while the next are chosen."""
    step = math.ceil(workers / 4)
    return workers + 2 * step - running if running <= workers + step else 0


def _first_failure(runs: Simulations) -> str:
    if not runs.failed.any():
        return ""
    row = int(runs.failed.argmax())
    return f"The first failure, at {point_of(runs.parameters, row)}: {runs.errors[row]}"


def _one_by_one(outputs: Any, names: list[str]) -> Iterator[Any]:
    """The rows of a sequence, an array, a table or a dict of arrays."""
    if isinstance(outputs, Mapping) or (names and {*getattr(outputs, "columns", ())} == {*names}):
        if len({len(column) for _, column in outputs.items()}) > 1:
            raise ValueError("The entries of outputs differ in length; each needs one row for each run.")
        rows = zip(*(_one_by_one(column, []) for _, column in outputs.items()), strict=True)
        return (dict(zip(outputs, row, strict=True)) for row in rows)
    return iter(outputs if isinstance(outputs, list | tuple) else np.asarray(outputs))
