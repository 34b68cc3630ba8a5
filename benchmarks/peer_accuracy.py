"""Measure the peers' accuracy, once. `benchmarks.classic` and `benchmarks.accuracy` read the records.

This takes about an hour on one core, and resumes. Install the peers first with benchmarks/install_peers.sh.
"""

import numpy as np

from benchmarks import harness, scores

WORKLOADS = {"elfi": "benchmarks.peers.with_elfi:bolfi", "sbi": "benchmarks.peers.with_sbi:npe"}
CLASSIC_PROBLEMS = ("gaussian_mean_sd", "ma2", "two_moons", "supernovae")
CLASSIC_RUNS = 200
CLASSIC_SEEDS = range(3)
FIGURE_RUNS = {"sbi": (100, 300, 1000), "elfi": (100, 300)}
OBSERVATIONS = (1, 2, 3)


def records(folder=harness.RESULTS):
    return harness.Records(folder / "peer-accuracy.jsonl")


def key(peer, name, runs, seed=0, observation=1):
    return f"{peer}/{name}/observation {observation}/{runs} runs/seed {seed}"


def _measure(data, peer, name, runs, seed, observation, draws):
    from benchmarks.problems import load

    settings = {"name": name, "data": data, "runs": runs, "draws": draws, "observation": observation}
    record = harness.measure(WORKLOADS[peer], peer=peer, seed=seed, repeats=0, env=harness.ONE_THREAD, **settings)
    harness.CACHE.mkdir(exist_ok=True)
    np.save(harness.CACHE / f"{peer}-{name}-{observation}-{runs}-{seed}.npy", record["draws"])
    reference = load(name, data, observation).reference
    wanted = [scores.ks, scores.quick_c2st] + [scores.c2st] * (draws >= 10_000)
    return {s.__name__: s(record["draws"], reference) for s in wanted} | {"machine": record["machine"]}


def main():
    rows = {
        f"elfi-{name}": [("elfi", name, CLASSIC_RUNS, seed, 1, 2000) for seed in CLASSIC_SEEDS]
        for name in CLASSIC_PROBLEMS
    }
    for observation in OBSERVATIONS:
        rows[f"figure-{observation}"] = [
            (peer, "two_moons", runs, 0, observation, 10_000)
            for peer, budgets in FIGURE_RUNS.items()
            for runs in budgets
        ]
    args = harness.options(__doc__, rows).parse_args()
    known = records(args.results)
    for row in harness.chosen(rows, args.only):
        for job in rows[row]:
            name = key(*job[:-1])
            if args.fresh:
                known.discard([name])
            record = known.get(name, lambda job=job: _measure(args.data, *job))
            harness.report(f"{name}: quick C2ST", record["quick_c2st"], note=f"KS {record['ks']:.3f}")


if __name__ == "__main__":
    main()
