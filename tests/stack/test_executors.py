"""Work shared with other processes matches the local run bit for bit, even if a worker is lost."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError, ProcessPoolExecutor, ThreadPoolExecutor
from unittest.mock import Mock

import distributed
import numpy as np
import pytest
from distributed import Client, LocalCluster

import driftwell as dw

TIMES = np.linspace(0, 1, 11)
SEEN = {"obs_noise": dw.Independent(0.1)}
WELL = dw.models.double_well(**SEEN)
SMOOTH = dw.models.van_der_pol(noise=dw.Coloured(0.5, dw.kernels.Gaussian(0.1)), **SEEN)
ROUGH = dw.Model(lambda x, v: v - x, dim=1, causes={"v": dw.Coloured(1.0, dw.kernels.Matern(1.5, 0.3))}, **SEEN)
KERNEL = dw.kernels.Gaussian(0.1)
SMOOTH_WELL = dw.models.double_well(noise=dw.Coloured(0.5, KERNEL), obs_noise=dw.Coloured(0.1, KERNEL))
LINEAR = dw.models.ornstein_uhlenbeck(**SEEN)
RING = dw.Model(lambda x, shift=1: np.roll(x, shift) - x, dim=4, noise=dw.White(1.0))
DATA = dw.simulate(WELL, 0.5, TIMES, paths=70, dt=0.01, seed=0).y
SMOOTH_DATA = dw.simulate(SMOOTH_WELL, 0.5, TIMES, paths=3, seed=0).y


def simulation(model, x0=0.5, **options):
    return lambda **where: dw.simulate(model, x0, TIMES, seed=1, **{"paths": 2500} | options, **where)


def filtering(method, run=dw.filter, model=WELL, series=5, prior=None, y=DATA):
    return lambda **where: run(model, TIMES, y[:series], prior=prior or dw.Gaussian(0, 1), method=method, **where)


CALLS = {
    "paths": simulation(WELL, dw.Gaussian(0, 1), dt=0.01, stop=lambda x: x[0] - 1),
    "samples": simulation(WELL, dw.Samples(np.linspace(-1, 1, 7))),
    "moments": simulation(WELL, dt=0.01, keep="moments", paths=10_001),
    "sweep": simulation(WELL, dt=0.01, paths=30, sweep={"a": np.linspace(0, 2, 70)}),
    "swept moments": simulation(WELL, dt=0.01, keep="moments", sweep={"a": [1, 2, 3], "sigma": [1, 0.5, 0.1]}),
    "structural sweep": simulation(RING, [1, 0, 0, 0], dt=0.01, sweep={"shift": [1, 2]}),
    "smooth noise": simulation(SMOOTH, tol=1e-4),
    "drawn cause": simulation(ROUGH, dt=0.01),
    "Kalman": filtering(dw.Kalman(), series=70),
    "smoothed cause": filtering(dw.Kalman(), dw.smooth, ROUGH),
    "ensemble": filtering(dw.EnsembleKalman(20, update="stochastic", seed=2)),
    "grid": filtering(dw.GridFilter(dw.Grid(-4, 4, 120)), prior=dw.Density(lambda x: np.exp(-4 * x[0] ** 2))),
    "generalised": filtering(dw.Generalised(2), model=SMOOTH_WELL, series=3, y=SMOOTH_DATA),
    "increments": simulation(WELL, increments=np.random.default_rng(0).normal(0, 0.3, (2500, 10, 1))),
    "fit": lambda **where: dw.fit(LINEAR, TIMES, DATA[:2], prior=0.5, free={"sigma": (0, 9)}, **where),
    "particles": filtering(dw.Particle(500, seed=3), dw.smooth),
}


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture
def threads():
    with ThreadPoolExecutor(3) as pool:
        yield pool


def assert_identical(result, expected):
    assert result.to_xarray().identical(expected.to_xarray())


@pytest.mark.any_isa
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("kind", ["threads", "processes", "client"])
def test_results_match_the_local_run_bit_for_bit(kind, call, request):
    assert_identical(CALLS[call](executor=request.getfixturevalue(kind)), CALLS[call]())


class Watched(ThreadPoolExecutor):
    """Records how many bytes each piece would send back."""

    def submit(self, piece):
        future = super().submit(piece)
        self.sizes = [*getattr(self, "sizes", []), len(pickle.dumps(future.result()))]
        return future


def test_moments_are_reduced_on_the_workers():
    with Watched(1) as pool:
        simulation(WELL, dt=0.1, keep="moments", paths=500_000)(executor=pool)
    assert len(pool.sizes) > 30 and max(pool.sizes) < 2000


def test_a_workers_error_and_doubts_reach_the_caller(processes):
    explosive = dw.Model(lambda x: x**2, dim=1, **SEEN)
    with pytest.warns(dw.AccuracyWarning, match="1,250 of 2,500 paths failed"):
        dw.simulate(explosive, dw.Samples([-1, 2]), [0, 1], paths=2500, executor=processes)
    with pytest.raises(dw.NumericalError, match="At t = "):
        dw.filter(explosive, [0, 1], np.full((2, 2, 1), np.nan), prior=2, executor=processes)


@pytest.mark.parametrize("wrong", [4, "dask", ThreadPoolExecutor])
def test_something_that_is_no_executor_is_refused(wrong):
    with pytest.raises(TypeError, match="executor must be"):
        CALLS["paths"](executor=wrong)


class Interrupted(ThreadPoolExecutor):
    """Ctrl-C arrives while the caller waits for a piece that has begun."""

    def submit(self, piece):
        begun = threading.Event()
        self.running = super().submit(lambda: begun.set() or piece())
        begun.wait()
        return Mock(result=Mock(side_effect=KeyboardInterrupt), cancel=self.running.cancel)


def test_an_interrupt_stops_the_pieces_that_threads_have_begun():
    with Interrupted(1) as pool, pytest.raises(KeyboardInterrupt):
        dw.simulate(WELL, 0, [0, 1e4], dt=1e-4, paths=100, executor=pool)
    assert isinstance(pool.running.exception(), CancelledError)


def gated(folder):
    """A model whose workers report for duty, and then wait in the middle of a piece until the gate opens."""
    caller = os.getpid()

    def drift(x):
        if os.getpid() != caller:
            (folder / f"{os.getpid()}.pid").touch()
            deadline = time.monotonic() + 60
            while not (folder / "open").exists() and time.monotonic() < deadline:
                time.sleep(0.01)
        return -x

    return dw.Model(dw.callback(drift), dim=1, noise=dw.White(1.0))


def run_and_kill_a_worker(executor, folder):
    killed = []

    def kill():
        deadline = time.monotonic() + 60
        while not (busy := list(folder.glob("*.pid"))) and time.monotonic() < deadline:
            time.sleep(0.01)
        killed.append(int(busy[0].stem))
        os.kill(killed[0], getattr(signal, "SIGKILL", signal.SIGTERM))
        (folder / "open").touch()

    call = simulation(gated(folder), dt=0.1, keep="moments", paths=5000)
    killer = threading.Thread(target=kill)
    killer.start()
    result = call(executor=executor)
    killer.join()
    assert_identical(result, call())
    return killed[0]


@pytest.mark.any_isa
def test_a_killed_dask_worker_costs_only_time(client, tmp_path):
    before = set(client.run(os.getpid).values())
    assert run_and_kill_a_worker(client, tmp_path) in before - set(client.run(os.getpid).values())


def test_a_broken_process_pool_costs_only_time(tmp_path, caplog):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        run_and_kill_a_worker(pool, tmp_path)
    assert "lost a worker" in caplog.text


def test_an_interrupt_stops_the_pieces_that_dask_has_begun(client, monkeypatch):
    def running():
        return sum(client.run(lambda dask_worker: len(dask_worker.active_keys)).values())

    def wait_until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def interrupt(future):
        time.sleep(0.5)
        wait_until(running)
        raise KeyboardInterrupt

    monkeypatch.setattr(distributed.Future, "result", interrupt)
    with pytest.raises(KeyboardInterrupt):
        dw.simulate(WELL, 0, [0, 1e6], dt=1e-4, paths=256, executor=client)  # each piece would take hours
    wait_until(lambda: not running())


@pytest.mark.any_isa
@pytest.mark.filterwarnings("error:Sending large graph")
def test_a_large_start_is_sent_to_dask_once(client, monkeypatch):
    start, sizes, submit = dw.Samples(np.linspace(-1, 1, 1_500_000)), [], client.submit

    def measured(function, *arguments, **options):
        sizes.extend(len(argument) for argument in arguments if isinstance(argument, bytes))
        return submit(function, *arguments, **options)

    monkeypatch.setattr(client, "submit", measured)
    call = simulation(WELL, start, dt=0.1, keep="moments", paths=8000)
    assert_identical(call(executor=client), call())
    assert start.array.nbytes < sum(sizes) < 1.1 * start.array.nbytes


@pytest.mark.any_isa
def test_the_scheduler_needs_no_driftwell(tmp_path):
    address = tmp_path / "scheduler.json"
    script = f"""
import asyncio, sys, distributed
sys.modules["driftwell"] = None

async def serve():
    local = dict(host="127.0.0.1", dashboard_address="127.0.0.1:0")
    async with distributed.Scheduler(**local, scheduler_file={str(address)!r}):
        await asyncio.sleep(120)

asyncio.run(serve())
"""
    work = [sys.executable, "-m", "distributed.cli.dask_worker", "--scheduler-file", address, "--host", "127.0.0.1"]
    commands = [sys.executable, "-c", script], [*work, "--no-nanny", "--no-dashboard", "--nthreads", "1"]
    servers = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for command in commands]
    try:
        with Client(scheduler_file=address, timeout=60, set_as_default=False) as remote:
            for call in ("paths", "grid"):
                assert_identical(CALLS[call](executor=remote), CALLS[call]())
    finally:
        for server in servers:
            server.kill()
            server.wait()
