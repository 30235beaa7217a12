"""The extension checks what it is handed, so that no array from Python can crash it."""

import numpy as np
import pytest

import driftwell as dw
from reliability.calls import CALLS, run, run_script


def test_no_spoilt_argument_crashes_the_extension():
    output = run_script("""
        import pickle
        from concurrent.futures import ThreadPoolExecutor
        from reliability.spoiling import Saboteur
        matrix = np.random.default_rng(0).normal(size=(6, 6)) - 3 * np.eye(6)
        driven = dw.Model(lambda x, u: u - x, dim=1, inputs=["u"], noise=dw.White(1), obs_noise=dw.Independent(1))
        known, moments = {"u": TIMES}, {"keep": "moments", "paths": 300}
        series = dw.Model(dim=1, noise=dw.Coloured(1, kernels.FourierSeries([1, 2])))
        more = [
            lambda: pickle.loads(pickle.dumps(dw.Model(lambda x: matrix @ np.sin(x), dim=6))).jacobian(np.ones(6)),
            lambda: dw.Model(dw.callback(spring), dim=2).jacobian(np.ones(2)),
            lambda: dw.simulate(driven, dw.Samples(TIMES), TIMES, inputs=known, increments=np.ones((1, 8, 1))),
            lambda: dw.simulate(driven, 0, TIMES, inputs={"u": gen.Smoothed(TIMES, TIMES, 0.2)}, dt=0.1),
            lambda: dw.simulate(series, 0, TIMES),
            lambda: dw.evolve(driven, PRIOR, TIMES, GRID, inputs=known, fitness=lambda x: -x[0]).current(),
            lambda: dw.evolve(driven, PRIOR, TIMES, GRID, inputs=known, fitness=lambda x: -x[0]).fitness(),
            lambda: pickle.loads(pickle.dumps(dw.OnlineFilter(driven, prior=0, t0=0).update(1, 1, {"u": 1}))).cov,
            lambda: run("simulate", executor=ThreadPoolExecutor(1), **moments),
            lambda: run("EnsembleKalman", localisation=1, reference=1),
            lambda: run("zigzag", x0=dw.Samples(Y)).trusted,
            lambda: gen.flow_jacobian(SMOOTH, np.ones((3, 2))),
        ]
        saboteur = Saboteur()
        for call in [*more, *(lambda name=name: run(name) for name in CALLS)]:
            saboteur.exhaust(call)
        print(len(saboteur.tried), saboteur.refused)
    """)
    tried, refused = map(int, output.splitlines()[-1].split())
    assert tried > 1000 and refused > tried / 2


@pytest.mark.parametrize("repeated", [[0, 0, 0.5, 1], [0, 0.5, 0.5, 1], [0, 0.5, 1, 1], [0, 0.5, 1, 1, 1], [1, 1]])
@pytest.mark.parametrize("call", [name for name in CALLS if name.startswith(("simulate", "evolve"))])
def test_a_repeated_time_repeats_its_row(call, repeated):
    distinct, rows = np.unique(repeated, return_inverse=True)
    found, expected = run(call, times=repeated), run(call, times=distinct)
    np.testing.assert_array_equal(found.mean, found.mean[np.searchsorted(repeated, repeated)])
    if found.__class__.__name__ != "Paths" or found.dt == expected.dt:
        np.testing.assert_allclose(found.mean, expected.mean[rows], 1e-12)


def test_an_estimate_of_many_states_says_that_its_cov_was_not_kept():
    online = dw.OnlineFilter(dw.Model(dim=40, obs_noise=dw.Independent(1)), prior=dw.Gaussian(0, 1), t0=0)
    with pytest.raises(AttributeError, match="full_cov=True"):
        _ = online.update(0, np.zeros(40)).cov
