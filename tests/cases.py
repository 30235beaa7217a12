"""The stored generalised-filtering problems, and more data sets like them."""

import functools

import numpy as np
from scipy import signal
from stored_cases import FAMILIES, SYSTEMS, Case, load, lorenz, van_der_pol

__all__ = ["FAMILIES", "Case", "family", "load", "lorenz", "van_der_pol"]


def smooth_noise(rng, count, dim, step, sigma, variance):
    reach = int(np.ceil(8 * sigma / step))
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) * step / sigma) ** 2)
    weights *= np.sqrt(variance / (weights @ weights))
    return signal.oaconvolve(rng.standard_normal((dim, count + 2 * reach)), weights[None], "valid", axes=1).T


@functools.cache
def family(name, substeps=32):
    """Twenty data sets, by RK4 under white noise convolved with a Gaussian. None of it uses the library."""
    case = load(name)
    c, (drift, output, _) = case.config, SYSTEMS[case.config["model"]]
    h, fine, dim = c["dt"] / substeps, 2 * substeps * (len(case.t) - 1) + 1, case.x.shape[1]
    rngs = [np.random.default_rng(seed) for seed in range(100, 120)]
    w = np.stack([smooth_noise(rng, fine, dim, h / 2, **c["state_noise"]) for rng in rngs], axis=-1)
    z = np.stack([smooth_noise(rng, fine, 1, h / 2, **c["obs_noise"])[:: 2 * substeps] for rng in rngs])
    x = np.tile(np.array(c["x0_true"], float)[:, None], len(rngs))
    states = [x]
    for k in range(0, fine - 1, 2):
        k1 = drift(x) + w[k]
        k2 = drift(x + h / 2 * k1) + w[k + 1]
        k3 = drift(x + h / 2 * k2) + w[k + 1]
        x = x + h / 6 * (k1 + 2 * (k2 + k3) + drift(x + h * k3) + w[k + 2])
        states.append(x)
    kept = np.array(states[::substeps])
    return Case(c, case.t, kept.transpose(2, 0, 1), output(kept.transpose(1, 2, 0))[..., None] + z)
