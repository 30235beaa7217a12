"""The local-linear generalised filter against the full one, a comparison that the paper leaves to future work."""

import matplotlib.pyplot as plt
import numpy as np
from stored_cases import FAMILIES, load

import driftwell as dw

FILTERS = {f"{flow}, rate {rate}": (flow, rate) for rate in (1, 0.1) for flow in ("local", "exact")}
ROWS = 400


def relative_errors(name):
    """Each filter's RMSE over SPM's."""
    case = load(name, ROWS)
    methods = [
        dw.Generalised(case.config["order"], rate=rate, flow=flow, lookahead="centred")
        for flow, rate in FILTERS.values()
    ]
    return [case.rmse(case.filter(method).mean) / case.rmse(case.spm_x) for method in methods]


ratios = np.array([relative_errors(name) for name in FAMILIES])
print("RMSE over SPM's", *FILTERS, sep=" | ")
for name, row in zip(FAMILIES, ratios):
    print(name, *(f"{ratio:.2f}" for ratio in row), sep=" | ")

figure, axes = plt.subplots(figsize=(9, 4.5), layout="constrained")
for k, (label, marker) in enumerate(zip(FILTERS, "osos")):
    axes.semilogy(np.arange(len(FAMILIES)) + (k - 1.5) / 8, ratios[:, k], marker, label=label)
axes.axhline(1, color="k", linewidth=0.7)
axes.set(xticks=range(len(FAMILIES)), xticklabels=FAMILIES, xlabel="case", ylabel="RMSE over SPM's")
axes.legend()
figure.savefig("local_and_full.png")
