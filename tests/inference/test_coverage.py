"""How often 90% intervals hold the truth. As a script, it prints the shares over 200 data sets of each model."""

import warnings

import numpy as np
import pytest
from scipy import stats

import driftwell as dw

pytestmark = pytest.mark.any_isa
OSCILLATOR = dw.Model(
    lambda x, stiffness=4.0, damping=0.6: [x[1], -stiffness * x[0] - damping * x[1]],
    dim=2,
    noise=dw.White(lambda q=1.0: [0, q]),
    observe=lambda x: x[0],
    obs_noise=dw.Independent(lambda r=0.05: r),
)
PENDULUM = dw.Model(
    lambda x, gravity=4.0, damping=0.3: [x[1], -gravity * np.sin(x[0]) - damping * x[1]],
    dim=2,
    noise=dw.White([0, 0.1]),
    observe=lambda x: np.sin(x[0]),
    obs_noise=dw.Independent(lambda r=0.01: r),
)
COUNTS = dw.Model(
    step=lambda x, level=1.0, memory=0.6: level + memory * (x - level),
    dim=1,
    noise=dw.Independent(lambda q=0.3: q),
    observe=lambda x: stats.poisson(np.exp(x)),
)
CASES = {
    "linear": (OSCILLATOR, dw.Gaussian(0, 0.3), np.arange(400) * 0.25),
    "nonlinear": (PENDULUM, dw.Gaussian([2, 0], 0.01), np.arange(80) * 0.15),
    "counts": (COUNTS, dw.Gaussian(1, 0.5), np.arange(200)),
}


def coverage(case, count):
    """For each parameter. A fit that did not converge covers nothing."""
    model, start, times = CASES[case]
    steps = {} if model is COUNTS else {"dt": 0.005, "method": "srk"}
    guess, covered = {name: 1.4 * value for name, value in model.params.items()}, []
    for y in dw.simulate(model, start, times, paths=count, seed=0, **steps).y:
        with warnings.catch_warnings(action="ignore", category=dw.AccuracyWarning):
            found = dw.fit(model, times, y, prior=start, free=list(guess), params=guess)
        covered.append(
            [found.converged and low < model.params[name] < high for name, (low, high) in found.interval().items()]
        )
    return np.mean(covered, axis=0)


@pytest.mark.parametrize(("case", "count"), [("linear", 200), ("nonlinear", 60), ("counts", 20)])
def test_intervals_cover_the_truth(case, count):
    assert coverage(case, count) == pytest.approx(0.9, abs=3.5 * 0.3 / count**0.5)


if __name__ == "__main__":
    for case in CASES:
        print(case, coverage(case, 200))
