"""Figure 3.1 of the replicator-mutator paper: selection on smoothed data tends to the Stratonovich equation.

A fixed state is seen through dZ = H x dt + dB. The Ito reading of the same equation counts the quadratic term twice.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np

import driftwell as dw

H, P0, TRUTH, END, STEPS = 2.0, 0.3, 5.0, 0.4, 4096
grid = dw.Grid(-4, 7, 440)
x = grid.axes[0]
rng = np.random.default_rng(0)
# As in the paper, the truth lies nine deviations from the prior, which every filter remarks on.
warnings.filterwarnings("ignore", ".*contradict", dw.AccuracyWarning)
fine = np.linspace(0, END, STEPS + 1)
paths = H * TRUTH * fine + np.pad(rng.normal(0, np.sqrt(END / STEPS), (40, STEPS)).cumsum(axis=1), ((0, 0), (1, 0)))
model = dw.Model(dim=1, observe=lambda x: H * x, obs_noise=dw.White(1.0))


def replicator(intervals, t):
    """The densities at time t, with Z drawn straight between `intervals` + 1 points."""
    knots = fine[:: STEPS // intervals]
    slopes = np.diff(paths[:, :: STEPS // intervals]) / np.diff(knots)
    ends = np.append(knots[1:][knots[1:] < t], t)
    rows = slopes[:, : len(ends), None]
    return dw.filter(model, ends, rows, t0=0, prior=dw.Gaussian(0, P0), method=dw.GridFilter(grid)).p[:, -1]


def closed_form(step, quadratic):
    precision = 1 / P0 + quadratic * H**2 * fine[step]
    return np.sqrt(precision / (2 * np.pi)) * np.exp(-precision * (x - H * paths[:, [step]] / precision) ** 2 / 2)


# The two agree exactly where an interval ends, so the snapshot lies inside one at every length.
step = 2 * STEPS // 3
stratonovich, ito = closed_form(step, 1), closed_form(step, 2)
counts = 2 ** np.arange(2, 10)
densities = [replicator(count, fine[step]) for count in counts]
errors = [[np.abs(p - limit).sum(axis=1).mean() * grid.cell_volume for p in densities] for limit in (stratonovich, ito)]
order = np.polyfit(np.log(END / counts), np.log(errors[0]), 1)[0]
print(f"L1 distance at the shortest interval: {errors[0][-1]:.3f} (Stratonovich), {errors[1][-1]:.3f} (Ito)")
print(f"Order of convergence in the interval: {order:.2f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
left.plot(x, stratonovich[0], "k", label="Stratonovich (3.10)")
left.plot(x, densities[1][0], "c--", label="Replicator (3.9), 8 intervals")
left.plot(x, ito[0], "m", label="Ito (3.11)")
left.set(xlim=(-1, 3), xlabel="x", ylabel="density", title=f"t = {fine[step]:.2f}")
right.loglog(END / counts, errors[0], "ko-", label="to Stratonovich")
right.loglog(END / counts, errors[1], "mo-", label="to Ito")
right.set(xlabel="interval", ylabel="mean L1 distance")
left.legend(), right.legend()
figure.savefig("stratonovich_limit.png", dpi=120)
