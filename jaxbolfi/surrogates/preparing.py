"""From raw summaries to a few well-behaved outputs. The observation travels as the last row of each table."""

from typing import NamedTuple

import numpy as np

from jaxbolfi.arrays import Bools, Floats
from jaxbolfi.gp.pilot import Pilot, PilotFit
from jaxbolfi.surrogates.correlation import decorrelation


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
