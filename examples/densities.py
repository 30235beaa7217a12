"""Three densities: escape from a well, a population that diversifies under competition, and Bayes' rule as a flow."""

import matplotlib.pyplot as plt
import numpy as np

import driftwell as dw

figure, (escape, spread, flow) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")

well = dw.Model(lambda x: x - x**3, dim=1, noise=dw.White(0.4))
grid = dw.Grid(-2.5, 0.5, 150, walls=[(None, "absorbing")])
run, survivors = dw.evolve(well, -1.0, np.linspace(0, 40, 201), grid), dw.stationary(well, grid)
print(f"Escape rate: {-survivors.growth_rate:.5f}; by time 40, {run.lost[-1, 0, 1]:.1%} has left")
escape.plot(run.t, run.loss_rate[:, 0, 1], label="first-passage density")
escape.plot(run.t, -survivors.growth_rate * run.mass, "--", label="escape rate times survivors")
escape.set(xlabel="time", title="Escape from a well")
escape.legend()


def competition(x, z):
    return -(x**2) / 8 - np.exp(-((x - z) ** 2))


grid = dw.Grid(-4, 4, 240)
mutation = dw.Model(dim=1, noise=dw.White(0.002))
run = dw.evolve(mutation, dw.Gaussian(-2, 0.02), np.linspace(0, 200, 201), grid, fitness=competition)
spread.pcolormesh(run.t, grid.axes[0], run.p.T, vmax=1.5)
spread.set(xlabel="time", ylabel="trait", title="Diversifying under competition")

grid = dw.Grid([-5, -5], 5, 80)
path = dw.temper(dw.Gaussian([0, 0], 1), lambda x: -2 * (x[1] - x[0] ** 2 + 1) ** 2 / (1 + x[0] ** 2), grid)
prior = np.random.default_rng(0).normal(size=(300, 2))
print(f"Log evidence: {path.log_evidence:.4f}")
flow.contour(*grid.axes, path.p[-1].T, colors="k", linewidths=0.5)
flow.plot(*prior.T, ".", color="0.8", label="prior samples")
flow.plot(*path.transport(prior).T, ".", label="carried to the posterior")
flow.set(xlim=(-3, 3), ylim=(-3, 3), title="Tempering")
flow.legend()
figure.savefig("densities.png", dpi=120)
