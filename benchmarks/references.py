"""Exact posteriors, in NumPy and SciPy alone. Each function returns (draws, parameters)."""

import numpy as np
from scipy import special, stats

from benchmarks.peers import models


def midpoints(low, high, cells):
    return low + (high - low) * (np.arange(cells) + 0.5) / cells


def grid_draws(rng, count, axes, log_density):
    """Draws from a density tabulated at the midpoints of equal cells, spread evenly within their cells."""
    mass = special.softmax(log_density.ravel())
    cells = np.unravel_index(rng.choice(mass.size, count, p=mass), log_density.shape)
    jitter = rng.uniform(-0.5, 0.5, (len(axes), count))
    return np.column_stack([a[i] + (a[1] - a[0]) * u for a, i, u in zip(axes, cells, jitter, strict=True)])


def gaussian_mean(rng, observed):
    exact = stats.truncnorm((-2 - observed) * 10**0.5, (4 - observed) * 10**0.5, observed, 10**-0.5)
    return exact.rvs((100_000, 1), random_state=rng)


def gaussian_mean_sd(rng, observed):
    mean, sd = observed
    mu, sigma = midpoints(-5, 5, 2000), midpoints(0.1, 5, 1000)
    log_density = -50 * np.log(sigma) - (49 * sd**2 + 50 * (mu[:, None] - mean) ** 2) / (2 * sigma**2)
    return grid_draws(rng, 100_000, (mu, sigma), log_density)


def ma2(rng, observed):
    """The 10,000 nearest of 10⁷ runs, in random order."""
    theta = models.ma2_prior(rng, 10**7)
    distances = [np.hypot(*(models.ma2(rng, part) - observed).T) for part in np.split(theta, 5000)]
    return rng.permutation(theta[np.argsort(np.concatenate(distances))[:10_000]])


def supernovae(rng, redshifts, moduli, covariance):
    axes = midpoints(0, 0.6, 200), midpoints(-2, 0, 200), midpoints(-0.2, 0.2, 200)
    omega_m, w = (part.ravel() for part in np.meshgrid(*axes[:2], indexing="ij"))
    whiten = np.linalg.inv(np.linalg.cholesky(covariance)).T
    residual, shift = (moduli - models.wcdm_moduli(redshifts, omega_m, w)) @ whiten, whiten.sum(axis=0)
    chi2 = (residual**2).sum(axis=1)[:, None] - 2 * np.outer(residual @ shift, axes[2])
    chi2 += axes[2] ** 2 * (shift @ shift)
    return grid_draws(rng, 100_000, axes, -chi2.reshape(200, 200, 200) / 2)


def influenza(rng, observed):
    """A grid that reaches over ten posterior standard deviations either way in β and γ."""
    axes = midpoints(1.1, 2.5, 200), midpoints(0.1, 1.1, 160), midpoints(0, 1.5, 300)
    beta, gamma = (part.ravel() for part in np.meshgrid(*axes[:2], indexing="ij"))
    mean, counts = models.infected(beta, gamma, 763, np.arange(1, 15)), np.asarray(observed)

    def log_likelihood(phi):
        constant = np.sum(special.gammaln(counts + phi) - special.gammaln(phi) + phi * np.log(phi))
        return constant + np.log(mean) @ counts - np.log(mean + phi) @ (counts + phi)

    log_density = np.column_stack([log_likelihood(1 / inverse) - 5 * inverse for inverse in axes[2]])
    log_density += (stats.norm.logpdf(beta, 2, 1) + stats.norm.logpdf(gamma, 0.4, 0.5))[:, None]
    return grid_draws(rng, 100_000, axes, log_density.reshape([len(axis) for axis in axes]))


def log_evidence(name, observed):
    """log p(observed summaries) where it has a closed form, or else None."""
    noise = stats.norm(np.ravel(observed), 0.1**0.5)
    if name == "gaussian_linear":
        return float(stats.norm.logpdf(observed, 0, 0.2**0.5).sum())
    if name in (boxes := {"gaussian_mean": (-2, 4), "gaussian_linear_uniform": (-1, 1)}):
        low, high = boxes[name]
        return float(np.log((noise.cdf(high) - noise.cdf(low)) / (high - low)).sum())
    return None
