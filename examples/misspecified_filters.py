"""Figures 4.1 to 4.4 of the replicator-mutator paper: the (r, s) filters on a model that lacks a constant drift.

The colours are the errors of Kalman(r, s) on 5,000 simulated paths. The curves are the theory.
"""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import LogNorm

import driftwell as dw
from driftwell.misspecified import optimal, steady_state

PATHS = 5000
# G, H, Sigma, Xi, b; the time simulated and its rows; the values of r and of s.
SYSTEMS = {
    "System 1": ((0.5, 8.5, 0.8, 6.3, 9.9), 0.6, 100, np.geomspace(0.05, 60, 14), np.linspace(-10, -0.5, 13)),
    "System 2": ((2.5, 2.9, 18, 26, 1.2), 1.5, 100, np.geomspace(0.02, 1.8, 14), np.linspace(-0.2, 0.2, 17)),
}


def simulated_errors(system, end, rows, rs, ss):
    """The mean squared error at the end, `(s, r)`."""
    G, H, Sigma, Xi, b = system
    truth = dw.Model(
        lambda x, b=b: G * x + b, dim=1, noise=dw.White(Sigma), observe=lambda x: H * x, obs_noise=dw.White(Xi)
    )
    assumed, times = truth.with_params(b=0.0), np.linspace(0, end, rows + 1)
    run = dw.simulate(truth, 0.0, times, paths=PATHS, dt=1e-3, seed=0)

    def error(r, s):
        prior = dw.Gaussian(0, steady_state(*system, r, s).cov)
        # The estimate is linear in the data, so filtering one unit impulse a row gives it for every path.
        post = dw.filter(assumed, times[1:], np.eye(rows)[..., None], t0=0, prior=prior, method=dw.Kalman(r, s))
        return np.mean((run.y[:, 1:, 0] @ post.mean[:, -1] - run.x[:, -1]) ** 2)

    return np.array([[error(r, s) if s < r / 2 else np.nan for r in rs] for s in ss])


figure, axes = plt.subplots(3, 2, figsize=(11, 12), layout="constrained")
for number, (name, (system, end, rows, rs, ss)) in enumerate(SYSTEMS.items()):
    errors_at, pairs_at, cov_at = axes[:, number]
    best, errors = optimal(*system), simulated_errors(system, end, rows, rs, ss)
    (local,) = best.r_for(0)
    print(f"{name}: least MSE {best.mse:.3f} (simulated {np.nanmin(errors):.3f}), at r={best.r:.3f}, s={best.s:.3f}")

    r = np.geomspace(0.02, rs[-1], 300)
    mesh = errors_at.pcolormesh(np.log10(rs), ss, errors, norm=LogNorm())
    errors_at.plot(np.log10(r), best.s_for(r), "r", label="least MSE (4.26)")
    errors_at.axhline(best.s_bounds[0], color="r", linestyle="--", label="lowest optimal s")
    errors_at.set(xlim=np.log10(rs[[0, -1]]), ylim=ss[[0, -1]], xlabel="log10 r", ylabel="s")
    errors_at.set_title(f"Figure 4.{number + 1}: {name}")
    figure.colorbar(mesh, label="simulated MSE")

    pairs_at.semilogx(r, best.s_for(r), "b", label="least MSE (4.26)")
    pairs_at.semilogx(r, r - (best.r - best.s), "c", label="calibrated gain (4.30)")
    pairs_at.plot(best.r_for(best.s), [best.s] * 2, "bs", label="best r at the calibrated s")
    pairs_at.plot(local, 0, "rs", label="best r at s = 0")
    pairs_at.set(ylim=np.array([1.2, -0.5]) * best.s_bounds[0], xlabel="r", ylabel="s", title=f"Figure 4.3: {name}")

    cov_at.loglog(
        r, [steady_state(*system, value, best.s_for(value)).cov for value in r], "r", label="steady covariance"
    )
    cov_at.axhline(best.mse, color="b", linestyle="--", label="least MSE")
    cov_at.axhline(steady_state(*system, 1, 0).cov, color="m", linestyle="--", label="covariance of Bayes' rule")
    cov_at.axhline(steady_state(*system, local, 0).cov, color="k", linestyle="--", label="covariance of the best s = 0")
    cov_at.set(xlabel="r", title=f"Figure 4.4: {name}")
for row in axes:
    row[0].legend(fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=2)
figure.savefig("misspecified_filters.png", dpi=110)
