"""Gaussian mixtures: accuracy against known answers, and speed beside JAGS, NUTS and NumPy.

    python -m benchmarks.mixture [accuracy] [speed] [--device gpu] [--quick] [--only ROW ...]

With `--device gpu`, the speed part times the largest problem on the GPU and on the CPU, and leaves out the
peers. JAGS is Debian's `jags` package; its row is skipped where that is absent.
"""

import os
import shutil
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks.harness import PLATFORMS, chosen, measure, options, report
from benchmarks.scores import ks_to_density

CHAINS, WARMUP, DRAWS = 4, 500, 5000  # fit_mixture's defaults, which the peers use too


def ks(arguments):
    from jaxbolfi.examples import two_means

    data = two_means.data()
    grid, densities = two_means.exact_posterior(data, 1001)
    scores = []
    for seed in range(1 if arguments.quick else 10):
        means = two_means.fit(data, seed).samples["means"]
        scores.append(max(ks_to_density(means[..., k], grid, densities[k]) for k in range(2)))
    report(f"Two means: KS to the grid, worst of {len(scores)} seeds", max(scores), at_most=0.02)


def right_mode(arguments):
    import jax

    from jaxbolfi import mixture
    from jaxbolfi.examples import two_means

    data, starts = two_means.data(), two_means.prior_draws(400)
    grid, densities = two_means.exact_posterior(data)

    def share(means):
        return np.mean(np.all(np.abs(means.mean(axis=1) - grid[densities.argmax(axis=1)]) < 1.5, axis=1))

    result = two_means.fit(data, chains=400, warmup=50, draws=50, init=starts)
    label = "Two means: 400 chains from prior draws in the right mode, 100 sweeps"
    report(label, share(result.samples["means"]), at_least=0.99)

    step = mixture.build_kernel(result.model, mixture.make_points(data), proposals=0)

    def chain(keys, state):
        return jax.lax.scan(lambda state, key: (step(key, state)[0], state.means[:, 0]), state, keys)[1]

    keys = jax.random.split(jax.random.key(0), (400, 100))
    means = jax.jit(jax.vmap(chain))(keys, mixture.initial_state(result.model, starts[..., None]))
    report("    without the Metropolis moves", share(np.asarray(means)[:, 50:]))


def _fit_real(arguments, name, **settings):
    from jaxbolfi import fit_mixture

    path = arguments.data / "real" / f"{name}.csv"
    if not path.exists():
        print(f"Skipped {name}: there is no {path}. See --data.")
        return None
    return fit_mixture(np.loadtxt(path, delimiter=",", skiprows=1), seed=0, **settings)


def eyes(arguments):
    if result := _fit_real(arguments, "eyes", components=2, shared_scale=True):
        published = {"means[0]": (536.8, 1.0), "means[1]": (548.8, 1.4)}
        published |= {"weights[0]": (0.60, 0.09), "scales[0]": (3.8, 0.7)}
        table = result.statistics()
        for name, (mean, sd) in published.items():
            report(f"Eyes: {name}, mean (BUGS: {mean})", table[name]["mean"], mean - sd / 5, mean + sd / 5)
            report(f"Eyes: {name}, sd (BUGS: {sd})", table[name]["variance"] ** 0.5, 0.82 * sd, 1.18 * sd)


def old_faithful(arguments):
    if result := _fit_real(arguments, "old_faithful", components=2):
        likeliest = {"weights[0]": 0.356, "means[0,0]": 2.036, "means[0,1]": 54.48}
        likeliest |= {"means[1,0]": 4.290, "means[1,1]": 79.97}
        table = result.statistics()
        for name, value in likeliest.items():
            mean, slack = table[name]["mean"], table[name]["variance"] ** 0.5 / 5
            report(f"Old Faithful: {name} (maximum likelihood: {value})", mean, value - slack, value + slack)
        fit = result.log_density(result.data).sum()
        report("Old Faithful: log predictive density + 1130.264 (the maximum)", fit + 1130.264, -1, 1)


def galaxies(arguments):
    if result := _fit_real(arguments, "galaxies", components=3):
        means = result.samples["means"].mean(axis=(0, 1))
        for k, value in enumerate((9.7, 21.4, 33.0)):
            report(f"Galaxies: means[{k}], 1000 km/s (near {value})", means[k] / 1000, 0.97 * value, 1.03 * value)
        report("Galaxies: R-hat after relabelling", result.diagnostics.measures["rhat"], at_most=1.01)


def ours(draws):
    """The whole call, with its search, relabelling and checks."""
    from jaxbolfi.examples import two_means

    data = two_means.data()
    return lambda seed: {"draws": two_means.fit(data, seed, draws=draws).samples["means"]}


def nuts(draws, vectorised):
    """numpyro's NUTS on the marginal model: one compiled program, in its default float32, from the right mode."""
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist

    from jaxbolfi.examples import two_means as example

    data = jnp.asarray(example.data())

    def model():
        means = numpyro.sample("means", dist.Normal(example.PRIOR_MEAN, example.PRIOR_SCALE).expand([2]))
        parts = dist.Categorical(jnp.array(example.WEIGHTS)), dist.Normal(means, jnp.array(example.SCALES))
        numpyro.sample("x", dist.MixtureSameFamily(*parts), obs=data)

    def chain(key):
        sampler = numpyro.infer.NUTS(model)
        state = sampler.init(key, WARMUP, {"means": jnp.array(example.MEANS)}, (), {})

        def step(state, _):
            return sampler.sample(state, (), {}), state.z["means"]

        return jax.lax.scan(step, state, length=WARMUP + draws)[1][WARMUP:]

    run = jax.jit(jax.vmap(chain) if vectorised else lambda keys: jax.lax.map(chain, keys))
    return lambda seed: {"draws": np.asarray(run(jax.random.split(jax.random.key(seed), CHAINS)))}


def jags(draws):
    """The draws, and the seconds beyond those of loading and compiling. Chains start in the right mode."""
    from jaxbolfi.examples import two_means as example

    def vector(values):
        return f"c({', '.join(repr(float(value)) for value in values)})"

    files = {
        "model.bug": f"""model {{
            for (i in 1:length(x)) {{ z[i] ~ dcat(w); x[i] ~ dnorm(mu[z[i]], tau[z[i]]) }}
            for (k in 1:2) {{ mu[k] ~ dnorm({example.PRIOR_MEAN}, {example.PRIOR_SCALE**-2}) }}
        }}""",
        "data.R": f"x <- {vector(example.data())}\nw <- {vector(example.WEIGHTS)}\n"
        f"tau <- {vector(np.power(example.SCALES, -2))}",
        "start.R": f"mu <- {vector(example.MEANS)}",
    }
    setup = f"model in model.bug\ndata in data.R\ncompile, nchains({CHAINS})\nparameters in start.R\ninitialize\n"
    files |= {"setup": setup, "run": f"{setup}update {WARMUP}\nmonitor mu\nupdate {draws}\ncoda *\n"}
    with tempfile.TemporaryDirectory() as name:
        for file, text in files.items():
            Path(name, file).write_text(text + "\n")
        loading, running = (
            _seconds(subprocess.run, ["jags", script], cwd=name, check=True, capture_output=True)
            for script in ("setup", "run")
        )
        chains = [np.loadtxt(Path(name, f"CODAchain{chain + 1}.txt"))[:, 1] for chain in range(CHAINS)]
    return {"draws": np.reshape(chains, (CHAINS, 2, draws)).mT, "second": running - loading}


def _seconds(function, *arguments, **settings):
    start = time.perf_counter()
    function(*arguments, **settings)
    return time.perf_counter() - start


def effective_draws(arguments):
    from jaxbolfi.mixture.marginals import rhat_and_ess

    if arguments.device == "gpu":
        return

    def rate(label, record):
        value = min(rhat_and_ess(record["draws"][..., k].astype(float))[1] for k in range(2)) / record["second"]
        report(f"Two means: effective draws per second, {label}", value, note=f"{record['second']:.3g} s")
        return value

    draws = 1000 if arguments.quick else DRAWS
    record = measure("benchmarks.mixture:ours", repeats=7, draws=draws)
    own = rate("fit_mixture", record)
    report("    seconds for the first call, with compilation", record["first"])
    peer = max(
        rate(f"NUTS, chains {name}", measure("benchmarks.mixture:nuts", repeats=3, draws=draws, vectorised=flag))
        for name, flag in (("in turn", False), ("under vmap", True))
    )
    report("    fit_mixture over the faster NUTS", own / peer, at_least=3)
    if shutil.which("jags"):
        report("    fit_mixture over JAGS", own / rate("JAGS", jags(draws)), at_least=50)
    else:
        print("Skipped JAGS: apt-get install jags")


def sweeps(size, components, count):
    """Two means at `size` points, or three components with everything inferred."""
    from jaxbolfi import fit_mixture
    from jaxbolfi.examples import two_means

    warnings.simplefilter("ignore")  # such short chains are rightly called unreliable
    rng = np.random.default_rng(0)
    data = two_means.data(size) if components == 2 else rng.normal(rng.choice([-4.0, 0.0, 5.0], size))

    def fit(draws):
        if components == 2:
            return two_means.fit(data, warmup=0, draws=draws)
        return fit_mixture(data, components=components, seed=0, warmup=0, draws=draws)

    def call(seed):
        fit(1)
        fixed, whole = _seconds(fit, 1), _seconds(fit, count + 1)
        return {"fixed": fixed, "whole": whole, "ns": (whole - fixed) / (count * CHAINS * size) * 1e9}

    return call


def numpy_nanoseconds(size, count):
    """Per point and sweep, of the same sweep for any number of components in vectorised NumPy."""
    from jaxbolfi.examples import two_means as example

    rng, data = np.random.default_rng(0), example.data(size)
    means, scales, weights = map(np.array, (example.MEANS, example.SCALES, example.WEIGHTS))

    def sweep():
        logs = np.log(weights / scales)[:, None] - ((data - means[:, None]) / scales[:, None]) ** 2 / 2
        totals = np.exp(logs - logs.max(axis=0))
        for k in range(1, len(means)):  # several times faster than cumsum along this axis
            totals[k] += totals[k - 1]
        labels = (rng.random(size) * totals[-1] > totals[:-1]).sum(axis=0)
        counts, sums = np.bincount(labels, minlength=len(means)), np.bincount(labels, data, len(means))
        precisions = counts / scales**2 + example.PRIOR_SCALE**-2
        centres = (sums / scales**2 + example.PRIOR_MEAN / example.PRIOR_SCALE**2) / precisions
        means[:] = rng.normal(centres, precisions**-0.5)

    return np.median([_seconds(sweep) for _ in range(count)]) / size * 1e9


def _time_sweeps(size, components, count, device="cpu"):
    record = measure(
        "benchmarks.mixture:sweeps", device=device, repeats=0, size=size, components=components, count=count
    )
    note = f"{count} sweeps {record['whole']:.2f} s, of which {record['fixed']:.2f} s fixed"
    report(f"{size:,} points, {components} components, {device}: ns per point and sweep", record["ns"], note=note)
    return record


def per_point(arguments):
    if arguments.device == "gpu":
        return
    for size in (10**5,) if arguments.quick else (10**5, 10**6):
        own, peer = _time_sweeps(size, 2, 10**8 // size)["ns"], numpy_nanoseconds(size, 2 * 10**7 // size)
        report("    NumPy", peer)
        report("    NumPy over fit_mixture", peer / own, at_least=2)


def largest(arguments):
    size = 10**6 if arguments.quick else 10**7
    large = _time_sweeps(size, 3, 60)
    if arguments.device == "gpu":
        report("    CPU over GPU, per sweep", large["ns"] / _time_sweeps(size, 3, 1000, "gpu")["ns"], at_least=20)
        return
    report("    peak memory, MB", large["peak_mb"], at_most=2000)
    ratio = large["ns"] / _time_sweeps(size // 10, 3, 200)["ns"]
    report("    time per point at ten times the points, relative", ratio, at_most=1.25)


PARTS = {
    "accuracy": (ks, right_mode, eyes, old_faithful, galaxies),
    "speed": (effective_draws, per_point, largest),
}


def main():
    parser = options(__doc__, [row.__name__ for rows in PARTS.values() for row in rows])
    parser.add_argument("parts", nargs="*", metavar="PART", help="accuracy, speed, or by default both")
    parser.add_argument("--quick", action="store_true", help="fewer seeds, draws and points")
    arguments = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = PLATFORMS[arguments.device]
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the timed processes share the GPU with this one
    rows = {row.__name__: row for part in chosen(PARTS, arguments.parts) for row in PARTS[part]}
    for name in chosen(rows, arguments.only):
        rows[name](arguments)


if __name__ == "__main__":
    main()
