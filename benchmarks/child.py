"""The fresh process in which `harness.measure` times one workload. It needs only NumPy, so peers use it too.

A workload is a function that takes settings, does any untimed preparation, and returns `call(seed)`. That
returns a dict of figures to record, in which "draws" may be an array.
"""

import importlib
import json
import resource
import sys
import time
from pathlib import Path


def imports(modules):
    """The workload of importing `modules`."""

    def call(seed):
        for module in modules:
            importlib.import_module(module)

    return call


def count_compilations():
    """A list that grows by one whenever XLA compiles a program. It stays empty for a peer."""
    events = []

    def listen(event, seconds, **_):
        if event.endswith("backend_compile_duration"):
            events.append(seconds)

    if "jax" in sys.modules:
        sys.modules["jax"].monitoring.register_event_duration_secs_listener(listen)
    return events


def peak_megabytes():
    # On Linux, ru_maxrss starts at the size of the parent process.
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2


def main(folder):
    job = json.loads((folder / "job.json").read_text())
    module, name = job["workload"].split(":")
    workload = getattr(importlib.import_module(module), name)
    compilations = count_compilations()
    call = workload(**job["settings"])

    start = time.perf_counter()
    figures = call(job["seed"]) or {}
    record = {"first": time.perf_counter() - start, "process": time.time() - job["launched"]}
    record |= {"process_cpu": time.process_time(), "compilations": len(compilations)}

    warm = []
    for repeat in range(job["repeats"]):
        start = time.perf_counter()
        call(job["seed"] + 1 + repeat)
        warm.append(time.perf_counter() - start)
    if warm:
        record["second"] = sorted(warm)[len(warm) // 2]
        record["recompilations"] = len(compilations) - record["compilations"]

    if "draws" in figures:
        importlib.import_module("numpy").save(folder / "draws.npy", figures.pop("draws"))
    (folder / "record.json").write_text(json.dumps(record | {"peak_mb": peak_megabytes()} | figures))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
