"""Figure 3.5 of the generalised-coordinates paper: the Lorenz system, recovered from the sum of its states."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import driftwell as dw

kernel, prior = dw.kernels.Gaussian(1 / 256), dw.Gaussian([12, 13, 16], 100)
as_in_the_paper = dw.Generalised(5, rate=1, lookahead="centred", substeps=1)

figure, columns = plt.subplots(3, 2, figsize=(13, 8), sharex=True, sharey="row", layout="constrained")
for (name, variance), (data, states, errors) in zip({"low": np.exp(-4), "high": np.exp(2)}.items(), columns.T):
    case = np.load(Path(__file__).parent / f"data/cases/A32_{name}.npz")
    t, x, y = case["t"], case["x"], case["y"]
    noises = {"noise": dw.Coloured(1024 * np.exp(-16), kernel), "obs_noise": dw.Coloured(variance, kernel)}
    model = dw.models.spm_lorenz(observe=np.sum, **noises)
    paper = dw.filter(model, t, y, prior=prior, method=as_in_the_paper)
    remembering = dw.filter(model, t, y, prior=prior, method=dw.Generalised())

    data.plot(t, y, ".", color="C4", markersize=3, label="data")
    data.plot(t, x.sum(axis=1), "k--", linewidth=0.7, label="noiseless output")
    data.plot(t, paper.fitted, "C9", linewidth=1, label="fitted")
    data.set(title=f"{name.capitalize()} observation noise", ylabel="sum of the states")
    states.plot(t, x, "k--", linewidth=0.7)
    states.plot(t, paper.mean, linewidth=1)
    states.set(ylabel="states (true ones dashed)")
    for label, mean in {"The paper's filter": paper.mean, "With memory": remembering.mean}.items():
        errors.semilogy(t, np.linalg.norm(mean - x, axis=1), linewidth=1, label=label)
        print(f"{name} noise, {label}: RMSE {np.sqrt(np.mean((mean - x)[128:] ** 2)):.3f}")
    print(f"{name} noise, SPM: RMSE {np.sqrt(np.mean((case['spm_x'] - x)[128:] ** 2)):.3f}")
    errors.set(xlabel="t", ylabel="distance from the truth", xlim=(0, 12))
figure.legend(handles=[*columns[0, 0].lines, *columns[2, 0].lines], loc="outside lower center", ncols=5)
figure.savefig("generalised_lorenz.png")
