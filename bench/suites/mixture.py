"""The default nonlinear filter, against our own Kalman and against Numba particles that are as accurate."""

import nonlinear_cases as cases
import numpy as np

import driftwell as dw
from baselines.bootstrap import bootstrap, compiled
from harness import race, rms_from
from suites.nonlinear import PRIOR, SWING, TIMES, TRUTH, Y

MOST_PARTICLES = 32_000
NONLINEAR = (
    "double well",
    "cubic sensor",
    "pendulum over the top",
    "forced Duffing",
    "Lorenz-63",
    "bearings only",
    "epidemic in counts",
    "Kitagawa's map",
)


def nearly_linear(work, model, times, y, prior, truth, run=dw.filter):
    def by(method):
        return lambda: run(model, times, y, prior=prior, method=method, threads=1).mean

    return race(
        work, by(None), {"our Kalman": by(dw.Kalman())}, goal=0.3, error=rms_from(truth), per=len(times), seconds=0.5
    )


def simulated(work, model, prior, interval):
    times = interval * np.arange(500)
    run = dw.simulate(model, prior, times, seed=0)
    return nearly_linear(work, model, times, run.y[0], prior, run.x[0])


def against_particles(name):
    """The rival takes the cheapest count and step whose error, over three seeds, is no more than ours. If it would
    need more than MOST_PARTICLES, it takes those, and the ratio is a lower bound."""
    case, y = cases.CASES[name], cases.rows_of(name)
    model, functions = case.model(), compiled(case)
    with np.load(cases.REFERENCES) as stored:
        mean, std = stored[f"{name}/filtered"]

    def error(found):
        return float(np.sqrt(np.mean(((found - mean) / std) ** 2)))

    def ours():
        return dw.filter(model, case.times[: len(y)], y, prior=case.prior, threads=1).mean

    def particles(count, substeps, seed=1):
        return bootstrap(case, functions, y, count, substeps, seed)[0][0]

    wanted, needed = error(ours()), {}
    for substeps in sorted({-(-case.substeps // part) for part in (1, 2, 4, 8)}):
        count = 250
        while count < MOST_PARTICLES:
            excess = np.mean([error(particles(count, substeps, seed)) ** 2 for seed in range(3)]) / wanted**2
            if np.isnan(excess):  # too long a step
                break
            if excess <= 1:
                needed[count, substeps] = count * (substeps + 2)
                break
            count = int(count * np.clip(excess, 1.3, 16))
    count, substeps = min(needed, key=needed.get, default=(MOST_PARTICLES, case.substeps // 2))
    rival = {f"Numba, {count:,} particles": lambda: particles(count, substeps, 2)}
    return race(f"Default filter, {name}", ours, rival, goal=2, error=error, per=len(y), seconds=0.3)


def rows():
    """Times are for one row. Errors are from the truth, and against particles from the reference, in its deviations."""
    errors = dw.Independent(0.01)
    swing = dw.Model(
        lambda x: [x[1], -np.sin(x[0]) - 0.2 * x[1]],
        dim=2,
        noise=dw.White([0, 0.02]),
        observe=lambda x: x[0],
        obs_noise=errors,
    )
    yield simulated("Default filter, small swings", swing, dw.Gaussian(0, 0.05), 0.1)
    yield simulated(
        "Default filter, Lorenz-63 seen closely",
        dw.models.lorenz63(noise=dw.White(0.1), obs_noise=errors),
        dw.Gaussian([1, 1, 20], 0.1),
        0.02,
    )
    yield nearly_linear("Default filter, two pendulums", SWING, TIMES, Y, PRIOR, TRUTH)
    yield nearly_linear("Default smoother, two pendulums", SWING, TIMES, Y, PRIOR, TRUTH, dw.smooth)
    yield from map(against_particles, NONLINEAR)
