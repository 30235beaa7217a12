"""The generalised-filtering problems in examples/data/cases, and more data sets like them."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import signal

import driftwell as dw

FOLDER = Path(__file__).parents[1] / "examples/data/cases"
FAMILIES = ["A32_low", "A32_high", "A128_low", "A128_high", "Asm_low", "Asm_high", "C"]


def lorenz(x):
    return np.array([18 * (x[1] - x[0]), 46.92 * x[0] - 2 * x[2] * x[0] - x[1], 2 * x[0] * x[1] - 4 * x[2]])


def van_der_pol(x):
    return np.array([x[1], 1.5 * (1 - x[0] ** 2) * x[1] - x[0]])


SYSTEMS = {  # drift, output, prior variance
    "lorenz": (lorenz, lambda x: x[0] + x[1] + x[2], 100),
    "vdp": (van_der_pol, lambda x: x[0] + 0.3 * x[0] ** 3, 4),
}


def coloured(entry, scale=1.0):
    return dw.Coloured(entry["variance"] * scale**2, dw.kernels.Gaussian(entry["sigma"]))


@dataclass
class Case:
    config: dict
    t: np.ndarray
    x: np.ndarray
    y: np.ndarray
    spm_x: np.ndarray = None
    v: np.ndarray = None

    def model(self, scale=1.0):
        """With the state in units `scale` times smaller."""
        c = self.config
        noises = {"noise": coloured(c["state_noise"], scale), "obs_noise": coloured(c["obs_noise"])}
        if c["model"] == "linear":
            a, b, outputs = (np.array(c[name]) for name in "ABC")
            functions = {"drift": lambda x, v: a @ x + scale * b * v, "observe": lambda x: outputs @ x / scale}
            return dw.Model(**functions, dim=2, causes={"v": coloured(c["cause_prior"])}, **noises)
        drift, output, _ = SYSTEMS[c["model"]]
        return dw.Model(
            lambda x: scale * drift(x / scale), dim=self.x.shape[-1], observe=lambda x: output(x / scale), **noises
        )

    def prior(self, scale=1.0):
        variance = SYSTEMS[self.config["model"]][2] if self.config["model"] in SYSTEMS else 1e-4
        return dw.Gaussian(scale * np.array(self.config["x0_filter"]), variance * scale**2)

    def filter(self, method=None, scale=1.0, run=dw.filter):
        return run(self.model(scale), self.t, self.y, prior=self.prior(scale), method=method)

    def rmse(self, mean):
        """After the burn-in, averaged over data sets."""
        return np.sqrt(((mean - self.x)[..., self.config["burn_in"] :, :] ** 2).mean(axis=(-1, -2))).mean()

    def coverage(self, result):
        return (np.abs(result.mean - self.x) < 1.6449 * result.std)[..., self.config["burn_in"] :, :].mean()


def load(name):
    with np.load(FOLDER / f"{name}.npz") as stored:
        arrays = {key: stored[key] for key in ("t", "x", "y", "spm_x", "v") if key in stored}
    return Case(json.loads((FOLDER / f"{name}.json").read_text()), **arrays)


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
