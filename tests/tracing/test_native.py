"""Native code gives the interpreter's bits, and is made only when it pays."""

import multiprocessing
import os
import threading

import numpy as np
import pytest
from scipy import special

import driftwell as dw
from driftwell._support.native import core
from reliability.calls import CALLS, numbers, run, run_script

UNARY = [
    np.negative,
    np.abs,
    np.sign,
    np.floor,
    np.ceil,
    np.rint,
    np.sqrt,
    np.sin,
    np.exp,
    np.log,
    np.tanh,
    special.erfc,
]
BINARY = [np.add, np.subtract, np.multiply] * 4 + [np.divide, np.minimum, np.maximum, np.remainder, np.hypot, np.power]
BINARY += [
    lambda a, b, test=test: np.where(test(a, b), a, -b) for test in (np.less, np.less_equal, np.equal, np.not_equal)
]
AWKWARD = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 0.5, 2.5, 1e-310, 1e-160, 1e300]
LORENZ = dw.models.lorenz63(noise=dw.White(1.0))


@pytest.fixture(autouse=True)
def _restored_policy():
    yield
    core.set_native_policy(os.environ.get("DRIFTWELL_NATIVE", "auto"))


def both_ways(work):
    core.set_native_policy("off")
    before, interpreted = core.native_count(), work()
    assert core.native_count() == before
    core.set_native_policy("always")
    return interpreted, work()


def assert_same_bits(first, second):
    assert np.array_equal(first, second, equal_nan=True)
    assert np.array_equal(np.signbit(first) & (first == first), np.signbit(second) & (second == second))


def random_model(seed, dim=6):
    """The choices are made outside the trace, which allows no draws."""
    rng, steps = np.random.default_rng(seed), []
    for k in range(rng.choice([5, 40, 400])):
        functions = BINARY if rng.random() < 0.7 else UNARY
        recent = max(dim + k - rng.geometric(0.2), 0)
        steps.append(
            (functions[rng.integers(len(functions))], [rng.integers(dim + k), recent][: 1 + (functions is BINARY)])
        )
    matrix, outputs = rng.normal(size=(dim, dim)), rng.integers(dim + len(steps), size=dim - 2)

    def drift(x):
        values = [*x[:-2], 0.7 * x[-2] + 0.1, np.interp(x[-1], [-1, 0, 2], [3, 1, 4])]
        for function, operands in steps:
            values.append(function(*(values[k] for k in operands)))
        chosen = np.array([values[k] for k in (*outputs, -1, -1)])
        return matrix @ chosen if seed % 5 == 0 else chosen

    return dw.Model(drift, dim=dim)


@pytest.mark.parametrize("seed", range(30))
def test_random_graphs_and_their_derivatives_give_the_same_bits(seed):
    model, rng = random_model(seed), np.random.default_rng(seed)
    points = np.where(rng.random((200, 6)) < 0.15, rng.choice(AWKWARD, (200, 6)), rng.normal(size=(200, 6)))
    before = core.native_count()
    for work in (lambda: model.drift(points), lambda: model.jacobian(points), lambda: model.drift(points[seed])):
        assert_same_bits(*both_ways(work))
    assert core.native_count() > before


@pytest.mark.parametrize("name", CALLS)
def test_every_call_gives_the_same_bits(name):
    assert_same_bits(*both_ways(lambda: numbers(run(name))))


@pytest.mark.parametrize("paths", [1, 3, 300])
@pytest.mark.parametrize("dim", [1, 7, 1500])
def test_carried_states_give_the_same_bits_whatever_the_size(paths, dim):
    model = dw.Model(lambda x: np.sin(np.roll(x, 1) - x) - x * np.roll(x, 2) ** 2, dim=dim, noise=dw.White(0.1))
    assert_same_bits(*both_ways(lambda: dw.simulate(model, 0.5, [0, 0.03, 0.1], paths=paths, dt=0.01, seed=1).x))


def long_run(seed=1):
    return dw.simulate(LORENZ, [1, 1, 1], [0, 2], paths=2000, dt=1e-3, seed=seed, threads=2).x


def test_threads_may_ask_for_the_same_code_at_once():
    core.set_native_policy("off")
    expected, found = long_run(), []
    core.set_native_policy("always")
    workers = [threading.Thread(target=lambda: found.append(long_run())) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert len(found) == 4 and all(np.array_equal(each, expected) for each in found)


def in_child(seed):
    before = core.native_count()
    return long_run(), random_model(seed).drift(np.ones(6)), core.native_count() - before


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_runs_its_parents_code_and_compiles_its_own():
    core.set_native_policy("always")
    expected, (reader, writer) = long_run(), multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=lambda: writer.send(in_child(1)))
    child.start()
    assert reader.poll(60)
    paths, drift, compiled = reader.recv()
    child.join()
    assert np.array_equal(paths, expected) and compiled > 0
    assert_same_bits(drift, random_model(1).drift(np.ones(6)))


@pytest.mark.any_isa
def test_llvm_is_loaded_by_a_long_run_and_not_by_a_short_one(monkeypatch):
    script = """
        from driftwell._support.native import core
        model = dw.models.lorenz96(noise=dw.White(0.1))
        dw.simulate(model, 8.0, [0, 1], paths=100, dt=0.01)
        print("llvmlite" in sys.modules, end=" ")
        dw.simulate(model, 8.0, [0, 20], paths=2000, dt=0.01, method="rk4", threads=1)
        print(core.native_count() > 0)
    """
    for setting, printed in (("auto", "False True"), ("off", "False False")):
        monkeypatch.setenv("DRIFTWELL_NATIVE", setting)
        assert run_script(script).strip() == printed


@pytest.mark.any_isa
def test_it_works_beside_numba(monkeypatch):
    pytest.importorskip("numba", exc_type=ImportError)
    monkeypatch.setenv("DRIFTWELL_NATIVE", "always")
    script = """
        import numba
        first = numba.njit(lambda x: (x * x).sum())(np.arange(4.0))
        print(first, LINE.drift([[2.0]] * 9).sum(), numba.njit(lambda x: x.sum())(np.arange(4.0)))
    """
    assert run_script(script).split() == ["14.0", "-18.0", "6.0"]
