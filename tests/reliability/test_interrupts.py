"""Ctrl-C stops every long call, and leaves the library usable."""

import sys

import pytest

from reliability.calls import run_script

pytestmark = [pytest.mark.any_isa, pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")]

SETUP = """
import signal, threading, time, warnings
from concurrent.futures import ThreadPoolExecutor
warnings.simplefilter("ignore", dw.AccuracyWarning)
signal.signal(signal.SIGINT, signal.default_int_handler)

def ring(dim, noise, obs_noise=dw.Independent(1.0), drift=lambda x, rate=1.0: np.sin(np.roll(x, 1)) - rate * x):
    return dw.Model(drift, dim=dim, noise=noise, obs_noise=obs_noise)

def rows(count, dim):
    return {"times": np.arange(count) / 8, "y": np.zeros((count, dim)), "prior": PRIOR}

white, smooth = ring(2, WHITE.noise), ring(2, SMOOTH.noise)
wavy = ring(2, SMOOTH.noise, drift=lambda x: sum(np.sin(k * x) for k in range(100)))
slow = dw.Model(dw.callback(lambda x: -x), dim=1, noise=dw.White(1.0))
plane, long, forever = dw.Grid([-6, -6], [6, 6], [400, 400]), [0, 1e5], rows(10_000, 2) | {"dt": 1e-6}

def interrupt(request, after):
    call = eval(f"lambda: {request}")  # Python counts an interrupt that passes through eval as unhandled
    timer = threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT))
    due = time.monotonic() + after
    try:
        timer.start()
        call()
    except KeyboardInterrupt:
        # Counted from when it was due, since a call that kept the GIL would hold back the sender too.
        return time.monotonic() - due
    timer.cancel()
    raise AssertionError(f"{request} ended before the signal")
"""

LONG_CALLS = {
    "paths": [
        "dw.simulate(white, 0, long, dt=1e-6)",
        "dw.simulate(white, 0, [0, 1], dt=0.1, paths=10**11, keep='moments', threads=2)",
        "dw.simulate(white, 0, long, dt=1e-4, paths=500, stop=lambda x: x[0] - 99, threads=2)",
        "dw.simulate(white, 0, long, tol=1e-5)",
        "dw.simulate(smooth, 0, [0, 1e9], paths=100, threads=2)",
        "dw.simulate(ring(2, dw.Coloured(1, kernels.Exponential(1))), 0, long, dt=1e-6)",
        "dw.simulate(slow, 0, long, dt=1e-3, paths=500, threads=2)",
        "dw.simulate(white, 0, [0, 100], dt=1e-3, paths=65_000, executor=ThreadPoolExecutor(1))",
        "dw.simulate(dw.models.ricker(), 1, [0, 1e10])",
        "dw.simulate(dw.reactions([[1]], lambda x: [1]), 0, [0, 5e9])",
        "dw.simulate(dw.models.merton(mu=0, sigma=1e-6, jump=0, spread=0), 1, long, dt=1e-5)",
    ],
    "densities": [
        "dw.evolve(white, PRIOR, long, plane, dt=1e-3, threads=2)",
        "dw.evolve(LINE, PRIOR, long, GRID, dt=1e-5, fitness=lambda x, z: np.exp(-(x[0] - z[0]) ** 2))",
        "dw.stationary(ring(3, WHITE.noise), dw.Grid([-6] * 3, [6] * 3, [60] * 3))",
        "dw.replicator([[0, 1, -1], [-1, 0, 1], [1, -1, 0]], [0.2, 0.3, 0.5], [0, 1e7])",
    ],
    "filters": [
        "dw.filter(white, **forever)",
        "dw.filter(ring(300, WHITE.noise), **rows(1000, 300))",
        "dw.smooth(white, **forever)",
        "dw.filter(white, **forever, method=dw.EnsembleKalman(500), threads=2)",
        "dw.filter(white, **forever, method=dw.Particle(500), threads=2)",
        "dw.filter(white, **rows(100, 2), dt=1e-5, method=dw.GridFilter(plane), threads=2)",
        "dw.filter(ring(30, SMOOTH.noise, SMOOTH.obs_noise), **rows(20_000, 30), method=dw.Generalised(5))",
        "dw.OnlineFilter(ring(40, WHITE.noise), prior=PRIOR, t0=0, dt=1e-6).update(4, np.zeros(40))",
        "dw.OnlineFilter(white, prior=PRIOR, t0=0, dt=1e-6).forecast(np.arange(1, 1000))",
        "dw.fit(white, **forever, free=['rate'], threads=2)",
    ],
    "generalised": [
        "gen.least_action(ring(100, SMOOTH.noise), 1, np.arange(10_000), order=5, rate=100)",
        "gen.zigzag(wavy, 1, 20, paths=200_000)",
    ],
}


def waits(requests, after=0.25):
    """The seconds from the signal to the end of each call."""
    script = f"""
before = [numbers(run(call)) for call in ("simulate", "filter", "evolve")]
for request in {requests!r}:
    print(interrupt(request, {after}), flush=True)
    np.testing.assert_equal([numbers(run(call)) for call in ("simulate", "filter", "evolve")], before)
"""
    return [float(line) for line in run_script(SETUP + script).split()]


@pytest.mark.parametrize("part", LONG_CALLS)
def test_long_calls_are_interrupted_and_later_ones_are_unharmed(part):
    assert len(waits(LONG_CALLS[part])) == len(LONG_CALLS[part])
