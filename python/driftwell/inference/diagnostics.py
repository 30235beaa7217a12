"""R-hat and effective sizes, from ranks and split chains (Vehtari, Gelman, Simpson, Carpenter and Burkner, 2021).

Draws have the shape `(chains, draws, entries)`.
"""

import numpy as np
lazy from scipy import special, stats

from .._support.checks import Array


def diagnostics(draws: Array) -> tuple[Array, Array]:
    """The larger R-hat of the bulk and the tails, and the bulk's effective size."""
    half = draws.shape[1] // 2
    split = np.concatenate([draws[:, :half], draws[:, -half:]])
    scores, folded = _normal_scores(split), _normal_scores(np.abs(split - np.median(split, axis=(0, 1))))
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hat, size = np.maximum(_r_hat(scores), _r_hat(folded)), _effective_size(scores)
    return np.nan_to_num(r_hat, nan=np.inf, posinf=np.inf), np.nan_to_num(size)


def _normal_scores(draws: Array) -> Array:
    ranks = stats.rankdata(draws.reshape(-1, draws.shape[-1]), axis=0)
    return special.ndtri((ranks - 0.375) / (len(ranks) + 0.25)).reshape(draws.shape)


def _variances(draws: Array) -> tuple[Array, Array]:
    """Within a chain, and in all."""
    return draws.var(axis=1, ddof=1).mean(axis=0), draws.var(axis=1).mean(axis=0) + draws.mean(axis=1).var(
        axis=0, ddof=1
    )


def _r_hat(draws: Array) -> Array:
    within, whole = _variances(draws)
    return np.sqrt(whole / within)


def _effective_size(draws: Array) -> Array:
    """Pairs of autocorrelations are summed while they are positive and falling (Geyer, 1992)."""
    (chains, count, _), (within, whole) = draws.shape, _variances(draws)
    spectra = np.abs(np.fft.rfft(draws - draws.mean(axis=1, keepdims=True), 2 * count, axis=1)) ** 2
    correlations = 1 - (within - np.fft.irfft(spectra.mean(axis=0), axis=0)[:count] / count) / whole
    correlations[0] = 1
    pairs = np.minimum.accumulate(correlations[: count - 1 : 2] + correlations[1:count:2]).clip(0)
    return chains * count / np.maximum(2 * pairs.sum(axis=0) - 1, 1 / np.log10(chains * count))
