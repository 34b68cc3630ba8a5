"""Run an example whose answer is known, print the result beside the exact one, and save a figure."""

import argparse
from pathlib import Path

import numpy as np
from scipy import special

from jaxbolfi import examples, infer, plots
from jaxbolfi.examples.classic import OBSERVED_MEAN


def gaussian_mean(output_dir: Path) -> None:
    problems = {
        "GP on the summary": examples.gaussian_mean(),
        "classic BOLFI": examples.gaussian_mean(discrepancy=examples.squared_distance),
    }
    results = {label: infer(problem, budget=100, seed=0) for label, problem in problems.items()}
    exact = OBSERVED_MEAN + special.ndtri((np.arange(4000) + 0.5) / 4000) / np.sqrt(10)

    print("The mean of ten draws from N(mu, 1), inferred from 100 simulator runs\n")
    print(f"{'':<18}{'mean':>8}{'sd':>8}{'5%':>8}{'95%':>8}")
    for label, draws in ({label: r.samples["mu"] for label, r in results.items()} | {"exact": exact}).items():
        statistics = draws.mean(), draws.std(), *np.quantile(draws, [0.05, 0.95])
        print(f"{label:<18}" + "".join(f"{value:8.3f}" for value in statistics))
    print()
    for label, result in results.items():
        print(f"{label}: {result.diagnostics}")

    figure = plots.corner(*results.values(), {"mu": exact}, labels=[*results, "exact"])
    figure.savefig(path := output_dir / "gaussian_mean.png", dpi=130)
    print(f"\nSaved {path}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m jaxbolfi", description=__doc__)
    parser.add_argument("example", nargs="?", choices=("gaussian-mean", "two-means"), default="gaussian-mean")
    parser.add_argument("--output-dir", type=Path, default=Path(), help="where the figure goes")
    args = parser.parse_args()
    args.output_dir.mkdir(parents=True, exist_ok=True)
    if args.example == "gaussian-mean":
        gaussian_mean(args.output_dir)
    else:
        from jaxbolfi.examples import two_means

        two_means.main(args.output_dir)


if __name__ == "__main__":
    main()
