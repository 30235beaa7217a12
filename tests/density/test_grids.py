"""Starts, honest grids, and bad input."""

import _thread
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

import driftwell as dw
from driftwell._support.native import core

WALK, LINE = dw.Model(dim=1, noise=dw.White(1.0)), dw.Grid(-6, 6, 60)


def suggested(warning):
    return eval("dw." + str(warning[0].message).split("Try ")[1].rstrip("."))


def test_a_coarse_grid_is_reported_with_one_that_works():
    model = dw.Model(lambda x: -x, dim=1, noise=dw.White(0.02))
    with pytest.warns(dw.AccuracyWarning, match="too coarse") as caught:
        dw.evolve(model, dw.Gaussian(1, 0.2), [0, 5], dw.Grid(-4, 4, 30))
    run = dw.evolve(model, dw.Gaussian(1, 0.2), [0, 5], suggested(caught))
    assert run.cov[-1, 0, 0] == pytest.approx(0.01 + 0.19 * np.exp(-10), rel=1e-2)


def test_mass_at_a_default_wall_is_reported_with_a_wider_grid():
    with pytest.warns(dw.AccuracyWarning, match="upper edge of axis 0") as caught:
        dw.evolve(WALK, dw.Gaussian(0, 0.1), [0, 1], dw.Grid(-6, 2, 80))
    assert dw.evolve(WALK, dw.Gaussian(0, 0.1), [0, 1], suggested(caught)).cov[-1, 0, 0] == pytest.approx(1.1, abs=1e-5)
    dw.evolve(WALK, dw.Gaussian(0, 0.1), [0, 1], dw.Grid(-6, 2, 80, "reflecting"))


def test_a_wall_that_was_hit_between_the_saved_times_is_reported():
    model = dw.Model(lambda x, t: 6 * np.cos(t), dim=1, noise=dw.White(0.1))
    with pytest.warns(dw.AccuracyWarning, match="upper edge"):
        dw.evolve(model, dw.Gaussian(0, 0.1), [0, np.pi], dw.Grid(-8, 5, 200))


def test_selection_sharper_than_a_cell_is_reported():
    with pytest.warns(dw.AccuracyWarning, match="too coarse"):
        dw.evolve(dw.Model(dim=1), dw.Gaussian(0, 1), [0, 1], LINE, fitness=lambda x: -500 * (x - 0.1) ** 2)


@pytest.mark.parametrize("cov", [0, 1e-6, [0.3, 0], [[0.3, 0.3], [0.3, 0.3]], [[0.3, 0.2], [0.2, 0.3]]])
def test_a_start_keeps_its_mean_and_nearly_its_covariance(cov):
    start = dw.Gaussian([0.33, -0.21], cov)
    run = dw.evolve(dw.Model(dim=2), start, [0], dw.Grid([-4, -4], 4, 80))
    assert run.mean[0] == pytest.approx(start.mean, abs=1e-7)
    assert run.cov[0] == pytest.approx(start.matrix(), abs=0.1**2 / 4 + 1e-9)


def test_samples_keep_their_mean_and_a_periodic_axis_wraps():
    assert dw.evolve(WALK, dw.Samples([0.11, -1.5, 2]), [0], LINE).mean[0, 0] == pytest.approx(0.61 / 3)
    p = dw.evolve(WALK, dw.Gaussian(7, 0.01), [0], dw.Grid(0, 1, 50, "periodic")).p[0]
    assert p == pytest.approx(p[::-1]) and p[0] == pytest.approx(np.exp(-0.005) / np.sqrt(0.02 * np.pi))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dw.Grid(1, 0, 10), "lower < upper"),
        (lambda: dw.Grid([0] * 5, 1, 10), "1 to 4 axes"),
        (lambda: dw.Grid(0, 1, 2), "at least 4"),
        (lambda: dw.Grid(0, 1, 10, "absorb"), "Did you mean 'absorbing'"),
        (lambda: dw.Grid(0, 1, 10, [("periodic", "absorbing")]), "both sides"),
        (lambda: dw.evolve(dw.Model(dim=2), 0, [0, 1], LINE), "one axis for each state"),
        (lambda: dw.evolve(WALK, 7, [0, 1], LINE), "outside"),
        (lambda: dw.evolve(WALK, dw.Gaussian(100, 1), [0, 1], LINE), "no mass"),
        (lambda: dw.evolve(WALK, dw.Density(np.ones(5)), [0, 1], LINE), "shape"),
        (lambda: dw.evolve(WALK, dw.Density(np.sin), [0, 1], LINE), "negative"),
        (lambda: dw.evolve(dw.Model(dim=4), 0, [0, 1], dw.Grid([-1] * 4, 1, 3000)), "GB of memory"),
        (lambda: dw.evolve(dw.Model(dim=1, noise=dw.Coloured(1, dw.kernels.Gaussian(1))), 0, [0, 1], LINE), "Coloured"),
        (lambda: dw.stationary(dw.Model(lambda x, t: t - x, dim=1, noise=dw.White(1)), LINE), "depends on time"),
        (lambda: dw.stationary(dw.Model(lambda x: -x, dim=1), LINE), "needs noise"),
        (lambda: dw.replicator(np.eye(2), [1, -1], [0, 1]), "zero or more"),
        (lambda: dw.replicator(np.eye(2), [1, 1], [0, 1], mutation=[[0.9, 0.3], [0.1, 0.7]]), "mutation.T"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_drift_that_is_not_finite_names_the_cell():
    with pytest.raises(dw.NumericalError, match=r"drift is -?nan at the cell centre \[-5.9\]"):
        dw.evolve(dw.Model(np.sqrt, dim=1), 1, [0, 1], LINE)


def test_a_hopeless_pace_is_refused():
    with pytest.raises(dw.NumericalError, match=r"more steps.*units"):
        dw.evolve(dw.Model(lambda x: -1e15 * x, dim=1), dw.Gaussian(1, 0.3), [0, 1], LINE)


def test_a_pace_that_picks_up_is_not_refused():
    # Steps grow with t, and the density is carried log(1 + 1e14) along the ring.
    ring = dw.Grid(0, 2 * np.pi, 400, "periodic")
    run = dw.evolve(dw.Model(lambda t: 1 / (t + 1e-14), dim=1), dw.Gaussian(np.pi, 0.1), [0, 1], ring)
    assert run.mean[-1, 0] == pytest.approx((np.pi + np.log(1e14)) % (2 * np.pi), abs=1e-3)


def test_the_smoothers_operator_is_the_transpose_of_the_filters():
    noise = dw.White(diffusion=lambda x: 0.1 * (np.eye(3) + np.outer(np.sin(x), x)))
    model = dw.Model(lambda x: np.roll(x, 1) + np.cos(x), dim=3, noise=noise)
    grid = dw.Grid([-1] * 3, 1, [19, 5, 21], ["absorbing", "periodic", ("reflecting", "absorbing")])
    stepper = core.DensityStepper(core.DensityPlan(grid.native(), model.equations({}).system, None, False), [])
    p, q = np.random.default_rng(0).normal(size=(2, *grid.shape))
    assert np.vdot(q, stepper.rate(p, 0, [])) == pytest.approx(
        np.vdot(p, stepper.rate(q, 0, [], adjoint=True)), rel=1e-10
    )


def test_results_pickle_with_what_they_compute_on_demand():
    run = dw.evolve(WALK, dw.Gaussian(0, 1), [0, 0.1], LINE, fitness=lambda x: -(x**2))
    assert np.array_equal(pickle.loads(pickle.dumps(run)).current(), run.current())


def test_ctrl_c_stops_a_long_run():
    model = dw.Model(lambda x: [1.0, 1.0], dim=2)
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        dw.evolve(model, dw.Gaussian(0, 0.01), [0, 1e6], dw.Grid([-1, -1], 1, 200, "periodic"))


@pytest.mark.any_isa
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_128_cubed_grid_takes_under_200_bytes_a_cell():
    script = """if True:
        import numpy as np, driftwell as dw
        peak = lambda: 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        model = dw.Model(lambda x: np.sin(x.sum()) - x, dim=3, noise=dw.White(np.eye(3) + 0.2))
        before = peak()
        run = dw.evolve(model, dw.Gaussian(0, 1), [0, 1e-4], dw.Grid([-6] * 3, 6, 128), fitness=lambda x: -x @ x)
        print((peak() - before - run.p.nbytes) / 128**3)
    """
    assert 50 < float(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout) < 200


def test_a_short_dose_is_not_stepped_over():
    model = dw.Model(lambda t: np.where((t > 3.3) & (t < 3.35), 20, 0), dim=1, noise=dw.White(1e-3))
    start, grid = dw.Gaussian(0, 0.1), dw.Grid(-4, 5, 120)
    assert dw.evolve(model, start, [0, 100], grid).mean[1, 0] == pytest.approx(1, abs=1e-5)


def test_a_grid_past_the_models_bounds_is_refused():
    with pytest.raises(ValueError, match="End the grid at the bound"):
        dw.evolve(dw.Model(dim=1, noise=dw.White(1.0), bounds=(0, None)), 1, [0, 1], dw.Grid(-5, 5, 50))
