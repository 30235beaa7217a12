"""Figures 3.1 to 3.3 of the generalised coordinates paper, and how long each kind of zigzag stays accurate.

The paper compares its methods on different draws of the noise. Here all of them share one: white noise is recorded and
smoothed, `simulate` follows the record, and the zigzags are given its derivatives at time 0.
"""

import warnings
from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np

import driftwell as dw

ORDER, SIGMA, SPACING = 10, 0.5**0.5, 0.1
TITLES = {"quiet": "No noise", "true": "simulate", "exact": "Zigzag", "local": "Linearised zigzag"}
rng = np.random.default_rng(0)


@dataclass
class Paths:
    times: np.ndarray
    quiet: np.ndarray
    true: np.ndarray
    exact: np.ndarray
    local: np.ndarray


def integrate(drift, starts, strength, span):
    """Each start by each method. The noise has the kernel Gaussian(SIGMA) and the variance 0.399 strength^2."""
    (count, dim), times = starts.shape, np.linspace(0, span, 401)
    plain = dw.Model(drift, dim=dim)
    driven = dw.Model(lambda x, w: np.array(drift(x)) + w, dim=dim, inputs=["w"])
    clock = np.arange(-7, span + 7, SPACING)
    white = strength / np.sqrt(SPACING) * rng.normal(size=(count, len(clock), dim))
    records = [dw.generalised.Smoothed(clock, values, SIGMA) for values in white]
    true = [dw.simulate(driven, start, times, inputs={"w": record}).x[0] for start, record in zip(starts, records)]
    noise = np.array([record.derivatives(0.0, ORDER) for record in records])
    # The point is to see the polynomials fail, which they warn of.
    with warnings.catch_warnings(action="ignore", category=dw.AccuracyWarning):
        exact, local = (
            dw.generalised.zigzag(plain, dw.Samples(starts), ORDER, flow=flow, noise=noise)(times)
            for flow in ("exact", "local")
        )
    return Paths(times, dw.simulate(plain, dw.Samples(starts), times, paths=count).x, np.array(true), exact, local)


def phase_plot(axis, paths, method, shown, columns=(0, 1), margin=0.15):
    for path in getattr(paths, method)[:shown][..., columns]:
        axis.scatter(*path.T, c=paths.times, cmap="cool_r", s=1, linewidths=0)
    reference = paths.true[:shown][..., columns]
    for name, low, high in zip("xyz", reference.min(axis=(0, 1)), reference.max(axis=(0, 1))):
        axis.set(**{f"{name}lim": (low - margin * (high - low), high + margin * (high - low))})


def linear_figure():
    decay = integrate(lambda x: -x, np.full((30, 1), 10.0), 1, 2.9)
    spiral = integrate(lambda x: [-x[0] - x[1], x[0] - x[1]], np.full((30, 2), 10.0), 1, 2.8)
    figure, axes = plt.subplots(2, 2, figsize=(9, 7), layout="constrained")
    for (left, right), method in zip(axes, ("true", "exact")):
        left.plot(decay.times, getattr(decay, method)[..., 0].T, linewidth=0.7)
        left.plot(decay.times, decay.quiet[0], "k:")
        left.set(title=TITLES[method], xlabel="t", ylabel="x", ylim=(-4, 11))
        phase_plot(right, spiral, method, 30)
        right.plot(*spiral.quiet[0].T, "k:")
        right.set(title=TITLES[method], xlabel="x0", ylabel="x1")
    figure.savefig("zigzag_linear.png")


def lotka_volterra_figure(paths):
    figure, axes = plt.subplots(2, 3, figsize=(12, 7), layout="constrained")
    for (top, bottom), method in zip(axes.T, ("true", "exact", "local")):
        for k, colour in enumerate(("tab:blue", "tab:red")):
            top.plot(paths.times, getattr(paths, method)[:20, :, k].T, colour, linewidth=0.6)
        top.plot(paths.times, paths.quiet[0], "k:")
        top.set(title=TITLES[method], xlabel="t", ylabel="prey (blue), predators (red)", ylim=(0, 2.5))
        phase_plot(bottom, paths, method, 20, margin=0.4)
        bottom.plot(*paths.quiet[0].T, "k:")
        bottom.set(xlabel="prey", ylabel="predators")
    figure.savefig("zigzag_lotka_volterra.png")


def lorenz_figure(paths):
    figure = plt.figure(figsize=(14, 7), layout="constrained")
    for k, method in enumerate(TITLES):
        phase_plot(figure.add_subplot(2, 4, k + 1, projection="3d", title=TITLES[method]), paths, method, 60, (0, 1, 2))
        phase_plot(figure.add_subplot(2, 4, k + 5, xlabel="x", ylabel="y"), paths, method, 60)
    figure.savefig("zigzag_lorenz.png")


def report(name, paths):
    """The median time at which the error first passes a share of the farthest that the true path has moved."""
    moved = np.maximum.accumulate(np.linalg.norm(paths.true - paths.true[:, :1], axis=2), axis=1)
    for share in (0.01, 0.1, 1.0):
        failed = [np.linalg.norm(x - paths.true, axis=2) > share * moved for x in (paths.exact, paths.local)]
        exact, local = (np.where(f.any(axis=1), paths.times[f.argmax(axis=1)], np.inf) for f in failed)
        print(
            f"{name}, error {share:4.0%}: exact lasts {np.median(exact):.3g}, linearised {np.median(local):.3g}; "
            f"the linearised lasts longer on {np.mean(local > exact):.0%} of paths"
        )


def lotka_volterra(x):
    return [x[0] * (1 - x[1]), x[1] * (x[0] - 1)]


def lorenz(x):
    return [10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]]


prey_starts = np.full((200, 2), 1.5)
lorenz_starts = rng.uniform([-15, -15, 15], [15, 15, 40], (200, 3))
linear_figure()
lotka_volterra_figure(integrate(lotka_volterra, prey_starts[:20], 0.1, 3.2))
lorenz_figure(integrate(lorenz, lorenz_starts[:60], 50, 0.091))
report("Lotka-Volterra", integrate(lotka_volterra, prey_starts, 0.1, 4))
report("Lorenz", integrate(lorenz, lorenz_starts, 50, 0.6))
