"""Memory and threads are those that the process may really use."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import driftwell as dw
from driftwell._support import cgroups, resources
from reliability.calls import LINE, PRIOR, run_script

pytestmark = pytest.mark.any_isa
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces a cap on the address space.")

SECOND = {"memory.max": "500000000", "memory.current": "350000000", "cpu.max": "50000 100000"}
SECOND["memory.stat"] = "anon 200000000\nactive_file 100000000\ninactive_file 50000000"
FIRST = {
    "memory/memory.limit_in_bytes": "500000000",
    "memory/memory.usage_in_bytes": "350000000",
    "memory/memory.stat": "inactive_file 0\ntotal_inactive_file 150000000",
    "cpu/cpu.cfs_quota_us": "50000",
    "cpu/cpu.cfs_period_us": "100000",
}
SYSTEMS = {
    "a container": ("0::/", SECOND),
    "a limit above the process": (
        "0::/slurm/job_7/step_0",
        {f"slurm/job_7/{name}": text for name, text in SECOND.items()}
        | {"slurm/job_7/step_0/memory.max": "max", "slurm/job_7/step_0/cpu.max": "max 100000"},
    ),
    "version 1, which shows the host's path": ("5:memory:/docker/ab\n3:cpu,cpuacct:/docker/ab\n0::/", FIRST),
}


@pytest.fixture(params=SYSTEMS)
def confined(request, tmp_path, monkeypatch):
    """To half a core, with 300 MB free."""
    membership, files = SYSTEMS[request.param]
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(cgroups, "MEMBERSHIP", str(tmp_path / "membership"))
    monkeypatch.setattr(cgroups, "MOUNT", str(tmp_path))
    resources._processor_quota.cache_clear()
    yield
    resources._processor_quota.cache_clear()


def test_a_control_group_limits_memory_and_threads(confined):
    assert resources.thread_count(None) == 1
    assert dw.simulate(LINE, 0, [0, 1], paths=2 * 10**6, dt=1).x.shape[0] == 2 * 10**6
    with pytest.raises(ValueError, match=r"0\.5 GB of memory, but 0\.3 GB is free"):
        dw.simulate(LINE, 0, [0, 1], paths=10**7, dt=1)


def test_an_executor_must_leave_room_for_the_whole_result(confined):
    model = dw.Model(dim=32, observe=lambda x: x[0], obs_noise=dw.Independent(1))
    with ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match="The results would need"):
        dw.filter(model, np.arange(1000), np.zeros((64, 1000, 1)), prior=PRIOR, executor=pool)


@on_linux
def test_many_states_run_or_are_refused_under_a_cap():
    run_script("""
        import psutil, pytest, resource, scipy.sparse.linalg
        n, rough = 30_000, dw.Coloured(1.0, kernels.Exponential(1.0))
        def wide(**parts):
            usual = {"noise": dw.White(1), "observe": lambda x: x[:2], "obs_noise": dw.Independent(1)}
            return dw.Model(lambda x: -x, dim=n, **usual | parts)
        def filtered(model, method, prior=PRIOR, call=dw.filter):
            return call(model, [0, 0.1], np.full((2, 2), np.nan), prior=prior, method=method, dt=0.1)
        samples = dw.Samples(np.random.default_rng(0).normal(size=(20, n)))
        members = dw.EnsembleKalman(20, seed=0)
        cube = dw.Model(lambda x: -x, dim=3, noise=dw.White(1))
        refused = [
            lambda: dw.stationary(cube, dw.Grid([-6] * 3, [6] * 3, [210] * 3)),
            lambda: dw.stationary(cube, dw.Grid([-6] * 3, [6] * 3, [24, 24, 2000])),
            lambda: wide().jacobian(np.ones(n)),
            lambda: filtered(wide(), dw.Particle(50)),
            lambda: filtered(wide(), dw.Kalman(), samples),
            lambda: filtered(wide(noise=rough), dw.Kalman()),
            lambda: filtered(wide(), dw.EnsembleKalman(20, reference=1)),
            lambda: dw.simulate(wide(noise=dw.Coloured(1.0, kernels.Cauchy(1.0))), 0, [0, 1], paths=20),
            lambda: gen.linear_moments(wide(noise=rough), samples, [0, 1]),
            lambda: gen.flow_jacobian(wide(noise=SMOOTH.noise), np.ones((2, n))),
            lambda: gen.lagrangian(wide(noise=SMOOTH.noise), np.ones((2, n))),
        ]
        cap = psutil.Process().memory_info().vms + 2**31
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        for request in refused:
            with pytest.raises(ValueError, match="would need|its limits are"):
                request()
        # x' = -x + w from rest, where w has unit variance and a memory of 1.
        variance = (1 - np.exp(-0.2) * 1.2) / 2
        assert (filtered(wide(noise=rough), members, 0).std[1] ** 2).mean() == pytest.approx(variance, rel=0.05)
        np.testing.assert_allclose(filtered(wide(), members, samples).mean[0], samples.array.mean(axis=0), atol=1e-12)
    """)


@on_linux
def test_threads_that_cannot_start_leave_their_work_to_the_others():
    run_script("""
        import ctypes, psutil, resource
        def work(threads):
            return [
                numbers(run("simulate", paths=20_000, threads=threads, keep="moments")),
                numbers(run("filter", method=dw.Particle(20_000, seed=0), threads=threads)),
                numbers(run("evolve", model=WHITE, grid=dw.Grid([-6, -6], [6, 6], [256, 128]), threads=threads)),
            ]
        expected = work(1)
        libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(256)
        libc.pthread_attr_init(attributes)
        libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(2**30))
        assert libc.pthread_setattr_default_np(attributes) == 0
        for stacks in (4.5, 0.5):
            cap = psutil.Process().memory_info().vms + int(stacks * 2**30)
            resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
            np.testing.assert_equal(work(64), expected)
    """)


@pytest.mark.skipif("libasan" in os.environ.get("LD_PRELOAD", ""), reason="The sanitizer enlarges every frame.")
def test_large_products_fit_on_a_small_stack():
    output = run_script("""
        import threading
        def work():
            for n in (40, 64, 90, 127, 150):
                matrix = np.random.default_rng(0).normal(size=(n, n)) / n - np.eye(n)
                model = dw.Model(lambda x: matrix @ x, dim=n, noise=dw.White(1), obs_noise=dw.Independent(1))
                for method in (dw.Kalman(s=0.1), dw.EnsembleKalman(n, update="stochastic", rotate=True)):
                    dw.smooth(model, [0, 1], np.zeros((2, n)), prior=PRIOR, method=method, threads=1)
            print("done")
        threading.stack_size(128 * 1024)
        threading.Thread(target=work).start()
    """)
    assert output == "done\n"
