"""Every other filter and smoother, streams and forecasts, against DAPPER, `particles`, NumPy and SciPy."""

import numpy as np

import driftwell as dw
from baselines import cubature, grids, peers
from baselines.filters import twin_experiment
from harness import race, rms_from


def ensemble(work, dim, size, cycles, peer, run=dw.filter, peer_options=None, **options):
    """Lorenz-63 or Lorenz-96, in the settings of DAPPER's own examples."""
    model, dt, steps, variance = (dw.models.lorenz63, 0.01, 25, 2.0) if dim == 3 else (dw.models.lorenz96, 0.05, 1, 1.0)
    model = model(**{"dim": dim} if dim > 3 else {}, obs_noise=dw.Independent(variance))
    rng = np.random.default_rng(1)
    start = twin_experiment(rng.normal(size=dim), 1, dt, 400, variance, 0)[0][0]
    truth, y = twin_experiment(start, cycles, dt, steps, variance, seed=0)
    members, times = start + 0.3 * rng.normal(size=(size, dim)), dt * steps * np.arange(1, cycles + 1)
    method = dw.EnsembleKalman(size, seed=0, **options)
    return race(
        f"{work}, {dim} states, {size} members",
        lambda: run(model, times, y, prior=dw.Samples(members), t0=0, dt=dt, method=method, threads=1).mean,
        {"DAPPER": peers.dapper(peer, members, y, dt, steps, variance, infl=method.inflation, **peer_options)},
        error=rms_from(truth),
        per=cycles,
        seconds=0.3,
    )


def swing(x):
    """Two pendulums on a spring."""
    pull = 0.5 * (x[2] - x[0])
    return np.array([x[1], pull - np.sin(x[0]) - 0.2 * x[1], x[3], -pull - np.sin(x[2]) - 0.2 * x[3]])


def heights(x):
    return np.sin(x[::2])


KICKS, ERRORS, START, SPAN = np.array([0, 0.1, 0, 0.1]), 0.04, np.array([1.0, 0, -0.5, 0]), 0.1
SWING = dw.Model(swing, dim=4, noise=dw.White(KICKS), observe=heights, obs_noise=dw.Independent(ERRORS))
PRIOR, TIMES = dw.Gaussian(START, 0.05), SPAN * np.arange(200)
RUN = dw.simulate(SWING, PRIOR, TIMES, dt=0.005, seed=3)
TRUTH, Y, KALMAN = RUN.x[0], RUN.y[0], dw.Kalman()


def particle(size, run):
    rng = np.random.default_rng(0)

    def move(x):
        x = cubature.rk4(swing, x.T, SPAN).T
        x[:, 1::2] += np.sqrt(SPAN * KICKS[1]) * rng.standard_normal((size, 2))
        return x

    def log_likelihood(x, y):
        return -((heights(x.T) - y[:, None]) ** 2).sum(axis=0) / (2 * ERRORS) - np.log(2 * np.pi * ERRORS)

    def start(size):
        return START + np.sqrt(0.05) * rng.standard_normal((size, 4))

    def ours():
        post = run(SWING, TIMES, Y, prior=PRIOR, method=dw.Particle(size, seed=0), threads=1)
        return post.mean, post.log_likelihood

    return race(
        f"Particle {run.__name__}, 4 states, {size:,} particles",
        ours,
        peers.particles(start, move, log_likelihood, Y, size, run is dw.smooth),
        error=lambda found: rms_from(TRUTH)(found[0]),
        per=size * len(Y),
        seconds=0.3,
    )


def kalman_rows():
    def textbook():
        return cubature.Cubature(swing, np.diag(KICKS), heights, ERRORS * np.eye(2), START, 0.05 * np.eye(4))

    def stream(method=KALMAN):
        online = dw.OnlineFilter(SWING, prior=PRIOR, t0=0, method=method, threads=1)
        return np.array([online.update(t, row).mean for t, row in zip(TIMES, Y)])

    def textbook_stream():
        peer = textbook()
        return np.array([peer.update(Y[0])] + [(peer.predict(SPAN), peer.update(row))[1] for row in Y[1:]])

    def textbook_forecast(count):
        peer = textbook()
        for _ in range(count):
            peer.predict(SPAN)
        return peer.mean

    scored = {"error": rms_from(TRUTH), "per": len(Y), "seconds": 0.3}
    yield race(
        "Kalman smooth, 4 states",
        lambda: dw.smooth(SWING, TIMES, Y, prior=PRIOR, method=KALMAN, threads=1).mean,
        {"NumPy": lambda: textbook().smooth(SPAN, Y)[0]},
        **scored,
    )
    yield race("Streaming Kalman, 4 states", stream, {"NumPy": textbook_stream}, **scored)
    for method in (dw.EnsembleKalman(50, seed=0), dw.Particle(1000, seed=0)):
        batch = {"one call": lambda m=method: dw.filter(SWING, TIMES, Y, prior=PRIOR, method=m, threads=1).mean}
        yield race(f"Streaming {type(method).__name__}({method.size})", lambda m=method: stream(m), batch, **scored)
    online = dw.OnlineFilter(SWING, prior=PRIOR, t0=0, method=KALMAN, threads=1)
    for count in (1, 50):
        times = TIMES[1 : count + 1]
        yield race(
            f"Forecast of {count} row{'s' * (count > 1)}, 4 states",
            lambda times=times: online.forecast(times).mean[-1],
            {"NumPy": lambda count=count: textbook_forecast(count)},
            error=rms_from(dw.simulate(SWING, PRIOR, [0, times[-1]], paths=100_000, seed=0).mean[-1]),
            per=count,
            seconds=0.2,
        )


def on_grid(work, drift, variances, grid, times, steps=None, run=dw.filter):
    """The error is the distance from the means on a grid twice as fine."""
    model = dw.Model(
        drift, dim=grid.dim, noise=dw.White(variances), observe=lambda x: x[0], obs_noise=dw.Independent(1)
    )
    prior = dw.Gaussian(0, 0.3)
    y = dw.simulate(model, prior, times, dt=0.01, seed=0).y[0, :, 0]

    def ours(grid=grid):
        return run(model, times, y, prior=prior, method=dw.GridFilter(grid), threads=1).mean

    def scipy():
        densities = lambda x, y: -((x[0] - y) ** 2) / 2, lambda x: np.exp(-(x**2).sum(axis=0) / 0.6)
        return grids.grid_filter(grid, drift, variances, *densities, times, y, steps, run is dw.smooth)

    finer = ours(dw.Grid(grid.lower, grid.upper, [2 * n for n in grid.shape]))
    return race(f"Grid {run.__name__}, {work}", ours, {"SciPy": scipy}, error=rms_from(finer), per=len(y), seconds=0.3)


def rows():
    """Times are for one row, and for particles also for one particle. Errors are RMS errors of the means."""
    root = {"upd_a": "Sqrt"}
    yield ensemble("Ensemble filter", 3, 10, 100, "EnKF", peer_options=root, inflation=1.02)
    yield ensemble("Ensemble filter", 40, 24, 200, "EnKF", peer_options=root, inflation=1.013)
    perturbed = {"peer_options": {"upd_a": "PertObs"}, "update": "stochastic", "inflation": 1.06}
    yield ensemble("Stochastic ensemble filter", 40, 41, 200, "EnKF", **perturbed)
    for dim, size, cycles in ((40, 7, 50), (1000, 21, 4)):
        local = {"peer_options": {"loc_rad": 4}, "localisation": 4, "inflation": 1.04}
        yield ensemble("Localised ensemble filter", dim, size, cycles, "LETKF", **local)
    yield ensemble("Ensemble smoother", 40, 24, 100, "EnRTS", dw.smooth, root | {"DeCorr": 1}, inflation=1.013)
    yield particle(301, dw.filter)
    yield particle(5000, dw.filter)
    yield particle(5000, dw.smooth)
    yield from kalman_rows()

    line, even = dw.Grid(-3, 3, 101), 0.1 * np.arange(500)
    uneven = np.random.default_rng(0).uniform(0.05, 0.15, 100).cumsum()
    yield on_grid("double well, 101 cells", lambda x: x - x**3, 0.5, line, even)
    yield on_grid("double well, 101 cells", lambda x: x - x**3, 0.5, line, even, run=dw.smooth)
    yield on_grid("the same, irregular times", lambda x: x - x**3, 0.5, line, uneven, steps=36)
    plane = dw.Grid([-4, -4], 4, [61, 57])
    yield on_grid("Duffing, 61 x 57", lambda x: np.array([x[1], x[0] - x[0] ** 3 - x[1]]), 0.5, plane, uneven[:20], 45)

    smooth = dw.Coloured(0.05, dw.kernels.Gaussian(0.2))
    model = dw.Model(swing, dim=4, noise=smooth, observe=heights, obs_noise=smooth)
    run = dw.simulate(model, PRIOR, TIMES, seed=3)

    def coloured(method):
        return lambda: dw.filter(model, TIMES, run.y[0], prior=PRIOR, method=method, threads=1).mean

    work, kalman = "Generalised filter, 4 states, order 4", {"our Kalman": coloured(dw.Kalman())}
    yield race(work, coloured(dw.Generalised(4)), kalman, error=rms_from(run.x[0]), per=len(TIMES), seconds=0.3)
