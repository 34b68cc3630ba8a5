"""The accuracy of the default route (`SummaryGP`), with default settings, and of the baselines.

To infer on one machine and score on another:

    python -m benchmarks.accuracy --device gpu --stage infer --workers 8 --draws draws.npz
    python -m benchmarks.accuracy --device gpu --stage score --workers 2 --draws draws.npz
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks import harness, inferences, peer_accuracy, scores
from benchmarks.harness import report
from benchmarks.inferences import listed, values
from benchmarks.peers import models
from benchmarks.problems import PARAMETERS, SBIBM, load

# Our target at 1,000 runs; then the best C2ST of Lueckmann et al. (2021) at 1,000 and at 10,000 runs.
C2ST = {
    "two_moons": (0.555, 0.610, 0.528),
    "gaussian_linear": (0.555, 0.614, 0.536),
    "gaussian_linear_uniform": (0.565, 0.631, 0.527),
    "gaussian_mixture": (0.56, 0.669, 0.551),
    "bernoulli_glm": (0.575, 0.634, 0.553),
    "sir": (0.565, 0.637, 0.561),
    "slcp": (0.85, 0.921, 0.713),
    "lotka_volterra": (0.80, 0.909, 0.738),
}
# Runs, and the target for the median KS.
KS = {
    "gaussian_mean": (100, 0.05),
    "gaussian_mean_sd": (200, 0.06),
    "ma2": (500, 0.08),
    "supernovae": (1000, 0.10),
}
FIGURE_RUNS = (100, 300, 1000)


class Posterior(NamedTuple):
    name: str
    runs: int
    seed: int = 0
    observation: int = 1

    @property
    def key(self):
        return f"{self.name}/observation {self.observation}/{self.runs} runs/seed {self.seed}"

    def infer(self, data):
        import jaxbolfi as jb

        case = load(self.name, data, self.observation)
        draws = {"draws": 10_000} if self.name in SBIBM else {}
        result = jb.infer(case.problem, budget=self.runs, seed=self.seed, **draws)
        return {
            "draws": case.flatten(result.samples).astype(np.float32),
            "log_evidence": [result.log_evidence, result.log_evidence_error],
            "reliable": result.diagnostics.reliable,
        }

    def score(self, arrays, data):
        case, draws = load(self.name, data, self.observation), arrays["draws"].astype(float)
        reference = case.reference
        record = {"ks": scores.ks(draws, reference), "reliable": bool(arrays["reliable"])}
        if self.name in SBIBM:
            record["c2st"] = scores.c2st(draws, reference)
        if self.name == "influenza":
            record["shifts"] = list((draws.mean(axis=0) - reference.mean(axis=0)) / reference.std(axis=0))
            record["sd_ratios"] = list(draws.std(axis=0) / reference.std(axis=0))
        if case.log_evidence is not None:
            estimate, error = arrays["log_evidence"]
            record |= {"evidence_gap": estimate - case.log_evidence, "evidence_error": error}
        return record


class Coverage(NamedTuple):
    """Ten prior-predictive data sets, made by the NumPy simulators."""

    name: str
    runs: int
    block: int

    @property
    def key(self):
        return f"coverage/{self.name}/{self.runs} runs/block {self.block}"

    def infer(self, data):
        import jaxbolfi as jb
        from jaxbolfi import examples

        rng = np.random.default_rng(self.block)
        if self.name == "sir":
            truths = rng.lognormal(np.log([0.4, 0.125]), [0.5, 0.2], (10, 2))
        else:
            truths = rng.uniform([-5, 0.1], [5, 5], (10, 2))
        ranks = []
        for index, observed in enumerate(getattr(models, self.name)(rng, truths)):
            problem = getattr(examples, self.name)(observed)
            samples = jb.infer(problem, budget=self.runs, seed=10 * self.block + index).samples
            draws = np.column_stack([samples[name] for name in PARAMETERS[self.name]])
            ranks.append((draws < truths[index]).mean(axis=0))
        return {"ranks": ranks}

    def score(self, arrays, data):
        return {"covered": float(np.mean(np.abs(arrays["ranks"] - 0.5) <= 0.45))}


class Baseline(NamedTuple):
    """A baseline with its default settings on the Gaussian mean."""

    method: str
    seed: int

    @property
    def key(self):
        return f"baselines/{self.method}/seed {self.seed}"

    def infer(self, data):
        from jaxbolfi import baselines, examples

        result = getattr(baselines, self.method)(examples.gaussian_mean(), budget=10**6, seed=self.seed)
        return {"draws": result.samples["mu"]}

    def score(self, arrays, data):
        return {"ks": scores.ks(arrays["draws"], load("gaussian_mean").reference)}


def report_c2st(name, records, args):
    target, *published = C2ST[name]
    c2st = values(records, "c2st")
    note = f"{listed(c2st)}; best published at 1,000 and 10,000 runs: {listed(published)}"
    report(f"{name}, 1,000 runs: C2ST, mean of three observations", c2st.mean(), at_most=target, note=note)


def report_ks(name, records, args):
    (runs, target), ks = KS[name], values(records, "ks")
    report(f"{name}, {runs} runs: KS, median of {len(ks)} seeds", np.median(ks), at_most=target)
    bound = 2.5 * target if len(ks) == 10 else np.inf
    report(f"{name}, {runs} runs: KS, worst of those seeds", ks.max(), at_most=bound)


def report_influenza(records, args):
    shifts, ratios = values(records, "shifts"), values(records, "sd_ratios")
    for name, shift, ratio in zip(("beta", "gamma"), shifts.T, ratios.T, strict=False):
        label = f"Influenza, 1,000 runs, worst of {len(shift)} seeds, {name}:"
        report(f"{label} error of the mean, in sds", np.abs(shift).max(), at_most=0.3, note=listed(shift))
        report(f"{label} error of the sd", np.abs(ratio - 1).max(), at_most=0.25, note=listed(ratio))


def report_coverage(runs, at_most, records, args):
    each = values(records, "covered").reshape(2, -1).mean(axis=1)
    note = f"Gaussian mean and sd {each[0]:.3f}, SIR {each[1]:.3f}"
    report(f"Coverage of 90% intervals, {runs} runs, 200 data sets", each.mean(), 0.85, at_most, note)


def report_evidence(name, target, records, args):
    gaps, errors = values(records, "evidence_gap"), values(records, "evidence_error")
    note = f"median {np.median(np.abs(gaps)):.3f}; median stated error {np.median(errors):.3f}"
    label = f"{name}: error of the log evidence, worst of {len(gaps)}"
    report(label, np.abs(gaps).max(), at_most=target, note=note)


def report_baseline(method, records, args):
    label = f"{method}, Gaussian mean, 10^6 runs: KS, worst of {len(records)}"
    report(label, values(records, "ks").max(), at_most=0.04)


def draw_figure(records, args):
    from matplotlib.figure import Figure

    known = peer_accuracy.records().known

    def peer(name):
        budgets = peer_accuracy.FIGURE_RUNS[name]
        keys = [peer_accuracy.key(name, "two_moons", n, 0, o) for n in budgets for o in OBSERVATIONS]
        return budgets, [known[key] for key in keys]

    figure = Figure(figsize=(6.6, 4.2), layout="constrained")
    axes = figure.subplots()
    for label, marker, (budgets, found) in (
        ("jaxbolfi, default settings", "o", (FIGURE_RUNS, records)),
        ("sbi 0.28, default NPE in 3 rounds", "s", peer("sbi")),
        ("ELFI 0.8.8, BOLFI", "^", peer("elfi")),
    ):
        c2st = values(found, "c2st").reshape(len(budgets), -1)
        (line,) = axes.plot(budgets, c2st.mean(axis=1), marker=marker, label=label)
        axes.vlines(budgets, c2st.min(axis=1), c2st.max(axis=1), color=line.get_color(), alpha=0.5)
        for runs, row in zip(budgets, c2st, strict=True):
            report(f"two_moons, {runs} runs, {label}: C2ST", row.mean(), note=listed(row))
    published = "best in Lueckmann et al. 2021\n(mean of ten observations)"
    axes.plot((1000, 10_000), C2ST["two_moons"][1:], "kD", fillstyle="none", label=published)
    axes.axhline(0.5, color="0.5", linestyle=":")
    axes.set(xscale="log", ylim=(0.48, 1), xlabel="simulator runs", ylabel="C2ST (0.5 is exact)")
    axes.set_title("Two moons: mean and range over three observations")
    axes.set_xticks(ticks := (100, 300, 1000, 3000, 10_000), [f"{tick:,}" for tick in ticks])
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(facecolor="0.96")
    folder = harness.ROOT / "docs" / "figures" if args.results == harness.RESULTS else args.results
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "accuracy.png", dpi=130)
    print(f"Saved {folder / 'accuracy.png'}")


OBSERVATIONS = peer_accuracy.OBSERVATIONS
SBIBM_JOBS = {name: [Posterior(name, 1000, observation=o) for o in OBSERVATIONS] for name in SBIBM}
KS_JOBS = {name: [Posterior(name, runs, seed) for seed in range(10)] for name, (runs, _) in KS.items()}
ROWS = {
    **{f"c2st-{name}": (jobs, partial(report_c2st, name)) for name, jobs in SBIBM_JOBS.items()},
    **{f"ks-{name}": (jobs, partial(report_ks, name)) for name, jobs in KS_JOBS.items()},
    # The median of ten seeds is itself uncertain by about a fifth.
    **{
        f"more-seeds-{name}": (
            [Posterior(name, runs, seed) for seed in range(60)],
            partial(report_ks, name),
        )
        for name, (runs, _) in KS.items()
    },
    "influenza": ([Posterior("influenza", 1000, seed) for seed in range(3)], report_influenza),
    "evidence-gaussian_mean": (KS_JOBS["gaussian_mean"], partial(report_evidence, "gaussian_mean", 0.2)),
    "evidence-gaussian_linear": (
        SBIBM_JOBS["gaussian_linear"],
        partial(report_evidence, "gaussian_linear", 0.5),
    ),
    "figure": (
        [Posterior("two_moons", n, observation=o) for n in FIGURE_RUNS for o in OBSERVATIONS],
        draw_figure,
    ),
    **{
        f"baseline-{method}": ([Baseline(method, s) for s in range(3)], partial(report_baseline, method))
        for method in ("rejection_abc", "smc_abc", "synthetic_likelihood")
    },
    **{
        f"coverage-{runs}": (
            [Coverage(name, runs, block) for name in ("gaussian_mean_sd", "sir") for block in range(10)],
            partial(report_coverage, runs, at_most),
        )
        for runs, at_most in ((60, np.inf), (300, 0.95))
    },
}

if __name__ == "__main__":
    inferences.main("accuracy", __doc__, ROWS)
