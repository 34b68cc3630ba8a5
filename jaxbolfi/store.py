"""The record of a study: one SQLite file with one writer, and no pickles."""

import io
import json
import math
import os
import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxbolfi import tables

FORMAT = 1
PENDING = "pending"
_APPLICATION = b"JBLF"
_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {int.from_bytes(_APPLICATION)};
PRAGMA user_version = {FORMAT};
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL, arrays BLOB NOT NULL);
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, seed INTEGER, parameters TEXT NOT NULL, status TEXT NOT NULL, error TEXT,
    seconds REAL, finished TEXT, summary TEXT, summaries TEXT, output_form TEXT, output BLOB
);
COMMIT;
"""


class StoreError(ValueError):
    """The store cannot be used as asked. It is left as it was."""


class Outcome(NamedTuple):
    """What came of a run."""

    status: str
    error: str | None = None
    seconds: float = math.nan
    summary: str | None = None
    """The fingerprint of the summary function, if there was an output to apply it to."""
    summaries: np.ndarray | None = None
    outputs: list[Any] | None = None
    """The raw output of each of the runs averaged at the point; mostly there is one."""


class Row(NamedTuple):
    id: int
    seed: int | None
    theta: dict[str, Any]
    outcome: Outcome


class Store:
    """The writer. Its lock is the operating system's, so it ends with the process."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        import filelock

        self.path = Path(path).expanduser().resolve()
        if self.path.exists():
            _check_header(self.path)
        lock = filelock.FileLock(f"{self.path}.lock", thread_local=False)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise StoreError(
                f"{self.path} is in use by another study, and a store has one writer. "
                "Wait for that process to end, or call close() on its Study."
            ) from None
        self._resources: list[Any] = [lock.release]
        self.close = weakref.finalize(self, _release, self._resources, os.getpid())
        try:
            with _explained(self.path):
                self._database = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
                self._resources.append(self._database.close)
                self._database.execute("PRAGMA synchronous = FULL")
                if not _format_of(self._database, self.path):
                    self._database.executescript(_SCHEMA)
        except BaseException:
            self.close()
            raise

    def notes(self) -> dict[str, Any]:
        with _explained(self.path):
            return _notes(self._database)

    def rows(self) -> Iterator[Row]:
        with _explained(self.path):
            yield from _rows(self._database)

    def write(self, rows: Iterable[Row] = (), notes: Mapping[str, Any] | None = None) -> None:
        """One transaction, which is on the disk when this returns."""
        with _explained(self.path), self._database as database:
            database.executemany(
                "REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, "
                f"CASE ?4 WHEN '{PENDING}' THEN NULL ELSE datetime('now') END, ?, ?, ?, ?)",
                map(_columns, rows),
            )
            named = [(name, *_encode(value)) for name, value in (notes or {}).items()]
            database.executemany("REPLACE INTO notes VALUES (?, ?, ?)", named)


def read_store(path: str | os.PathLike[str]) -> Any:
    """The runs in a store as a pandas table, pending ones included. It may be read while a study runs."""
    path = Path(path).expanduser().resolve()
    _check_header(path)
    with _explained(path), closing(sqlite3.connect(path, timeout=60)) as database:
        has_tables = _format_of(database, path)
        rows = list(_rows(database, outputs=False)) if has_tables else []
        notes = _notes(database) if has_tables else {}
    summaries: dict[str, np.ndarray] = {}
    for index, (*_, outcome) in enumerate(rows):
        if outcome.summaries is not None:
            for label, value in zip(notes[f"labels {outcome.summary}"], outcome.summaries, strict=True):
                if label not in summaries:
                    summaries[label] = np.full(len(rows), np.nan)
                summaries[label][index] = value
    theta = {name: np.array([row.theta[name] for row in rows]) for name in (rows[0].theta if rows else ())}
    rest = {name: [getattr(row.outcome, name) for row in rows] for name in ("status", "error", "seconds")}
    frame = tables.data_frame(tables.columns(theta), summaries, rest, {"seed": [row.seed for row in rows]})
    return frame.rename_axis("run")


def _release(resources: list[Any], owner: int) -> None:
    while resources and os.getpid() == owner:
        resources.pop()()


def _check_header(path: Path) -> None:
    """Read by hand, since SQLite may write to a database that it merely opens."""
    if path.is_dir():
        raise StoreError(f"{path} is a folder, not a jaxbolfi store. Name a file, such as 'runs.sqlite'.")
    with path.open("rb") as file:
        header = file.read(100)
    if header and not (header.startswith(b"SQLite format 3\0") and header[68:72] == _APPLICATION):
        raise StoreError(f"{path} exists and is not a jaxbolfi store. Choose another path.")


def _format_of(database: sqlite3.Connection, path: Path) -> int:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > FORMAT:
        raise StoreError(f"{path} has format {version}, and this jaxbolfi reads up to {FORMAT}. Upgrade it.")
    return version


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise OSError(
            f"Cannot use the store {path}: {error}. If the disk is full, free some space and resume: the runs "
            "recorded so far are kept."
        ) from error
    except sqlite3.ProgrammingError:
        raise
    except (sqlite3.DatabaseError, json.JSONDecodeError) as error:
        raise StoreError(f"The store {path} is damaged: {error}.") from error


def _notes(database: sqlite3.Connection) -> dict[str, Any]:
    return {name: _decode(*value) for name, *value in database.execute("SELECT * FROM notes").fetchall()}


def _columns(row: Row) -> tuple[Any, ...]:
    status, error, seconds, summary, summaries, outputs = row.outcome
    theta = json.dumps({name: np.asarray(value).tolist() for name, value in row.theta.items()})
    flat = None if summaries is None else json.dumps(summaries.tolist())
    error = error and error.encode(errors="replace").decode()
    raw = (None, None) if outputs is None else _encode(outputs)
    return row.id, row.seed, theta, status, error, seconds, summary, flat, *raw


def _rows(database: sqlite3.Connection, outputs: bool = True) -> Iterator[Row]:
    wanted = "id, seed, parameters, status, error, seconds, summary, summaries"
    cursor = database.execute(f"SELECT {wanted}, {'output_form, output' if outputs else 'NULL'} FROM runs ORDER BY id")
    for run, seed, theta, status, error, seconds, summary, flat, *raw in cursor:
        summaries = None if flat is None else np.array(json.loads(flat), float)
        seconds = math.nan if seconds is None else seconds
        outcome = Outcome(status, error, seconds, summary, summaries, _decode(*raw) if raw[0] else None)
        yield Row(run, seed, json.loads(theta), outcome)


def _encode(tree: Any) -> tuple[str, bytes]:
    """JSON in which `{"array": null}` stands for the next array in the bytes, which are in NumPy's format."""
    arrays = io.BytesIO()

    def form(node: Any) -> Any:
        if isinstance(node, np.ndarray | np.generic):
            np.save(arrays, node, allow_pickle=False)
            return {"array": None}
        if isinstance(node, Mapping):
            return {"dict": [[key, form(item)] for key, item in node.items()]}
        return [form(item) for item in node] if isinstance(node, list | tuple) else node

    return json.dumps(form(tree)), arrays.getvalue()


def _decode(text: str, blob: bytes) -> Any:
    arrays = io.BytesIO(blob)

    def value(node: dict[str, Any]) -> Any:
        return dict(node["dict"]) if "dict" in node else np.load(arrays, allow_pickle=False)

    return json.loads(text, object_hook=value)
