"""The accuracy of classic BOLFI (`DiscrepancyGP`), against closed forms and against ELFI."""

from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks import inferences, peer_accuracy, scores
from benchmarks.harness import report
from benchmarks.inferences import listed, values
from benchmarks.problems import load


class Bolfi(NamedTuple):
    name: str
    discrepancy: str
    runs: int
    seed: int
    threshold: float | None = None

    @property
    def key(self):
        return f"{self.name}/{self.discrepancy}/{self.runs} runs/threshold {self.threshold}/seed {self.seed}"

    def infer(self, data):
        import jaxbolfi as jb
        from jaxbolfi import examples

        case = load(self.name, data, discrepancy=getattr(examples, self.discrepancy))
        surrogate = jb.DiscrepancyGP(threshold=self.threshold)
        result = jb.infer(case.problem, budget=self.runs, seed=self.seed, surrogate=surrogate)
        return {"draws": case.flatten(result.samples)}

    def score(self, arrays, data):
        draws = arrays["draws"]
        if self.threshold is not None:
            from jaxbolfi.examples.gaussian_mean_study import effective_likelihood

            grid = np.linspace(-2, 4, 6001)
            return {"ks": scores.ks_to_density(draws, grid, effective_likelihood(grid, self.threshold))}
        reference = load(self.name, data).reference
        if self.name == "gaussian_mean":
            return {"sd_ratio": draws.std() / reference.std()}
        return {"ks": scores.ks(draws, reference), "quick_c2st": scores.quick_c2st(draws, reference)}


def report_threshold(threshold, records, args):
    ks = values(records, "ks")
    label = f"Gaussian mean, 200 runs, h = {threshold}: KS, median of {len(ks)} seeds"
    report(label, np.median(ks), at_most=0.06, note=f"worst {ks.max():.3f}")


def report_width(records, args):
    ratios = values(records, "sd_ratio")
    label = f"Gaussian mean, 100 runs: sd over the exact sd, median of {len(ratios)} seeds"
    report(label, np.median(ratios), 0.85, 1.3, note=f"from {ratios.min():.2f} to {ratios.max():.2f}")


def report_against_elfi(name, records, args):
    runs, known = peer_accuracy.CLASSIC_RUNS, peer_accuracy.records().known
    elfi = [known[peer_accuracy.key("elfi", name, runs, seed)] for seed in peer_accuracy.CLASSIC_SEEDS]
    ours, theirs = values(records, "quick_c2st"), values(elfi, "quick_c2st")
    label = f"{name}, {runs} runs: quick C2ST, median of {len(ours)} seeds"
    report(label, np.median(ours), at_most=np.median(theirs), note=f"{listed(ours)}; ELFI {listed(theirs)}")


ROWS = {
    **{
        f"threshold-{h}": (
            [Bolfi("gaussian_mean", "squared_distance", 200, seed, h) for seed in range(10)],
            partial(report_threshold, h),
        )
        for h in (0.05, 0.1, 0.2, 0.5)
    },
    "width": ([Bolfi("gaussian_mean", "squared_distance", 100, seed) for seed in range(10)], report_width),
    **{
        f"elfi-{name}": (
            [Bolfi(name, "euclidean", peer_accuracy.CLASSIC_RUNS, s) for s in peer_accuracy.CLASSIC_SEEDS],
            partial(report_against_elfi, name),
        )
        for name in peer_accuracy.CLASSIC_PROBLEMS
    },
}

if __name__ == "__main__":
    inferences.main("classic", __doc__, ROWS)
