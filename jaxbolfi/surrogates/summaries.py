"""GPs on the summaries: a likelihood with no threshold, fitted to the runs near the posterior."""

from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np
from tinygp import kernels

from jaxbolfi.arrays import Bools, padded_size
from jaxbolfi.gp.kernels import unit_kernel
from jaxbolfi.gp.pilot import Pilot
from jaxbolfi.gp.regression import Frame, Moments, Regression, Settings, default_starts
from jaxbolfi.surrogates.fit import Fit, Training
from jaxbolfi.surrogates.law import fit_law
from jaxbolfi.surrogates.preparing import decorrelate, dequantise, independent_columns
from jaxbolfi.surrogates.reduction import has_plain_noise, reduce
from jaxbolfi.surrogates.transforms import choose_transforms, summary_candidates

MOST_OUTPUTS = 32
"""More summaries than this are always reduced; fewer, only where that loses nothing."""


@dataclass(frozen=True)
class SummaryGP:
    """The likelihood is the density of the observed summaries under one GP for each and a fitted noise law.

    Attributes:
        kernel: "squared_exponential", "matern52", "matern32" or a tinygp kernel. Its amplitude and one length
            scale for each parameter are fitted, beside a linear trend.
    """

    kernel: str | kernels.Kernel = "squared_exponential"

    def __post_init__(self) -> None:
        unit_kernel(self.kernel)


class SummaryFit(Fit):
    """log L(x) = log law((z_observed - m(x)) / s(x)) - Σ log s(x) + log Jacobians, s² = noise + GP variance."""

    def __init__(self, options: SummaryGP, training: Training, used: Bools) -> None:
        self.x, self.used, self._all_labels = training.x[used], used, training.labels
        dim, rng = self.x.shape[1], np.random.default_rng(training.seed)
        table = np.vstack([training.outputs[used], training.observed])
        self._kept, self._departures = independent_columns(table)
        self._informative = bool(self._kept.any())
        # With no summary that varies here, one column of pure noise stands in, and the likelihood is flat.
        table = dequantise(table[:, self._kept], rng) if self._informative else rng.normal(size=(len(table), 1))
        labels = [label for label, kept in zip(training.labels, self._kept, strict=True) if kept] or ["none"]

        frame = Frame.around(self.x)
        inputs, trend = frame.inputs(self.x)
        pilot = Pilot(self.x, inputs)
        self.transforms, guess = choose_transforms(pilot, table[:-1], [summary_candidates(c) for c in table.T])
        pairs = list(zip(self.transforms, table.T, strict=True))
        self._log_factor = sum(transform.log_slope(column[-1]) for transform, column in pairs)
        table = np.column_stack([transform.forward(column) for transform, column in pairs])
        self._pilot_misses = (table[-1] - table[:-1] + guess.residuals) / np.sqrt(guess.variances)

        width, directions = len(training.labels), min(MOST_OUTPUTS, 2 * dim + 6)
        if width > MOST_OUTPUTS or (table.shape[1] > directions and has_plain_noise(guess, trend)):
            width = directions
        if table.shape[1] > width:
            others = zip(self.transforms, training.outputs[~used][:, self._kept].T, strict=True)
            distant = np.column_stack([transform.forward(column) for transform, column in others])
            outputs = reduce(pilot, frame, table, guess.residuals, distant, width)
            labels = [f"direction {index + 1}" for index in range(outputs.table.shape[1])]
        else:
            outputs = decorrelate(pilot, table, guess)
        self._log_factor, self._factor_variance = self._log_factor + outputs.log_factor, outputs.log_factor_variance
        self.targets, self.observed, self.labels = outputs.table[:-1], outputs.table[-1], tuple(labels)

        noise, rows = outputs.guess.variances, padded_size(len(self.x), training.budget)
        settings = Settings(
            kernel=unit_kernel(options.kernel),
            rows=rows,
            inducing=min(16 + 16 * dim, 96),
            width=width,
            steps=(30, 15) if training.final else (15,),
        )
        starts = default_starts(self.targets, noise, dim)[:, None]
        self.regression = Regression(self.x, self.targets, noise, frame, starts, settings)
        self.residuals = self.regression.residuals
        self._trend_range = trend.min(0), trend.max(0)
        self.law = fit_law(
            self.residuals,
            trend,
            self.regression.noise_freedom,
            outputs.coefficients,
            rows,
            training.seed,
            training.final,
        )

    def score(self, x: Any, moments: Moments, xp: ModuleType = np) -> Any:
        if not self._informative:
            return xp.zeros(len(x))
        sd = xp.sqrt(moments.model_variance + moments.noise_variance)
        trend = xp.clip(self.regression.frame.inputs(x, xp)[1], *self._trend_range)
        density = self.law.log_prob((self.observed - moments.mean) / sd, trend, xp)
        return density - xp.log(sd).sum(1) + self._log_factor

    def log_evidence_variance(self, draws: Any) -> float:
        """What the errors of the GP means and of the noise variances add, to first order, at posterior `draws`."""
        mean, model, noise = self.regression.moments(draws)
        squares = (self.observed - mean) ** 2 / (model + noise)
        from_means = (squares * model / (model + noise)).mean(0)
        from_noise = ((squares - 1) ** 2).mean(0) * self.regression.noise_freedom / (2 * len(self.x))
        return float(from_means.sum() + from_noise.sum()) + self._factor_variance

    @cached_property
    def unmatched(self) -> dict[str, float]:
        """For each original summary, how many sds the observation lies from what the likeliest runs predict."""
        scores = self._departures.copy()
        if self._informative:
            likeliest = np.argsort(-self.log_likelihood(self.x))[: max(3, len(self.x) // 10)]
            scores[self._kept] = np.median(np.abs(self._pilot_misses[likeliest]), axis=0)
        return dict(zip(self._all_labels, scores.tolist(), strict=True))
