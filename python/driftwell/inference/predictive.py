"""Forecasts that hold the uncertainty of the parameters: a mixture of those at some draws."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._support.checks import Array
from ..filters.default import settled_choice
from ..filters.method import Method
from ..filters.source import posterior
from ..results.estimates import Cause, Forecast
from .setup import Setup

_DRAWS, _PATHS = 200, 8000
"""Of parameters, and of the paths from which quantiles are read."""


@dataclass
class Predictive:
    setup: Setup
    method: Method
    values: Array

    def forecast(self, times: Any, inputs: Mapping[str, Any] | None, series: Any) -> Forecast:
        setup, values, parts = self.setup, self.values.reshape(-1, self.values.shape[-1]), []
        number = self._batch_number(series)
        for k, row in enumerate(np.linspace(0, len(values) - 1, min(_DRAWS, len(values))).astype(int).tolist()):
            batch = setup.batch_at(number, values[row])
            batch.method, batch.is_default = settled_choice(self.method).for_series(k * setup.series), False
            parts.append(posterior(batch, False, None, None)[0].forecast(times, inputs))
        mean, std = _mixed([(part.mean, part.std) for part in parts])
        causes = {
            name: _mixed([(part.causes[name].mean, part.causes[name].std) for part in parts])
            for name in parts[0].causes
        }
        predicted = None if parts[0].predicted is None else np.array([part.predicted for part in parts])
        return replace(
            parts[0],
            mean=mean,
            std=std,
            causes={name: Cause(mean=mean, std=std) for name, (mean, std) in causes.items()},
            predicted=None if predicted is None else predicted.mean(axis=0),
            predicted_cov=_mixed_cov(predicted, [part.predicted_cov for part in parts]),
            extras={},
            _cov=_mixed_cov(np.array([part.mean for part in parts]), [part._cov for part in parts]),
            _source=_MixedSource(parts),
        )

    def _batch_number(self, series: Any) -> int:
        labels = self.setup.labels
        if len(self.setup.batches) == 1:
            if series is not None and not (isinstance(labels, tuple) and series in labels):
                raise ValueError("series names one of a Panel's, and these data have no such series. Leave it out.")
            return 0
        if series not in labels:
            raise ValueError(f"Each series of a panel has its own times, so name one, as in series={labels[0]!r}.")
        return labels.index(series)


@dataclass
class _MixedSource:
    parts: list[Forecast]

    def paths(self, count: int, seed: int, is_forecast: bool) -> Array:
        rng = np.random.default_rng(seed)
        counts = np.bincount(rng.permutation(len(self.parts))[np.arange(count) % len(self.parts)])
        found = [part.sample(own, int(rng.integers(2**63))) for part, own in zip(self.parts, counts.tolist()) if own]
        return np.concatenate(found, axis=-3)[..., rng.permutation(count), :, :]

    @functools.cached_property
    def _paths(self) -> Array:
        return self.paths(_PATHS, 0, True)

    def quantiles(self, result: Any, levels: Array) -> Array:
        return np.quantile(self._paths, levels, axis=-3)


def _mixed(moments: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    means, deviations = map(np.array, zip(*moments))
    return means.mean(axis=0), np.sqrt(means.var(axis=0) + (deviations**2).mean(axis=0))


def _mixed_cov(means: Any, covs: list[Any]) -> Array | None:
    if covs[0] is None:
        return None
    gaps = means - means.mean(axis=0)
    return (sum(covs) + np.einsum("d...i,d...j->...ij", gaps, gaps)) / len(covs)
