"""One run, wherever it takes place.

This module, and those it uses, travel to the workers by value. So a worker never imports JAX for our sake.
"""

import copy
import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import cloudpickle
import numpy as np

from jaxbolfi.runs import OK
from jaxbolfi.simulators import causes, keeper
from jaxbolfi.simulators.keeper import Keeper

Theta = dict[str, Any]
Report = tuple[list[Any], str, str | None, float]
"""An output for each seed, the status, the cause of a failure, and the seconds taken."""


class Runner:
    """Turns `job(seed, theta)` into reports. With a time-out, or on request, it runs in a `Keeper`."""

    def __init__(self, job: Callable[..., Any], timeout: float | None = None) -> None:
        self.job, self.timeout = job, timeout
        self._keepers: dict[int, Keeper] = {}

    def __call__(self, seeds: Sequence[int], theta: Theta, isolated: bool = False) -> Report:
        start = time.perf_counter()
        try:
            outputs = [self.output(seed, copy.deepcopy(theta), isolated) for seed in seeds]
        except causes.NoOutput as error:
            status, cause = error.args
            causes.raise_if_disk_full(cause)
            return [], status, cause, time.perf_counter() - start
        return outputs, OK, None, time.perf_counter() - start

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_keepers": {}}

    def output(self, seed: int, theta: Theta, isolated: bool) -> Any:
        if isolated or self.timeout:
            return self.in_keeper(seed, theta)
        with blamed_on_the_run():
            return self.job(seed, theta)

    def in_keeper(self, *arguments: Any) -> Any:
        own = self._keepers.setdefault(threading.get_ident(), Keeper(self.job))
        return own.call(arguments, self.timeout)

    def close(self) -> None:
        for own in list(self._keepers.values()):
            own.close()


@contextmanager
def blamed_on_the_run() -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise causes.NoOutput(*causes.cause_of_error(error)) from error


class PythonJob:
    """`fn(rng, theta)` in the caller's JAX precision.

    Generators that `fn` holds on to, and the global ones, are seeded for each run too. Otherwise every
    worker would start from a copy of one state and repeat the others' noise.
    """

    def __init__(self, fn: Callable[..., Any], float64: bool) -> None:
        self.fn, self.float64 = fn, float64
        self._home = os.getpid()

    def __call__(self, seed: int, theta: Theta) -> Any:
        at_home, on_main_thread = (
            os.getpid() == self._home,
            threading.current_thread() is threading.main_thread(),
        )
        generators = [np.random, random] if on_main_thread else []
        if on_main_thread or not at_home:
            generators += {id(found): found for found in _generators(self.fn, set())}.values()
        with ExitStack() as stack:
            for index, generator in enumerate(generators):
                restore = _reseed(generator, [seed, index + 1])
                if at_home:
                    stack.callback(restore)
            if "jax" in sys.modules:
                import jax

                stack.enter_context(jax.enable_x64(self.float64))
            return self.fn(np.random.default_rng(seed), theta)


def _generators(value: Any, seen: set[int], depth: int = 4) -> Iterator[Any]:
    """The random generators within a few steps of `value`, through closures, globals and attributes."""
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        if not isinstance(value, random.SystemRandom):
            yield value
    elif depth and id(value) not in seen and not isinstance(value, type | type(sys)):
        seen.add(id(value))
        near = [*getattr(value, "__dict__", {}).values()]
        near += [getattr(value, name, None) for name in ("__self__", "__func__")] if callable(value) else []
        if isinstance(value, type(_generators)):
            near += [value.__globals__.get(name) for name in value.__code__.co_names]
            near += [cell.cell_contents for cell in value.__closure__ or () if cell != type(cell)()]
            near += value.__defaults__ or ()
        for item in near:
            yield from _generators(item, seen, depth - 1)


def _reseed(generator: Any, entropy: list[int]) -> Callable[[], None]:
    """Seed any kind of generator. Returns the function that undoes it."""
    if isinstance(generator, np.random.Generator):
        bits, state = generator.bit_generator, generator.bit_generator.state
        bits.state = type(bits)(entropy).state
        return lambda: setattr(bits, "state", state)
    if hasattr(generator, "get_state"):
        state = generator.get_state(legacy=False)
        generator.seed(entropy)
        return lambda: generator.set_state(state)
    state = generator.getstate()
    generator.seed(str(entropy))
    return lambda: generator.setstate(state)


def run_shipped(token: str, pickled_runner: bytes, *arguments: Any) -> Report:
    """What a worker process calls. The runner is kept on the thread: code sent by value has no lasting globals."""
    kept = vars(threading.current_thread()).setdefault("_jaxbolfi_runner", {})
    if token not in kept:
        while kept:
            kept.popitem()[1].close()
        kept[token] = cloudpickle.loads(pickled_runner)
    return kept[token](*arguments)


def end_with_parent(parent: int) -> None:
    """Make a worker process exit once `parent` is gone, as after kill -9."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


for _module in (causes, keeper, sys.modules[__name__]):
    cloudpickle.register_pickle_by_value(_module)
