"""One model serves several Python threads at once, and a forked child."""

import os
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import driftwell as dw
from reliability.calls import CALLS, PRIOR, TIMES, Y, numbers, run, run_script

pytestmark = pytest.mark.any_isa


@pytest.fixture(autouse=True)
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def test_every_call_gives_the_same_numbers_among_other_threads():
    calls = [call for call in CALLS for _ in range(3)]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda call: numbers(run(call)), calls))
    alone = {call: numbers(run(call)) for call in CALLS}
    for call, result in zip(calls, together):
        np.testing.assert_array_equal(result, alone[call], err_msg=call)


@pytest.mark.parametrize("wrap", [lambda f: f, dw.callback], ids=["traced", "callback"])
def test_threads_may_give_a_fresh_model_different_parameters_and_shapes(wrap):
    def fresh():
        def drift(x, u, power=1):
            return np.sum(u) - sum(x**k for k in range(1, 2 * power, 2))

        return dw.Model(wrap(drift), dim=2, inputs=["u"], noise=dw.White(1), obs_noise=dw.Independent(1))

    def use(model, k):
        given = {"inputs": {"u": np.ones((len(TIMES), 1 + k % 3))}, "dt": 0.05, "threads": 2}
        given["params"] = {"power": 2} if k % 4 == 0 else None
        if k % 2:
            return dw.filter(model, TIMES, Y, prior=PRIOR, **given).mean
        return dw.simulate(model, 0, TIMES, paths=20, seed=k, **given).x

    shared = fresh()
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda k: use(shared, k), range(24)))
    np.testing.assert_equal(together, [use(fresh(), k) for k in range(24)])


def test_threads_leave_the_warning_filters_as_they_were():
    before = list(warnings.filters)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda k: dw.Model(lambda x: np.sin(x) * k, dim=2), range(200)))
    assert warnings.filters == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_repeats_its_parents_threaded_work():
    output = run_script("""
        import multiprocessing
        def work(_=None):
            plane = dw.Grid([-6, -6], [6, 6], [128, 128])
            return [
                numbers(run("simulate", paths=20_000, threads=2)),
                numbers(run("simulate, adaptive", paths=500, threads=2)),
                numbers(run("filter", method=dw.Particle(20_000, seed=0), threads=2)),
                numbers(run("evolve", model=WHITE, grid=plane, threads=2)),
            ]
        expected = work()
        with multiprocessing.get_context("fork").Pool(2) as pool:
            np.testing.assert_equal(pool.map(work, range(2)), [expected] * 2)
        np.testing.assert_equal(work(), expected)
        print("same")
    """)
    assert output == "same\n"


@pytest.mark.any_isa
@pytest.mark.parametrize("drift", ["lambda x: -x", "dw.callback(lambda x: -x)"])
def test_python_exits_cleanly_while_a_daemon_is_in_a_call(drift):
    script = f"""
import threading, time

class SlowToGo:
    def __del__(self, sleep=time.sleep):
        sleep(0.2)

model, sys.lingers = dw.Model({drift}, dim=1, noise=dw.White(1.0)), SlowToGo()
options = dict(dt=1e-4, paths=500, threads=2)
threading.Thread(target=dw.simulate, args=(model, 0, [0, 1e5]), kwargs=options, daemon=True).start()
time.sleep(0.3)
print("leaving")
"""
    assert run_script("import sys" + script).strip() == "leaving"
