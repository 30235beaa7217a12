"""Recovers the unknown input of a linear system from four noisy outputs."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import driftwell as dw

folder = Path(__file__).parent / "data/cases"
case, config = np.load(folder / "B.npz"), json.loads((folder / "B.json").read_text())
flow, entry, outputs = (np.array(config[name]) for name in "ABC")
kernel = dw.kernels.Gaussian(0.5)
model = dw.Model(
    lambda x, v: flow @ x + entry * v,
    dim=2,
    noise=dw.Coloured(np.exp(-8), kernel),
    causes={"v": dw.Coloured(1.0, kernel)},
    observe=lambda x: outputs @ x,
    obs_noise=dw.Coloured(np.exp(-8), kernel),
)
t, y, prior = case["t"], case["y"], dw.Gaussian(0, 1e-4)
estimates = {
    "Generalised filter": dw.filter(model, t, y, prior=prior, method=dw.Generalised(6, lookahead="centred")),
    "Kalman smoother": dw.smooth(model, t, y, prior=prior),
}

figure, (data, *panels) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
data.plot(t, y)
data.set(title="The four outputs", xlabel="t", ylabel="y")
for (name, result), panel in zip(estimates.items(), panels):
    cause = result.causes["v"]
    print(f"{name}: RMSE of the cause {np.sqrt(np.mean((cause.mean - case['v']) ** 2)):.3f}")
    panel.fill_between(t, *(cause.mean + 1.645 * cause.std * [-1, 1]).T, alpha=0.25, label="90% interval")
    panel.plot(t, cause.mean, label="estimate")
    panel.plot(t, case["v"], "k--", label="truth")
    panel.set(title=name, xlabel="t", ylabel="v", ylim=(-1.2, 1.8))
print(f"SPM: RMSE of the cause {config['reference']['spm']['rmse_v']:.3f}")
panels[0].legend()
figure.savefig("deconvolution.png")
