"""`dw.generalised`, `dw.misspecified` and the small calls, against NumPy and SciPy where those can do the job."""

import numpy as np
from scipy import linalg, signal, special
from scipy.integrate import solve_ivp

import driftwell as dw
from harness import race, rms_from

SMOOTH = dw.Coloured(0.3, dw.kernels.Gaussian(0.5))
OSCILLATOR = dw.models.van_der_pol(noise=SMOOTH)


def timed(work, ours, rivals=None, exact=None):
    return race(work, ours, rivals, error=None if exact is None else rms_from(exact), seconds=0.2)


def stable(dim):
    return np.random.default_rng(dim).normal(size=(dim, dim)) / np.sqrt(4 * dim) - np.eye(dim)


def least_action(work, model, start, end):
    """The most likely path is the noise-free one."""
    times = np.linspace(0, end, 51)
    exact = solve_ivp(lambda _, x: model.drift(x), (0, end), start, "DOP853", times, rtol=1e-11, atol=1e-11).y.T
    return timed(work, lambda: dw.generalised.least_action(model, start, times, order=3, rate=1e8).x, exact=exact)


def linear_moments(dim):
    """With exponential noise, the state and the noise together obey a Lyapunov equation."""
    a, times, identity = stable(dim), np.linspace(0, 3, 31), np.eye(dim)
    model = dw.Model(lambda x: a @ x, dim=dim, noise=dw.Coloured(1.0, dw.kernels.Exponential(0.5)))

    def scipy():
        whole = np.block([[a, identity], [0 * a, -2 * identity]])
        steady = linalg.solve_continuous_lyapunov(whole, -linalg.block_diag(0 * a, 4 * identity))
        flows = linalg.expm(times[:, None, None] * whole)[:, :dim]
        return steady[:dim, :dim] + flows @ (linalg.block_diag(0 * a, identity) - steady) @ flows.mT

    work = f"linear_moments, {dim} states"
    return timed(work, lambda: dw.generalised.linear_moments(model, 1, times).cov, {"SciPy": scipy}, scipy())


def embed(count):
    times = 0.01 * np.arange(count)
    y, inner = np.sin(times), slice(2, -2)

    def scipy():
        return np.stack([signal.savgol_filter(y, 5, 4, k, 0.01) for k in range(5)], axis=1)[inner, 1]

    rivals = {"SciPy, even times only": scipy}
    work = f"embed, order 4, {count:,} rows"
    return timed(work, lambda: dw.generalised.embed(times, y, 4, 2)[inner, 1, 0], rivals, np.cos(times[inner]))


def steady_state(dim):
    a, identity = stable(dim), np.eye(dim)

    def scipy():
        return linalg.solve_continuous_are(a.T, identity, identity, identity)

    def ours():
        return dw.misspecified.steady_state(a, identity, identity, identity, np.ones(dim)).cov

    return timed(f"steady_state, {dim} states", ours, {"SciPy, its covariance only": scipy}, scipy())


def callback(count):
    """The rival is Euler's method at the same step, on all paths at once."""
    bessel = dw.callback(special.j0, vectorised=True)
    model = dw.Model(lambda x: bessel(x) - x, dim=1, noise=dw.White(0.01))

    def numpy():
        x, rng = np.zeros(count), np.random.default_rng(0)
        for _ in range(1000):
            x += 0.01 * (special.j0(x) - x) + 0.01 * rng.standard_normal(count)
        return x

    def ours():
        return dw.simulate(model, 0, [0, 10], paths=count, dt=0.01, method="euler", seed=0, threads=1).x

    return timed(f"callback, 1,000 steps of {count:,} paths", ours, {"NumPy": numpy})


def fisher_rao(cells):
    grid = dw.Grid(-9, 9, cells)
    x = np.linspace(-9, 9, 2 * cells + 1)[1::2]
    p, q = (np.exp(-((x - mean) ** 2) / 2) / np.sqrt(2 * np.pi) for mean in (0, 1))
    change, apart = x * p, 2 * np.arccos(np.exp(-1 / 8))
    yield timed(f"fisher_rao, {cells:,} cells", lambda: dw.fisher_rao(p, change, change, grid), exact=1)
    yield timed(f"fisher_rao_distance, {cells:,} cells", lambda: dw.fisher_rao_distance(p, q, grid), exact=apart)


def rows():
    """Times are for one call. Errors are RMS distances from the exact answer."""
    generalised, wrong, rng = dw.generalised, dw.misspecified, np.random.default_rng(0)
    yield least_action("least_action, van der Pol, order 3", OSCILLATOR, [2, 0], 5)
    yield least_action("The same, Lorenz-96, 13 states", dw.models.lorenz96(13, noise=SMOOTH), rng.normal(size=13), 1)
    for dim in (2, 21):
        yield linear_moments(dim)
    for count in (101, 200_001):
        yield embed(count)
    for count in (1, 20_001):
        coords = rng.normal(size=(count, 5, 2))
        for call in (
            generalised.flow,
            generalised.flow_jacobian,
            generalised.lagrangian,
            generalised.lagrangian_gradient,
        ):
            yield timed(f"{call.__name__}, order 4, {count:,} of them", lambda f=call, c=coords: f(OSCILLATOR, c))
    a, times = stable(3), np.linspace(0, 0.5, 51)
    linear = dw.Model(lambda x: a @ x, dim=3, noise=SMOOTH)
    yield timed("action of a function, order 4", lambda: generalised.action(OSCILLATOR, lambda t: [np.cos(t), t], 4))
    yield timed("linear_moments, 3 states, Gaussian kernel", lambda: generalised.linear_moments(linear, 1, times).cov)
    yield timed("linear_density, 3 states, order 6", lambda: generalised.linear_density(linear, 1, times, 6))
    yield timed("linear_radius, 3 states", lambda: generalised.linear_radius(linear))
    yield timed("transport, 3 states, order 6", lambda: generalised.transport(np.ones((7, 3)), 1, times))
    yield timed("covariance, 7 derivatives", lambda: generalised.covariance(SMOOTH.kernel, 7))
    yield timed("autocovariance, 7 derivatives, 51 lags", lambda: generalised.autocovariance(SMOOTH.kernel, 7, times))

    seen = dw.models.van_der_pol(noise=SMOOTH, obs_noise=SMOOTH)
    data = (sampled := 0.2 * np.arange(101)), dw.simulate(seen, [2, 0], sampled, seed=0).y[0]
    yield timed("choose_order, 101 rows", lambda: dw.choose_order(seen, *data, prior=dw.Gaussian([2, 0], 1), threads=1))

    for dim in (2, 51):
        yield steady_state(dim)
    system = a, np.eye(3), np.eye(3), np.eye(3), np.ones(3)
    yield timed("transient, 3 states", lambda: wrong.transient(*system, 1, 0, times))
    yield timed("optimal, 3 states", lambda: wrong.optimal(*system))
    times, noises = 0.01 * np.arange(5000), {"noise": dw.White(1.0), "obs_noise": dw.White(0.1)}
    y = dw.simulate(dw.Model(lambda x: 1 - x, dim=1, **noises), 0, times, seed=0).y[0]
    assumed = dw.Model(lambda x: -x, dim=1, **noises)
    yield timed("tune, 5,000 rows", lambda: wrong.tune(assumed, times, y, prior=0))
    yield timed("sampling_interval, 5,000 rows", lambda: dw.sampling_interval(times, y))

    filtered = dw.filter(assumed, times, y, prior=0)
    yield timed("compare, 2 candidates of 5,000 rows", lambda: dw.compare({"one": filtered, "other": filtered}))
    rhythm = dw.Model(lambda x: [x[1], -x[0]], dim=2, noise=SMOOTH, observe=lambda x: x[0])
    response = dw.Model(lambda x, v: v - x, dim=1, noise=SMOOTH, causes={"v": SMOOTH}, obs_noise=SMOOTH)
    yield timed("stack, 2 levels", lambda: dw.stack(rhythm, response))
    for count in (10, 5000):
        yield callback(count)
    for cells in (201, 1_000_001):
        yield from fisher_rao(cells)
