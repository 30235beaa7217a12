"""Loads the generalised-filtering problems in data/cases, for other examples, the tests and the benchmarks."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import driftwell as dw

FOLDER = Path(__file__).parent / "data/cases"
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


def load(name, rows=None):
    with np.load(FOLDER / f"{name}.npz") as stored:
        arrays = {key: stored[key][:rows] for key in ("t", "x", "y", "spm_x", "v") if key in stored}
    return Case(json.loads((FOLDER / f"{name}.json").read_text()), **arrays)


if __name__ == "__main__":
    stored = [load(name) for name in [*FAMILIES, "B"]]
    print("RMSE over SPM's", *FAMILIES, "B", sep=" | ")
    for label, options in {
        "SPM's settings": {"rate": 1, "lookahead": "centred", "substeps": 1, "cause_order": 2},
        "Generalised()": {},
        "The same, looking as far ahead as SPM": {"lookahead": "centred"},
        "The default filter": None,
    }.items():
        means = [
            case.filter(None if options is None else dw.Generalised(case.config["order"], **options)).mean
            for case in stored
        ]
        print(
            label, *(f"{case.rmse(mean) / case.rmse(case.spm_x):.2f}" for case, mean in zip(stored, means)), sep=" | "
        )
