"""Four kernels: a path of each noise, its measured correlation, and how it changes escape from a potential well."""

import matplotlib.pyplot as plt
import numpy as np

import driftwell as dw
from driftwell.kernels import Cauchy, Custom, Exponential, Gaussian

KERNELS = {
    "Gaussian": Gaussian(0.15),
    "Cauchy": Cauchy(0.17),
    "Exponential": Exponential(0.27),
    "Your own": Custom(lambda h: np.cos(1.5 * h) / np.cosh(h), scale=0.5),
}
times, horizon = np.linspace(0, 6, 601), np.linspace(0, 40, 81)

figure, axes = plt.subplots(1, 3, figsize=(14, 4.5), layout="constrained")
for k, (name, kernel) in enumerate(KERNELS.items()):
    noise = dw.simulate(dw.Model(dim=1, obs_noise=dw.Coloured(1.0, kernel)), 0, times, paths=4000, seed=k).y[..., 0]
    axes[0].plot(times, noise[0] - 6 * k)
    axes[1].plot(times[:200], kernel(times[:200]), label=name)
    axes[1].plot(times[:200:8], (noise[:, :1] * noise[:, :200:8]).mean(axis=0), f"C{k}.")

    # Each noise has the variance that makes it as strong as White(0.5) over long times.
    well = dw.Model(lambda x: x - x**3, dim=1, noise=dw.Coloured(0.5 / kernel.intensity(), kernel))
    escapes = dw.simulate(well, -1, [0, 40], paths=1000, seed=k, stop=lambda x: x[0]).stop_time
    axes[2].semilogy(horizon, (escapes > horizon[:, None]).mean(axis=1))

white = dw.Model(lambda x: x - x**3, dim=1, noise=dw.White(0.5))
escapes = dw.simulate(white, -1, [0, 40], paths=1000, seed=0, stop=lambda x: x[0]).stop_time
axes[2].semilogy(horizon, (escapes > horizon[:, None]).mean(axis=1), "k--", label="White")
axes[0].set(xlabel="t", title="One path of each", yticks=[])
axes[1].set(xlabel="lag", title="Kernel (line) and sample (dots)")
axes[2].set(xlabel="t", title="Share still in the well")
axes[1].legend()
axes[2].legend()
figure.savefig("coloured_noise.png")
