"""Figure 3.4 of the generalised coordinates paper: the descent (3.3) finds the most likely path as its rate grows.

The top row is the equation as printed. It finds the right curve, which is all that the paper plots, but runs along it
at about half speed. The bottom row is the default, in which the gradient moves the derivatives only.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np

import driftwell as dw


def spiral(x):
    return [-x[0] - x[1], x[0] - x[1]]


model = dw.Model(spiral, dim=2, noise=dw.Coloured(0.399, dw.kernels.Gaussian(0.5**0.5)))
times = np.linspace(0, 18, 901)
best = dw.simulate(dw.Model(spiral, dim=2), [10, 10], times).x[0]

figure, axes = plt.subplots(2, 3, figsize=(13, 7), layout="constrained")
for (plane, course, energy), descend in zip(axes, ("all", "derivatives")):
    for rate in (1, 10, 100):
        with warnings.catch_warnings(action="ignore", category=dw.AccuracyWarning):  # the low rates are too low
            path = dw.generalised.least_action(model, [10, 10], times, order=4, rate=rate, descend=descend)
        print(f"descend={descend!r}, rate {rate}: largest error {np.abs(path.x - best).max():.2f}")
        plane.plot(*path.x.T, label=f"rate {rate}")
        course.plot(times, path.x[:, 1])
        energy.semilogy(times, 1 + path.lagrangian)
    plane.plot(*best.T, "k--", label="most likely path")
    course.plot(times, best[:, 1], "k--")
    plane.set(title=f"descend={descend!r}", xlabel="x0", ylabel="x1")
    course.set(xlabel="t", ylabel="x1")
    energy.set(xlabel="t", ylabel="1 + Lagrangian")
axes[0, 0].legend()
figure.savefig("least_action.png")
