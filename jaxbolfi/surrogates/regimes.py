"""Simulators with distinct kinds of outcome, such as an epidemic that either dies out or takes off.

No one mean and noise law describes them all. For any set S that holds the observation s,
p(s | x) = P(S | x) · p(s | x, S). So S is cut off at gaps in the summaries, the GPs see only the runs inside it,
and a classifier gives the chance of landing there.
"""

from collections.abc import Iterator

import numpy as np

from jaxbolfi.arrays import Bools, Floats
from jaxbolfi.gp.intervals import Intervals, log_normal_density
from jaxbolfi.gp.pilot import Pilot
from jaxbolfi.gp.regression import Frame
from jaxbolfi.surrogates.cells import Cells, find_cells
from jaxbolfi.surrogates.chance import fit_chance
from jaxbolfi.surrogates.preparing import independent_columns
from jaxbolfi.surrogates.transforms import choose_transforms, summary_candidates

_MOST_CUTS, _MOST_COLUMNS, _MOST_RUNS, _FEWEST_OTHERS, _IMPUTATIONS = 3, 12, 600, 4, 4
_PLAIN_GAP, _POSSIBLE_GAP = 30, 12
"""Scores that chance gives to a summary with one peak about 1% and 30% of the time."""
_LEAST_SHARE = 0.6
"""Of the noise's variance, that a cut at a quantile must explain to be tried."""
_LEAST_CORRELATION = 0.7
_LEAST_GAIN = 0.1
"""In log likelihood for each run. Halving normal noise gains -0.19; parting two clusters 4 sd apart gains 0.11."""


def _gaps(table: Floats) -> tuple[Floats, np.ndarray]:
    """For each column, a score of its emptiest stretch, and the row of the value just below the widest step there.

    The score is the Poisson log likelihood ratio against the density of the lower of the peaks on either side.
    """
    count, order = len(table), np.argsort(table, 0)
    values, window = np.take_along_axis(table, order, 0), max(5, round(np.sqrt(count) / 2))
    # Runs that blow up are far apart, and make a peak only on a log scale.
    values = values - values[count // 2]
    values = np.arcsinh(values / (4 * np.median(np.abs(values), axis=0) + 1e-100))
    widths, steps = values[window:] - values[:-window], np.diff(values, axis=0)
    below, above = np.minimum.accumulate(widths), np.minimum.accumulate(widths[::-1])[::-1]
    best, rows = np.zeros(table.shape[1]), order[count // 2].copy()
    for size in 2 ** np.arange(int(np.log2(window)) + 1):
        first = np.arange(window, count - window - size)
        peak_width = np.maximum(np.maximum(below[first - window], above[first + size]), 1e-100)
        depth = np.maximum((values[first + size] - values[first]) / size * window / peak_width, 1)
        scores = size * (depth - 1 - np.log(depth))
        for column in np.flatnonzero(scores.max(0) > best):
            start, best[column] = first[scores[:, column].argmax()], scores[:, column].max()
            rows[column] = order[start + steps[start : start + size, column].argmax(), column]
    return best, rows


def _pilot(x: Floats) -> Pilot:
    return Pilot(x, Frame.around(x).inputs(x)[0])


def _fewest_runs(x: Floats) -> int:
    return x.shape[1] + 8


def _log_likelihood(x: Floats, cells: Cells) -> float:
    """Of one summary under a quick regression, each run left out. Cells are imputed by stochastic EM."""
    values, rng = cells.spread, np.random.default_rng(0)
    if len(x) < 3 * x.shape[1] + 8:
        return float(len(x) * (log_normal_density(1) + np.log(cells.widths / values.std())) - 4)
    pilot, coarse = _pilot(x), (cells.high > cells.low)[:, None]
    (transform,), fit = choose_transforms(pilot, values[:, None], [summary_candidates(values)])
    z, *bounds = (transform.forward(part)[:, None] for part in (values, cells.low, cells.high))
    intervals = Intervals(np.minimum(*bounds), np.maximum(*bounds))
    for _ in range(_IMPUTATIONS if np.isinf(bounds).any() else 0):
        mean, sd = z - fit.residuals, np.sqrt(fit.variances)
        z = np.where(coarse, mean + sd * intervals.draw(mean, sd, rng.uniform(1e-9, 1, z.shape)), z)
        fit = pilot.fit(z)
    sd = np.sqrt(fit.variances)
    density = log_normal_density(fit.residuals / sd) - np.log(sd) + transform.log_slope(values)[:, None]
    charge = fit.scores[0] + np.log(sd).sum()
    return float(np.where(coarse, intervals.truncate(z - fit.residuals, sd).log_mass, density).sum() + charge)


def _split_log_likelihood(x: Floats, values: Floats, cells: Cells, above: Bools) -> float:
    """The log likelihood of a column with a model for each side of a cut, and one for the side."""
    total = fit_chance(x, above).log_evidence
    for side, end in ((above, 0), (~above, 1)):
        low, high, spread = (part[side] for part in cells[:3])
        if np.ptp(values[side]):
            # On a lattice, the value next to the cut is now an end of the range.
            at_end = (high > low) & (values[side] == (np.min, np.max)[end](values[side]))
            (low, high)[end][at_end] = (-np.inf, np.inf)[end]
            total += _log_likelihood(x[side], Cells(low, high, spread, cells.widths))
    return total


def _candidates(x: Floats, table: Floats, spread: Floats, thorough: bool) -> Iterator[tuple[int, float]]:
    """Columns, each with the largest value below a cut that is worth a trial."""
    scores, rows = _gaps(spread)
    ranked = np.argsort(-scores)[:_MOST_COLUMNS]
    for column in ranked[:2]:
        if scores[column] > (_POSSIBLE_GAP if thorough else _PLAIN_GAP):
            yield column, table[rows[column], column]
    if not thorough:
        return
    # Zero can be a kind of its own with no gap beside it, and kinds can merge at some parameters.
    values = table[:, ranked]
    ends = values.min(0), np.where(values < values.max(0), values, -np.inf).max(0)
    lows = np.vstack([*ends, np.quantile(values, [0.2, 0.35, 0.5, 0.65, 0.8], 0)])
    sides = values[:, None] > lows
    residuals = _pilot(x).residuals(np.hstack([spread[:, ranked], sides.reshape(len(x), -1)]))
    residuals /= np.linalg.norm(residuals, axis=0) + 1e-100
    shares = (residuals[:, None, : len(ranked)] * residuals[:, len(ranked) :].reshape(sides.shape)).sum(0) ** 2
    shares[np.minimum(sides.sum(0), (~sides).sum(0)) < _FEWEST_OTHERS] = 0
    for options, least in ((slice(1), 0.0), (slice(1, 2), 0.0), (slice(2, None), _LEAST_SHARE)):
        if shares[options].max() > least:
            option, index = np.unravel_index(shares[options].argmax(), shares[options].shape)
            yield int(ranked[index]), float(lows[options][option, index])


def _best_cut(x: Floats, table: Floats, observed: Floats, thorough: bool) -> tuple[int, float] | None:
    """A column and a value in it, on whose two sides separate models predict the runs much better than one does."""
    varying = np.flatnonzero(np.ptp(table, axis=0))
    if not len(varying) or len(x) < 3 * x.shape[1] + 14:
        return None
    table, best, most = table[:, varying], None, _LEAST_GAIN * len(x) + 5
    lows, highs, spread, widths = find_cells(np.vstack([table, table[0]]), np.random.default_rng(0))
    for index, low in dict.fromkeys(_candidates(x, table, spread[:-1], thorough)):
        values, column = table[:, index], int(varying[index])
        cut = float(low + values[values > low].min(initial=np.inf)) / 2
        if _fewest_runs(x) <= np.sum((values > cut) == (observed[column] > cut)) <= len(x) - _FEWEST_OTHERS:
            cells = Cells(lows[:-1, index], highs[:-1, index], spread[:-1, index], widths[index])
            if (gain := _split_log_likelihood(x, values, cells, values > cut) - _log_likelihood(x, cells)) > most:
                best, most = (column, cut), gain
    return best


def _shared_end(x: Floats, table: Floats) -> tuple[int, float] | None:
    """A cut next to an end of one column's range that runs reach by chance, and together with an end of another.

    The noise law cannot describe so strong a dependence between counts, and no one column's likelihood shows it.
    """
    ends = np.hstack([table == table.min(0), table == table.max(0)])
    fewest = max(_fewest_runs(x), 0.15 * len(x))
    common = np.flatnonzero(np.minimum(ends.sum(0), (~ends).sum(0)) >= fewest)
    if len(common) < 2:
        return None
    common = common[independent_columns(np.vstack([table, table[0]]))[0][common % table.shape[1]]]
    residuals = _pilot(x).residuals(ends[:, common].astype(float))
    by_chance = residuals.var(0) > 0.3 * ends[:, common].var(0)
    columns, residuals = common % table.shape[1], by_chance * residuals / (np.linalg.norm(residuals, axis=0) + 1e-100)
    correlations = (np.abs(residuals.T @ residuals) * (columns[:, None] != columns)).max(0)
    if correlations.max() < max(_LEAST_CORRELATION, 5 / np.sqrt(len(x))):
        return None
    at_top, column = divmod(int(common[correlations.argmax()]), table.shape[1])
    levels = np.unique(table[:, column])
    return column, float((levels[-2:] if at_top else levels[:2]).mean())


def _with_components(table: Floats, rows: np.ndarray) -> Floats:
    """Also the leading principal components at `rows`: kinds may overlap in each summary, and not in all together."""
    if table.shape[1] == 1:
        return table
    standard = (
        (table - table[rows].mean(0)) / np.maximum(table[rows].std(0), 1e-100) * (np.ptp(table[rows], axis=0) > 0)
    )
    components = standard @ np.linalg.eigh(standard[rows].T @ standard[rows])[1][:, -2:]
    continuous = len(np.unique(components[rows, -1])) > 0.9 * len(rows)
    return np.hstack([table, components[:, -min(2, table.shape[1] - 1) :]]) if continuous else table


def observed_regime(x: Floats, summaries: Floats, observed: Floats, near: Bools, thorough: bool) -> Bools:
    """Which runs have the observation's kind of outcome: all, unless the `near` runs show several kinds.

    Unless the search is `thorough`, only plain gaps are tried.
    """
    same = np.ones(len(x), bool)
    for _ in range(_MOST_CUTS):
        rows = np.flatnonzero(near & same)
        rows = rows[:: -(-len(rows) // _MOST_RUNS)]
        table = _with_components(np.vstack([summaries, observed]), rows)
        found = _best_cut(x[rows], table[rows], table[-1], thorough)
        if not (found := found or (_shared_end(x[rows], summaries[rows]) if thorough else None)):
            break
        above = table[:, found[0]] > found[1]
        same &= above[:-1] == above[-1]
    return same
