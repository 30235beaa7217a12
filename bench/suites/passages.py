"""Fitting a drift-diffusion model with collapsing bounds. The error is in standard errors from the exact maximum."""

import importlib.util
import logging

import numpy as np

import driftwell as dw
from harness import race

NAMES, START = ["v", "b", "tau", "t0"], [0.5, 1.0, 2.0, 0.15]
RANGES = [(0, 3), (0.5, 3), (0.3, 5), (0, 0.4)]
MODEL = dw.Model(lambda x, v=1.0: v, dim=1, noise=dw.White(1.0))
WALLS = dw.Grid(
    lambda t, b=1.5, tau=1.0: -b * np.exp(-t / tau), lambda t, b=1.5, tau=1.0: b * np.exp(-t / tau), walls="absorbing"
)


def trials(count):
    rng, times = np.random.default_rng(0), np.linspace(0, 2.5, 5001)
    rates = dw.evolve(MODEL, 0.0, times, WALLS).loss_rate[:, 0]
    rows, exits = np.unravel_index(rng.choice(rates.size, count, p=rates.ravel() / rates.sum()), rates.shape)
    return times[rows] + 0.3, exits


def with_pyddm(durations, exits, step, search):
    import pyddm

    logging.getLogger("pyddm").setLevel(logging.ERROR)
    sample = pyddm.Sample.from_numpy_array(np.column_stack([durations, exits]))

    def run():
        v, b, tau, t0 = (
            pyddm.Fittable(minval=low, maxval=high, default=start) for (low, high), start in zip(RANGES, START)
        )
        model = pyddm.Model(
            drift=pyddm.DriftConstant(drift=v),
            bound=pyddm.BoundCollapsingExponential(B=b, tau=tau),
            overlay=pyddm.OverlayNonDecision(nondectime=t0),
            dx=step,
            dt=step,
            T_dur=np.ceil(durations.max() * 10) / 10,
        )
        pyddm.fit_adjust_model(
            sample, model, fitting_method=search, lossfunction=pyddm.LossRobustLikelihood, verbose=False
        )
        found = model.parameters()
        # Its tau is a rate.
        return np.array(
            [found["drift"]["drift"], found["bound"]["B"], 1 / found["bound"]["tau"], found["overlay"]["nondectime"]],
            float,
        )

    return run


def rows():
    durations, exits = trials(2000)
    data, start = dw.Passages(durations, exits, WALLS, delay=lambda t0=0.3: t0), dict(zip(NAMES, START))

    def ours():
        return dw.fit(MODEL, data, prior=0.0, free=NAMES, params=start, threads=1)

    best = ours()
    for search, step in (("simplex", 0.005), ("differential_evolution", 0.02), ("differential_evolution", 0.005)):
        rivals = {f"PyDDM, {search.replace('_', ' ')}, steps of {step}": with_pyddm(durations, exits, step, search)}
        yield race(
            "fit, 4 parameters, 2,000 trials",
            lambda: ours().estimate,
            rivals if importlib.util.find_spec("pyddm") else {},
            goal=10,
            error=lambda found: np.abs((found - best.estimate) / best.error).max(),
        )
    ll = dw.likelihood(MODEL, data, prior=0.0, free=NAMES, threads=1)
    yield race("Its likelihood, for each of 64 sets", lambda: ll(np.tile(best.estimate, (64, 1))), per=64)
