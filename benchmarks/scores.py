"""How far draws are from exact ones. Both arguments are (draws, parameters) arrays."""

import warnings

import numpy as np


def _columns(draws):
    draws = np.asarray(draws, float)
    return draws.reshape(len(draws), -1)


def ks(draws, reference):
    """The largest gap between marginal CDFs, over all parameters."""
    from scipy.stats import ks_2samp

    pairs = zip(_columns(draws).T, _columns(reference).T, strict=True)
    return float(np.max([ks_2samp(ours, exact, method="asymp").statistic for ours, exact in pairs]))


def ks_to_density(draws, grid, density):
    """KS between scalar draws and an unnormalised density tabulated on a fine, even grid."""
    from scipy.integrate import cumulative_trapezoid
    from scipy.stats import ks_1samp

    cdf = cumulative_trapezoid(density, grid, initial=0)
    return float(ks_1samp(np.ravel(draws), lambda x: np.interp(x, grid, cdf / cdf[-1])).statistic)


def _classifier_accuracy(draws, reference, size, folds, max_iter):
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.model_selection import KFold, cross_val_score
    from sklearn.neural_network import MLPClassifier

    if min(len(draws), len(reference)) < size:
        raise ValueError(f"This score needs {size} draws a side, not {len(draws)} and {len(reference)}.")
    # A random subset, since the first rows of a set of chains are a single chain.
    rng = np.random.default_rng(1)
    reference, draws = (x[np.sort(rng.permutation(len(x))[:size])] for x in map(_columns, (reference, draws)))
    points = (np.concatenate([reference, draws]) - reference.mean(axis=0)) / reference.std(axis=0, ddof=1)
    width = 10 * reference.shape[1]
    classifier = MLPClassifier((width, width), activation="relu", max_iter=max_iter, random_state=1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        accuracies = cross_val_score(
            classifier,
            points.astype(np.float32),  # as sbibm, whose draws are float32 tensors
            np.repeat([0, 1], size),
            cv=KFold(folds, shuffle=True, random_state=1),
        )
    return float(accuracies.mean())


def c2st(draws, reference):
    """sbibm's classifier two-sample test: 10,000 draws a side, 5 folds. 0.5 is exact."""
    return _classifier_accuracy(draws, reference, size=10_000, folds=5, max_iter=10_000)


def quick_c2st(draws, reference):
    """C2ST with 2,000 draws a side, 3 folds and 300 epochs. It reads lower: never compare the two."""
    return _classifier_accuracy(draws, reference, size=2_000, folds=3, max_iter=300)
