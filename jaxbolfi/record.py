"""The runs of a study, as its problem sees them, kept in step with the store."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import jax
import numpy as np

from jaxbolfi.arrays import Floats
from jaxbolfi.outputs import ShapeError
from jaxbolfi.problem import Problem, point_of
from jaxbolfi.runs import FAILED, OK, Simulations
from jaxbolfi.simulators.dispatch import Trial
from jaxbolfi.simulators.fingerprint import digest, fingerprint
from jaxbolfi.store import PENDING, Outcome, Row, Store, StoreError


class Record:
    """Columns indexed by run id. A change reaches the store before it reaches them."""

    def __init__(self, problem: Problem, path: str | os.PathLike[str] | None, max_output_bytes: int) -> None:
        self.problem, self._max_output_bytes = problem, max_output_bytes
        self.theta = {name: np.empty((0, *shape)) for name, shape in problem.prior.shapes.items()}
        self.summaries = np.empty((0, len(problem.observed_summary)))
        self.status = np.empty(0, "<U7")
        self.seeds: list[int | None] = []
        self.notes: dict[str, Any] = {}
        self._errors, self._seconds = np.empty(0, object), np.empty(0)
        self._discrepancies, self._compared = np.empty(0), np.empty(0, bool)
        self.summary_version = ""
        self.store = None if path is None else Store(path)
        if self.store:
            try:
                self._resume(self.store)
            except BaseException:
                self.store.close()
                raise

    def __len__(self) -> int:
        return len(self.status)

    def trial(self, run: int) -> Trial:
        return Trial(run, point_of(self.theta, run), self.seeds[run] or 0)

    def assess(self, outputs: Sequence[Any], seconds: float) -> Outcome:
        """`Problem.assess`, with the raw outputs only if they are to be stored."""
        outcome = self.problem.assess(outputs)._replace(seconds=seconds)
        if not self.store or outcome.outputs is None:
            return outcome._replace(outputs=None)
        small = sum(leaf.nbytes for leaf in jax.tree.leaves(outcome.outputs)) <= self._max_output_bytes
        return outcome._replace(summary=self.summary_version, outputs=outcome.outputs if small else None)

    def append(
        self,
        theta: Mapping[str, Floats],
        seeds: Sequence[int | None],
        outcomes: Sequence[Outcome],
        notes: Mapping[str, Any] | None = None,
    ) -> None:
        if self.store:
            points = (point_of(theta, row) for row in range(len(seeds)))
            self.store.write(map(Row, range(len(self), len(self) + len(seeds)), seeds, points, outcomes), notes)
        self.notes.update(notes or {})
        self._extend(theta, seeds, outcomes)

    def finish(self, outcomes: Mapping[int, Outcome]) -> None:
        if self.store and outcomes:
            self.store.write(Row(run, self.seeds[run], point_of(self.theta, run), end) for run, end in outcomes.items())
        for run, outcome in outcomes.items():
            self._set(run, outcome)

    def simulations(self) -> Simulations:
        ids = np.flatnonzero(self.status != PENDING)
        status, errors, summaries, discrepancies = (
            self.status[ids],
            self._errors[ids],
            self.summaries[ids],
            None,
        )
        if self.problem.discrepancy is not None:
            if (new := (self.status == OK) & ~self._compared).any():
                self._discrepancies[new] = self.problem.discrepancies(self.summaries[new])
                self._compared |= new
            discrepancies = self._discrepancies[ids]
            # The logarithm of an exact match is the best of discrepancies, not a failure.
            finite = discrepancies[np.isfinite(discrepancies)]
            discrepancies[discrepancies == -np.inf] = finite.min() if len(finite) else 0.0
            bad = (status == OK) & ~np.isfinite(discrepancies)
            status[bad], errors[bad] = FAILED, "The discrepancy is NaN or inf"
            summaries[bad] = discrepancies[bad] = np.nan
        theta = {name: value[ids] for name, value in self.theta.items()}
        return Simulations(theta, summaries, discrepancies, status, tuple(errors), self._seconds[ids], ids)

    @contextmanager
    def simulating(self) -> Iterator[None]:
        """A variable that the runs themselves change, such as a counter or a cache, is no part of the model."""
        if not self.store or self.problem.version is not None:
            yield
            return
        self._checked_version(self.store, before := self.problem.fingerprint() or {})
        try:
            yield
        finally:
            after, known = self.problem.fingerprint() or {}, {*self.notes.get("scratch", ())}
            if changed := _differences(before, after) - known:
                self.notes["scratch"] = sorted(known | changed)
                with suppress(OSError):  # A full disk has been reported already.
                    self.store.write(notes={"scratch": self.notes["scratch"]})

    def _extend(self, theta: Mapping[str, Any], seeds: Sequence[int | None], outcomes: Sequence[Outcome]) -> None:
        first = len(self)

        def longer(column: np.ndarray, fill: Any) -> np.ndarray:
            return np.concatenate([column[:first], np.full((len(seeds), *column.shape[1:]), fill, column.dtype)])

        self.theta = {name: longer(column, theta[name]) for name, column in self.theta.items()}
        self.seeds[first:] = seeds
        self.summaries, self._seconds = longer(self.summaries, np.nan), longer(self._seconds, np.nan)
        self._errors, self._compared = longer(self._errors, None), longer(self._compared, False)
        self._discrepancies = longer(self._discrepancies, np.nan)
        self.status = longer(self.status, PENDING)  # Last, so that Ctrl-C leaves the columns usable.
        for run, outcome in enumerate(outcomes, first):
            self._set(run, outcome)

    def _set(self, run: int, outcome: Outcome) -> None:
        self.summaries[run] = np.nan if outcome.summaries is None else outcome.summaries
        self._errors[run], self._seconds[run], self.status[run] = (
            outcome.error,
            outcome.seconds,
            outcome.status,
        )

    def _resume(self, store: Store) -> None:
        problem, self.notes = self.problem, store.notes()
        self.summary_version = digest([fingerprint(problem.summary), problem.summary_labels])
        wanted = {
            "parameters": {name: list(shape) for name, shape in problem.prior.shapes.items()},
            "averaged": problem.averaged,
        }
        for name, value in wanted.items():
            if self.notes.get(name, value) != value:
                raise StoreError(
                    f"{store.path} holds runs with {name} {self.notes[name]}, but this problem has {value}. "
                    "Use a new store."
                )
        wanted |= self._checked_version(store, problem.fingerprint())
        wanted[f"labels {self.summary_version}"] = list(problem.summary_labels)
        rows = [row._replace(outcome=self._reassessed(row, store)) for row in store.rows()]
        if [row.id for row in rows] != list(range(len(rows))):
            raise StoreError(f"The store {store.path} is damaged: some of its runs have been deleted.")
        if rows:
            theta = {name: [row.theta[name] for row in rows] for name in self.theta}
            self._extend(theta, [row.seed for row in rows], [row.outcome for row in rows])
        if new := {name: value for name, value in wanted.items() if self.notes.get(name) != value}:
            store.write(notes=new)
            self.notes |= new

    def _checked_version(self, store: Store, code: dict[str, str] | None) -> dict[str, Any]:
        """The notes that name the model, unless the store has them or holds another model's runs."""
        version, stored, stored_code = self.problem.version, self.notes.get("version"), self.notes.get("code")
        if version is None and code is None:
            return {}
        if stored is None:
            return {"version": version or digest(code), "code": code}
        if version is None and stored_code is not None and code is not None:
            changed = sorted(_differences(stored_code, code) - {*self.notes.get("scratch", ())})
            difference = f"what changed: {', '.join(changed[:8])}" if changed else ""
        else:
            difference = "" if version == stored else f"version {stored!r}, not {version!r}"
        if difference:
            raise StoreError(
                f"{store.path} holds runs of another version of the simulator ({difference}). Runs of different "
                f"models must not mix: use a new store. If the model is the same, pass version={stored!r} to Problem."
            )
        return {}

    def _reassessed(self, row: Row, store: Store) -> Outcome:
        outcome = row.outcome
        if outcome.outputs is not None:
            try:
                return self.assess(outcome.outputs, outcome.seconds)._replace(outputs=None)
            except ShapeError as error:
                raise StoreError(f"The runs in {store.path} do not fit this problem. {error}") from error
        if outcome.summary not in (None, self.summary_version):
            raise StoreError(
                f"The summaries in {store.path} come from another summary function and cannot be recomputed: "
                f"the output of run {row.id} was larger than max_output_bytes. Use the same summary or a new store."
            )
        return outcome


def _differences(first: Mapping[str, str], second: Mapping[str, str]) -> set[str]:
    return {name for name in {*first, *second} if first.get(name) != second.get(name)}
