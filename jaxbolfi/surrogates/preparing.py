"""From raw summaries to a few well-behaved outputs. The observation travels as the last row of each table."""

from typing import NamedTuple

import numpy as np

from jaxbolfi.arrays import Bools, Floats
from jaxbolfi.gp.pilot import Pilot, PilotFit
from jaxbolfi.gp.regression import Frame
from jaxbolfi.surrogates.correlation import decorrelation, fit_shears

_FOLDS = 5


class Outputs(NamedTuple):
    table: Floats
    guess: PilotFit
    coefficients: Floats
    """How many were fitted to make each column."""
    log_factor: float = 0.0
    """Added to the log density of these outputs, it gives that of the outputs that they were made from."""
    log_factor_variance: float = 0.0


def dequantise(table: Floats, rng: np.random.Generator) -> Floats:
    """Spread values that lie on a lattice, such as counts or proportions, evenly over their cells.

    The observation goes to the middle of its cell, where the density is about its probability over the step.
    """
    table = table.copy()
    offsets = np.vstack([rng.random((len(table) - 1, table.shape[1])), np.full(table.shape[1], 0.5)])
    for column, offset in zip(table.T, offsets.T, strict=True):
        levels = np.unique(column[:-1])
        if len(levels) > 0.9 * (len(column) - 1):
            continue
        whole = np.all(levels == np.round(levels)) and column[-1] == np.round(column[-1])
        step = np.diff(levels).min() if len(levels) > 1 else 1.0
        multiples = np.diff(levels) / step
        if np.abs(multiples - np.round(multiples)).max(initial=0) < 0.02 and (len(levels) > 2 or whole):
            column += offset * (1.0 if whole and len(levels) <= 2 else step)
        elif whole:
            column += offset
    return table


def independent_columns(table: Floats) -> tuple[Bools, Floats]:
    """Columns that are neither constant nor linear in earlier ones, and for the others how far the observation
    departs from that rule, in sds of the column (inf for a constant)."""
    runs = table[:-1]
    spread = runs.std(0)
    varies = spread > 1e-13 * np.abs(runs).max(0)
    departures = np.where(varies | np.isclose(table[-1], runs[0], rtol=1e-5, atol=0), 0.0, np.inf)
    standard = (table - runs.mean(0)) / np.where(varies, spread, 1) / np.sqrt(len(runs))
    # Rows are weighted so that a few huge runs cannot make different columns look alike.
    standard[:-1] /= np.maximum(np.linalg.norm(standard[:-1], axis=1, keepdims=True), 1e-12)
    kept, basis = np.zeros(len(spread), bool), np.zeros((len(table), 0))
    for index in np.flatnonzero(varies):
        column = standard[:, index] / np.linalg.norm(standard[:-1, index])
        # With few runs for the columns, any column is linear in the others; only pairs can then be judged.
        if basis.shape[1] < len(runs) - 10:
            rest = column - basis @ (column[:-1] @ basis[:-1])
        else:
            others = standard[:, kept] / np.linalg.norm(standard[:-1, kept], axis=0)
            rests = column[:, None] - others * (column[:-1] @ others[:-1])
            rest = np.column_stack([column, rests])[:, np.r_[1.0, np.linalg.norm(rests[:-1], axis=0)].argmin()]
        size = np.linalg.norm(rest[:-1])
        kept[index] = size > 2e-6
        if kept[index] and basis.shape[1] < len(runs) - 10:
            basis = np.column_stack([basis, rest / size])
        elif not kept[index]:
            departures[index] = abs(rest[-1]) * np.linalg.norm(standard[:-1, index]) * np.sqrt(len(runs)) / 1e-2
    return kept, departures


def decorrelate(pilot: Pilot, table: Floats, guess: PilotFit) -> Outputs:
    """Subtract from each column its regression on earlier ones, where one fixed coefficient serves everywhere.

    A GP's error must be small beside the noise in every direction, which separate GPs of strongly correlated
    summaries would not achieve. The map is unit triangular, so its Jacobian is 1.
    """
    standard = guess.residuals / np.sqrt(guess.variances)
    matrix, coefficients = decorrelation(standard)
    gains = -0.5 * len(standard) * np.log((standard @ matrix.T).var(0) / standard.var(0))
    sizes = np.exp(0.5 * np.log(guess.variances).mean(0))
    mixed = table @ (matrix * sizes[:, None] / sizes).T
    refit = pilot.fit(mixed[:-1])
    better = (gains > 5) & (refit.scores - guess.scores > 0.8 * gains)
    chosen = PilotFit(*(np.where(better, new, old) for new, old in zip(refit, guess, strict=True)))
    return Outputs(np.where(better, mixed, table), chosen, better * coefficients)


def has_plain_noise(guess: PilotFit, trend: Floats) -> bool:
    """Whether the noise looks normal and the same everywhere, so that only the means carry information."""
    standard = guess.residuals / np.sqrt(guess.variances)
    chance = 2 / np.sqrt(len(standard))
    varies = np.log(guess.variances).std(0) > 0.1 + 3 * chance
    mostly_varies = np.log(guess.variances).std(0).mean() > 0.05 + chance
    heavy = (standard**4).mean(0) > 3.5 + 12 * chance
    return not (varies.any() or mostly_varies or heavy.any() or fit_shears(standard, trend))


def reduce(pilot: Pilot, frame: Frame, table: Floats, residuals: Floats, most: int) -> Outputs:
    """Keep the directions in which the parameters move the summaries most, relative to the noise.

    The other directions are taken as standard normal whatever the parameters. Each run is projected with
    directions learnt without it; otherwise the outputs would seem more informative than they are.
    """
    runs, dim = table[:-1], pilot.x.shape[1]
    centre = runs.mean(0)
    whitening, strengths, directions, fitted = _signal_directions(runs - centre, residuals)
    count = int(np.clip(np.sum(strengths > 2 * abs(strengths[-1]) + 0.05), min(dim, most), most))
    kept, white = directions[:, :count], (table - centre) @ whitening.T
    reduced = white @ kept
    for fold in range(_FOLDS):
        held = np.arange(len(runs)) % _FOLDS == fold
        others = Pilot(pilot.x[~held], frame.inputs(pilot.x[~held])[0])
        fold_whitening, _, fold_directions, _ = _signal_directions(runs[~held] - centre, others.residuals(runs[~held]))
        projected = (runs - centre) @ fold_whitening.T @ fold_directions[:, :count]
        left, _, right = np.linalg.svd(projected[~held].T @ (white[:-1][~held] @ kept))
        reduced[:-1][held] = projected[held] @ left @ right
    rest = white[-1] @ directions[:, count:]
    log_factor = np.log(whitening.diagonal()).sum() - 0.5 * (rest @ rest + len(rest) * np.log(2 * np.pi))
    # Each fitted mean, slope and regression coefficient adds about 1/n, and each variance (e² - 1)² / 2n.
    variance = ((1 + count) * rest @ rest + fitted + ((rest**2 - 1) ** 2).sum() / 2) / len(runs)
    return Outputs(reduced, pilot.fit(reduced[:-1]), np.zeros(count), float(log_factor), float(variance))


def _signal_directions(runs: Floats, residuals: Floats) -> tuple[Floats, Floats, Floats, float]:
    """The noise's whitening matrix; the whitened signal's eigenvalues and vectors, largest first; coefficients used."""
    matrix, coefficients = decorrelation(residuals)
    optimism = np.maximum(1 - coefficients / len(runs), 0.3)
    whitening = matrix * (optimism / (residuals @ matrix.T).std(0))[:, None]
    signal = whitening @ ((runs - residuals).T @ runs / len(runs)) @ whitening.T
    strengths, directions = np.linalg.eigh((signal + signal.T) / 2)
    return whitening, strengths[::-1], directions[:, ::-1], coefficients.sum()
