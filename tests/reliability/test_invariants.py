"""On random models, densities keep mass and sign, covariances stay valid, and neither threads nor units matter."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import driftwell as dw
from driftwell._support.native import core

pytestmark = pytest.mark.filterwarnings("ignore::driftwell.AccuracyWarning")

SEEDS = st.integers(0, 2**32)
UNITS = st.integers(-9, 9).map(lambda power: 1.7 * 10.0**power)
METHODS = {
    "cubature": dw.Kalman(),
    "extended": dw.Kalman(moments="linearised"),
    "ensemble": dw.EnsembleKalman(40, seed=0),
    "particle": dw.Particle(300, seed=0),
    "generalised": dw.Generalised(3),
}


def random_problem(seed, *, smooth=False, singular=False, length=1.0, second=1.0):
    """A stable nonlinear model, irregular times, data with gaps and a prior, in the given units of state and time."""
    rng = np.random.default_rng(seed)
    dim, outputs = rng.integers(1, 5), rng.integers(1, 4)
    coupling, sensor = rng.normal(size=(dim, dim)), rng.normal(size=(outputs, dim))
    root = rng.normal(size=(dim, 1 if singular else dim + 2))
    cov = root @ root.T / root.shape[1] * length**2
    error, kernel = (10 ** rng.uniform(-10, 2) if singular else 0.5) * length**2, dw.kernels.Gaussian(0.4 * second)
    model = dw.Model(
        lambda x: (length * np.tanh(coupling @ x / length) - x) / second,
        dim=dim,
        noise=dw.Coloured(cov / second**2, kernel) if smooth else dw.White(cov / second),
        observe=lambda x: sensor @ x,
        obs_noise=dw.Coloured(error, kernel) if smooth else dw.Independent(error),
    )
    y = np.where(rng.random((12, outputs)) < 0.2, np.nan, rng.normal(size=(12, outputs)))
    prior = dw.Gaussian(rng.normal(size=dim) * length, length**2)
    return model, np.cumsum(rng.uniform(0.05, 0.3, 12)) * second, y * length, prior


@given(SEEDS, st.integers(1, 3), st.sampled_from(["reflecting", "periodic", "absorbing"]), st.booleans())
def test_densities_keep_their_mass_and_sign(seed, dim, walls, selected):
    rng = np.random.default_rng(seed)
    coupling, noise = 3 * rng.normal(size=(dim, dim)), 10 ** rng.uniform(-4, 0, dim) * (rng.random(dim) < 0.8)
    model = dw.Model(lambda x: coupling @ np.sin(x + 1), dim=dim, noise=dw.White(noise))
    grid = dw.Grid([-np.pi] * dim, [np.pi] * dim, rng.integers(9, [90, 30, 14][dim - 1], dim), walls)
    ragged = rng.random(grid.shape) ** 8 * (rng.random(grid.shape) < 0.7)
    fitness = (lambda x: 5 * np.cos(x[0])) if selected else None
    run = dw.evolve(model, dw.Density(ragged), [0, 0.01, 0.3], grid, fitness=fitness, tol=1e-4)
    mass = run.p.reshape(3, -1).sum(axis=1) * grid.cell_volume
    assert run.p.min() >= 0
    if walls != "absorbing":
        np.testing.assert_allclose(mass, 1, rtol=1e-11)
    elif not selected:
        np.testing.assert_allclose(mass, run.mass, rtol=1e-11)
        assert (np.diff(mass) < 1e-12).all()


@pytest.mark.parametrize(
    ("name", "estimate"),
    [(name, dw.filter) for name in METHODS] + [(name, dw.smooth) for name in METHODS if name != "generalised"],
)
@settings(max_examples=12)
@given(SEEDS, st.booleans())
def test_covariances_stay_symmetric_and_semidefinite(name, estimate, seed, singular):
    smooth = name == "generalised"
    model, times, y, prior = random_problem(seed, smooth=smooth, singular=singular and not smooth)
    posterior = estimate(model, times, y, prior=prior, method=METHODS[name])
    cov = posterior.cov
    size = np.trace(cov, axis1=1, axis2=2)
    assert np.isfinite(cov).all() and np.isfinite(posterior.mean).all()
    assert (np.abs(cov - cov.mT).max(axis=(1, 2)) <= 1e-14 * size).all()
    assert (np.linalg.eigvalsh(cov)[:, 0] >= -1e-12 * size).all()
    np.testing.assert_allclose(posterior.std**2, np.diagonal(cov, axis1=1, axis2=2), rtol=1e-12)


@settings(max_examples=12)
@given(SEEDS, st.booleans(), st.integers(2, 5), st.integers(500, 3000), st.sampled_from(["paths", "moments"]))
def test_paths_do_not_depend_on_threads(seed, smooth, threads, paths, keep):
    model, times, _, prior = random_problem(seed, smooth=smooth)
    one, many = (dw.simulate(model, prior, times, paths=paths, keep=keep, seed=seed, threads=n) for n in (1, threads))
    np.testing.assert_equal([one.x, one.y, one.mean, one.cov], [many.x, many.y, many.mean, many.cov])


@pytest.mark.parametrize("method", [dw.Kalman(), dw.EnsembleKalman(3001, seed=0), dw.Particle(9001, seed=0)], ids=repr)
@settings(max_examples=4)
@given(SEEDS, st.integers(2, 5), st.booleans())
def test_filters_do_not_depend_on_threads(method, seed, threads, several):
    model, times, y, prior = random_problem(seed)
    y = np.stack([y, -y, y[::-1]]) if several else y
    one, many = (dw.filter(model, times, y, prior=prior, method=method, dt=0.05, threads=n) for n in (1, threads))
    np.testing.assert_equal([one.mean, one.cov, one.log_likelihood], [many.mean, many.cov, many.log_likelihood])


@settings(max_examples=4)
@given(st.integers(2, 5), st.integers(100, 160), st.integers(100, 160))
def test_densities_do_not_depend_on_threads(threads, rows, columns):
    model = dw.Model(lambda x: [x[1], -np.sin(x[0]) - x[1]], dim=2, noise=dw.White([0.1, 1]))
    grid, start = dw.Grid([-6, -6], [6, 6], [rows, columns]), dw.Gaussian(1, 0.5)
    one, many = (dw.evolve(model, start, [0, 0.1], grid, fitness=lambda x: x[0], threads=n) for n in (1, threads))
    np.testing.assert_equal([one.p, one.log_growth], [many.p, many.log_growth])


@settings(max_examples=15)
@given(SEEDS, st.booleans(), UNITS, UNITS)
def test_paths_do_not_depend_on_units(seed, smooth, length, second):
    def paths(**units):
        model, times, _, prior = random_problem(seed, smooth=smooth, **units)
        return dw.simulate(model, prior, times, paths=5, seed=seed).x

    np.testing.assert_allclose(paths(length=length, second=second) / length, paths(), atol=1e-6)


@pytest.mark.parametrize("name", METHODS)
@settings(max_examples=10)
@given(SEEDS, UNITS, UNITS)
def test_filters_do_not_depend_on_units(name, seed, length, second):
    def posterior(**units):
        model, times, y, prior = random_problem(seed, smooth=name == "generalised", **units)
        return dw.filter(model, times, y, prior=prior, method=METHODS[name])

    usual, scaled = posterior(), posterior(length=length, second=second)
    np.testing.assert_allclose(scaled.mean / length, usual.mean, atol=1e-5)
    np.testing.assert_allclose(scaled.std / length, usual.std, rtol=1e-5)


@settings(max_examples=10)
@given(UNITS, UNITS)
def test_densities_do_not_depend_on_units(length, second):
    def density(length, second):
        model = dw.Model(lambda x: (x - x**3 / length**2) / second, dim=1, noise=dw.White(length**2 / second))
        grid, start = dw.Grid(-4 * length, 4 * length, 100), dw.Gaussian(length, 0.1 * length**2)
        return length * np.r_[dw.evolve(model, start, [0, second], grid).p[1], dw.stationary(model, grid).p]

    np.testing.assert_allclose(density(length, second), density(1.0, 1.0), atol=1e-8)


@given(
    st.lists(st.integers(5, 22), min_size=1, max_size=4).filter(lambda shape: np.prod(shape) < 20_000),
    st.lists(st.sampled_from(["reflecting", "absorbing", "periodic"]), min_size=4, max_size=4),
    st.sampled_from([0, 1, 2]),
)
def test_the_sweep_and_its_separately_written_transpose_agree_on_any_grid(shape, walls, noisiness):
    dim = len(shape)
    noise = [None, dw.White(np.eye(dim) + 0.3), dw.White(diffusion=lambda x: np.eye(dim) + np.outer(np.sin(x), x))]
    model = dw.Model(lambda x: np.roll(x, 1) + np.cos(x), dim=dim, noise=noise[noisiness])
    grid = dw.Grid([-1] * dim, 1, shape, walls[:dim])
    stepper = core.DensityStepper(core.DensityPlan(grid.native(), model.equations({}).system, None, False), [])
    p, q = np.random.default_rng(0).normal(size=(2, *shape))
    rate = stepper.rate(p, 0, [])
    assert abs(np.vdot(q, rate) - np.vdot(p, stepper.rate(q, 0, [], adjoint=True))) < 1e-13 * np.abs(rate).sum()
