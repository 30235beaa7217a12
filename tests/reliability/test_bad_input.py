"""Every public call refuses bad input with an error of its own, and announces whatever is not finite."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import driftwell as dw
from reliability import calls, stack_calls
from reliability.calls import LINE, PRIOR, TIMES, WHITE, Y, numbers, run_script

pytestmark = pytest.mark.any_isa

CALLS = calls.CALLS | stack_calls.CALLS
ARGUMENTS = [(call, name) for call, (_, arguments) in CALLS.items() for name in arguments]
NOT_NEGATIVE = {"dt", "tol", "rate", "sigma", "scale", "nu", "inflation", "r", "Sigma", "Xi", "level"}
MAY_BE_MISSING = {"y", "truth", "exits"}


def run(name, **changes):
    function, arguments = CALLS[name]
    return function(**arguments | changes)


def with_last(array, value):
    changed = array.copy()
    changed.flat[-1] = value
    return changed


def wrong_values(name, good):
    """Values that no call may accept for an argument."""
    yield "nonsense"
    if isinstance(good, np.ndarray):
        yield from (good[:0], good + 1j, with_last(good, np.inf))
        if name not in MAY_BE_MISSING:
            yield with_last(good, np.nan)
        if name in ("times", "unordered_times"):
            yield good[None, None]
        if name == "times":
            yield from (good[::-1], good[[0, 2, 1, *range(3, len(good))]])
        elif good.ndim == 2 and len(good) != len(good.T) and name != "coords":
            yield good.T
        if name == "cov":
            yield from ([[1, 2], [2, 1]], [[1, 0.5], [0, 1]], -1.0, np.eye(3), np.ones(3), np.ones((2, 3)))
    elif isinstance(good, pd.DatetimeIndex):
        yield from (good[:0], good[::-1], good.insert(1, pd.NaT)[:-1], good.tz_localize(None), good.astype(str), TIMES)
    elif isinstance(good, pd.DataFrame | pd.Series):
        yield from (good[:0], good[1:], good[::-1], good.shift(freq="1h"), good.astype(str), good + 1j, good / 0)
    elif isinstance(good, xr.DataArray):
        yield from (good[:0], good.isel(time=slice(1, None)), good.astype(str))
    elif isinstance(good, pd.Timestamp):
        yield from (pd.NaT, good.tz_localize(None), good + pd.Timedelta("1D"), 0.0, [good, good])
    elif isinstance(good, int):
        yield from (np.nan, np.inf, -2, 2.5, [], 10**30)
        if name != "index":
            yield -1
    elif isinstance(good, float):
        yield from (np.nan, np.inf, [], 1j)
        if name in NOT_NEGATIVE:
            yield -1.0
    elif name == "params":
        yield from ({"rat": 1.0}, {"rate": np.nan}, {"rate": [1.0, 2.0, 3.0]})
    elif name in ("states", "outputs", "parameters"):
        yield from (["nonsense"], [99], [0.5], [None], [[0]], np.nan, object())
    elif name == "time_unit":
        yield from (None, 1, 1.5, "1e3", "-1h", "0s", "1M", ["1h"], pd.NaT)
    elif name == "executor":
        yield from (2, type(good), map)
    elif name in ("sweep", "true_causes"):
        yield from ([1.0], {"nonsense": TIMES}, *(dict.fromkeys(good, value) for value in ([], 1.0, ["a"], [np.inf])))
    elif name == "candidates":
        yield from (
            {},
            list(good.values()),
            {"only": WHITE},
            good | {"other": dw.filter(WHITE, TIMES, 2 * Y, prior=PRIOR)},
        )
    elif name == "orders":
        yield from ([], 3, [0], [1.5], [99], [None, 1], [[1]])
    elif name == "free":
        yield from (["rat"], [], {"rate": (3, 1)})


def awkward_values(name, good):
    """Values that a call may accept or refuse."""
    if isinstance(good, np.ndarray):
        yield from (good[:1], 0 * good)
        if name == "times":
            yield np.r_[good[:1], good[:-1]]
    elif isinstance(good, int | float):
        yield from (0, 1)
    elif isinstance(good, list):
        yield from ([], good * 2)
    elif name == "params":
        yield from ({"rate": 0.0}, {"rate": -30.0})


def assert_is_explained(error):
    """The library's messages are sentences. Those that leak out of NumPy, SciPy or pybind11 are not."""
    assert type(error) in (ValueError, TypeError, dw.TraceError, dw.NumericalError), repr(error)
    assert str(error).partition("\n")[0].endswith((".", "?")), repr(error)


@pytest.mark.parametrize("call", CALLS)
def test_the_unchanged_call_works(call):
    assert np.isfinite(numbers(run(call))).all()


@pytest.mark.parametrize(("call", "name"), ARGUMENTS)
def test_a_wrong_argument_is_refused_and_explained(call, name):
    for value in wrong_values(name, CALLS[call][1][name]):
        with pytest.raises((ValueError, TypeError)) as caught:
            run(call, **{name: value})
            pytest.fail(f"{name}={value!r} was accepted")
        assert_is_explained(caught.value)


@pytest.mark.parametrize("call", CALLS)
def test_an_awkward_argument_gives_numbers_or_an_explanation(call):
    for name, good in CALLS[call][1].items():
        for value in awkward_values(name, good):
            with warnings.catch_warnings(record=True, action="always") as doubts:
                try:
                    result = numbers(run(call, **{name: value}))
                except (ValueError, TypeError, dw.NumericalError) as error:
                    assert_is_explained(error)
                    continue
            assert np.isfinite(result).all() or dw.AccuracyWarning in [d.category for d in doubts], (name, value)


@pytest.mark.parametrize(
    "parts",
    [
        {"drift": lambda x: [1, 2, 3]},
        {"drift": lambda x: x[0]},
        {"drift": lambda x: np.outer(x, x)},
        {"noise": dw.White(diffusion=lambda x: np.ones((3, 2)))},
        {"observe": lambda x: x[0], "obs_noise": dw.Independent([1, 2])},
        {"log_likelihood": lambda x, y: x},
    ],
)
def test_a_function_with_the_wrong_number_of_outputs_is_refused(parts):
    with pytest.raises(ValueError, match="shape") as caught:
        dw.filter(dw.Model(dim=2, **parts), TIMES, Y, prior=PRIOR, method=dw.Particle(10))
    assert_is_explained(caught.value)


@pytest.mark.parametrize("noise", [None, dw.White(1e-4), dw.Coloured(1e-4, dw.kernels.Gaussian(0.1))])
def test_a_model_that_explodes_says_when(noise):
    with pytest.raises(dw.NumericalError, match=r"At t = 0\.(5|49)"):
        dw.simulate(dw.Model(lambda x: x**2, dim=1, noise=noise), 2, [0, 1], seed=0)


@pytest.mark.parametrize("method", [dw.Kalman(), dw.EnsembleKalman(20, seed=0), dw.Particle(50, seed=0)], ids=repr)
def test_a_filter_whose_model_explodes_says_so(method):
    model = dw.Model(lambda x: x**2, dim=1, noise=dw.White(1e-4), obs_noise=dw.Independent(1))
    with pytest.raises(dw.NumericalError, match="At t = "):
        dw.filter(model, [0, 1], [2, 2], prior=dw.Gaussian(2, 1e-4), method=method, dt=1e-3)


def test_a_stiff_model_is_right_by_default():
    stiff = LINE.with_params(rate=1e3)
    assert dw.filter(stiff, [0, 1], [np.nan] * 2, prior=PRIOR).cov[1, 0, 0] == pytest.approx(5e-4)
    assert dw.simulate(stiff, 1, [0, 0.1], paths=4000, seed=0).cov[1, 0, 0] == pytest.approx(5e-4, rel=0.08)
    with pytest.raises(dw.NumericalError, match="smaller dt"):
        dw.simulate(WHITE.with_params(rate=1e3), 1, [0, 100], dt=0.1)


def test_absurd_sizes_are_refused_under_a_memory_cap():
    resource = pytest.importorskip("resource")
    if not hasattr(resource, "prlimit"):
        pytest.skip("Only Linux enforces a cap on the address space.")
    output = run_script("""
        import psutil, resource
        many = np.linspace(0, 1, 100_000)
        wide = lambda dim, **parts: dw.Model(lambda x: -x, dim=dim, obs_noise=dw.Independent(1), **parts)
        big, rough = wide(1000, noise=dw.White(1)), wide(3, noise=dw.White(1))
        smooth = wide(1000, noise=SMOOTH.noise)
        requests = [
            'run("simulate", paths=10**7)',
            'run("simulate", dt=1e-15)',
            'run("simulate", paths=10**12, keep="moments", dt=1e-6)',
            'run("simulate", paths=10**4, params=None, sweep={"rate": many})',
            'dw.simulate(big, 0, many, keep="moments", full_cov=True, dt=1)',
            'dw.simulate(big, 0, many[:1000], full_cov=True, dt=1).cov',
            'run("Model", dim=10**9)',
            'run("Grid", shape=10**9)',
            'run("evolve", grid=dw.Grid(-6, 6, 10**4), times=many)',
            'dw.stationary(rough, dw.Grid([-6] * 3, [6] * 3, [300] * 3))',
            'run("temper", grid=dw.Grid(-6, 6, 10**4), times=many)',
            'run("Particle", size=10**8)',
            'run("EnsembleKalman", size=10**8)',
            'run("GridFilter", grid=dw.Grid(-6, 6, 10**8))',
            'run("Generalised", order=1000)',
            'run("smooth", times=many, y=np.zeros((len(many), 2)), method=dw.EnsembleKalman(10**5))',
            'dw.filter(big, many[:1000], np.zeros((1000, 1000)), prior=PRIOR, full_cov=True)',
            'dw.OnlineFilter(big, prior=PRIOR, t0=0, full_cov=True).forecast(many)',
            'run("covariance", count=10**5)',
            'run("embed", order=10**5)',
            'run("zigzag", paths=10**8)',
            'run("zigzag", order=10**5)',
            'run("zigzag", paths=10**4)(many)',
            'run("least_action", model=smooth, x0=0)',
            'run("linear_moments", order=10**5)',
            'run("linear_moments, exact", times=many).autocov',
        ]
        cap = psutil.Process().memory_info().vms + 2**29
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        for request in requests:
            try:
                eval(request)
            except ValueError as error:
                assert str(error).endswith("."), (request, error)
            else:
                raise AssertionError(f"{request} was accepted")
        print(np.isfinite(numbers(run("filter"))).all())
    """)
    assert output == "True\n"
