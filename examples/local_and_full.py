"""The local-linear generalised filter against the full one, a comparison that the paper leaves to future work."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import driftwell as dw

NAMES = ["A32_low", "A32_high", "A128_low", "A128_high", "Asm_low", "Asm_high", "C"]
FILTERS = {f"{flow}, rate {rate}": (flow, rate) for rate in (1, "auto") for flow in ("local", "exact")}
ROWS = 400


def relative_errors(name):
    """Each filter's RMSE over SPM's."""
    folder = Path(__file__).parent / "data/cases"
    case, config = np.load(folder / f"{name}.npz"), json.loads((folder / f"{name}.json").read_text())
    noises = {
        role: dw.Coloured(config[key]["variance"], dw.kernels.Gaussian(config[key]["sigma"]))
        for role, key in (("noise", "state_noise"), ("obs_noise", "obs_noise"))
    }
    if name == "C":
        model, variance = dw.models.van_der_pol(observe=lambda x: x[0] + 0.3 * x[0] ** 3, **noises), 4
    else:
        model, variance = dw.models.spm_lorenz(observe=np.sum, **noises), 100
    prior, means = dw.Gaussian(config["x0_filter"], variance), [case["spm_x"][:ROWS]]
    for flow, rate in FILTERS.values():
        method = dw.Generalised(config["order"], rate=rate, flow=flow, lookahead="centred")
        means.append(dw.filter(model, case["t"][:ROWS], case["y"][:ROWS], prior=prior, method=method).mean)
    errors = np.sqrt(((means - case["x"][:ROWS])[:, config["burn_in"] :] ** 2).mean(axis=(1, 2)))
    return errors[1:] / errors[0]


ratios = np.array([relative_errors(name) for name in NAMES])
print("RMSE over SPM's", *FILTERS, sep=" | ")
for name, row in zip(NAMES, ratios):
    print(name, *(f"{ratio:.2f}" for ratio in row), sep=" | ")

figure, axes = plt.subplots(figsize=(9, 4.5), layout="constrained")
for k, (label, marker) in enumerate(zip(FILTERS, "osos")):
    axes.semilogy(np.arange(len(NAMES)) + (k - 1.5) / 8, ratios[:, k], marker, label=label)
axes.axhline(1, color="k", linewidth=0.7)
axes.set(xticks=range(len(NAMES)), xticklabels=NAMES, xlabel="case", ylabel="RMSE over SPM's")
axes.legend()
figure.savefig("local_and_full.png")
