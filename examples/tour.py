"""A tour of the library: filter real data, simulate an ensemble, evolve a population and recover an attractor."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import driftwell as dw

figure, ((river, spread), (traits, attractor)) = plt.subplots(2, 2, figsize=(11, 8), layout="constrained")

# The Nile's level is a random walk, seen once a year with error.
years, flow = np.loadtxt(Path(__file__).parent / "data/nile.csv", delimiter=",", skiprows=1).T
nile = dw.Model(dim=1, noise=dw.White(1469.1), obs_noise=dw.Independent(15099), names=["level"])
level = dw.filter(nile, years, flow, prior=dw.Gaussian(0, 1e7))
print(f"Nile: log-likelihood {level.log_likelihood:.7f}, level in 1970 {level.mean[-1, 0]:.1f}")
level.plot(ax=river)
river.set(title="The Nile, filtered", xlabel="year")


# Noise and chaos spread 2,000 paths from one point over the whole attractor.
def lorenz(x, rho=28.0):
    return [10 * (x[1] - x[0]), x[0] * (rho - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]]


chaos = dw.Model(lorenz, dim=3, noise=dw.White(1.0), names=["x", "y", "z"])
run = dw.simulate(chaos, [1, 1, 25], np.linspace(0, 10, 201), paths=2000, dt=1e-3, seed=0)
print(f"Lorenz ensemble at t = 10: mean {run.mean[-1].round(2)}, deviation {run.std[-1].round(2)}")
for row in (10, 25, 200)[::-1]:
    spread.plot(*run.x[:, row, ::2].T, ".", markersize=2, label=f"t = {run.t[row]:g}")
spread.set(title="A Lorenz ensemble", xlabel="x", ylabel="z")
spread.legend(markerscale=5)

# Mutation spreads a trait, and selection draws it towards 1.
mutation = dw.Model(dim=1, noise=dw.White(0.02), names=["trait"])
grid = dw.Grid(-4, 4, 200)
population = dw.evolve(mutation, dw.Gaussian(-1.5, 0.05), [0, 2, 4, 8, 40], grid, fitness=lambda x: -((x - 1) ** 2))
print(f"Population at t = 40: mean trait {population.mean[-1, 0]:.4f}, variance {population.cov[-1, 0, 0]:.4f}")
for t, density in zip(population.t, population.p):
    traits.plot(grid.axes[0], density, label=f"t = {t:g}")
traits.set(title="A population under selection", xlabel="trait", ylabel="density", xlim=(-2.5, 2.5))
traits.legend()

# Only the sum of the three states is seen, through smooth noise, and the filter starts far from the truth.
smooth = dw.kernels.Gaussian(0.005)
hidden = dw.Model(lorenz, dim=3, noise=dw.Coloured(1.0, smooth), observe=np.sum, obs_noise=dw.Coloured(0.02, smooth))
times = np.arange(1000) * 0.02
truth = dw.simulate(hidden, [1, 1, 25], times, seed=1)
found = dw.filter(hidden, times, truth.y[0], prior=dw.Gaussian([10, 10, 10], 100), method=dw.Generalised(5))
error = np.sqrt(np.mean((found.mean - truth.x[0])[100:] ** 2))
print(
    f"Lorenz from the sum of its states: RMS error {error:.3f}, where the states vary by {truth.x[0].std(0).mean():.1f}"
)
attractor.plot(*truth.x[0, :, ::2].T, color="0.7", linewidth=2, label="true")
attractor.plot(*found.mean[:, ::2].T, linewidth=0.7, label="recovered")
attractor.set(title="The attractor, from x + y + z alone", xlabel="x", ylabel="z")
attractor.legend()

figure.savefig("tour.png")
print("Saved tour.png")
