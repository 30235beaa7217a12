"""Seeds and pickles mean the same on every instruction set, and a pickle knows its version."""

import pickle
import platform
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import driftwell as dw
from driftwell import _cpu
from driftwell._support.native import core
from reliability.calls import CALLS, PRIOR, SMOOTH, TIMES, WHITE, Y, numbers, run, run_script

pytestmark = pytest.mark.any_isa

SETS = dw.build_info()["available"]
MATRIX = np.random.default_rng(0).normal(size=(13, 13)) / 4 - np.eye(13)
DENSE = dw.Model(lambda x: MATRIX @ x, dim=13, obs_noise=dw.Independent(1.0))

DRAWS = """
    import pickle
    singular = dw.Model(spring, dim=2, noise=dw.White(np.ones((2, 2))), obs_noise=WHITE.obs_noise)
    cloud = {"prior": dw.Samples(Y), "model": singular}
    found = {name: numbers(run(name)) for name in CALLS if name not in ("fit", "optimal")}
    for size in (2, 3, 5, 10, 12, 20, 28, 50, 70, 100, 130, 1100):
        found["paths", size] = numbers(run("simulate", paths=size, x0=PRIOR, stop=lambda x: x[0] - 0.5))
        for dt in (None, 0.1):
            methods = [dw.Particle(10 * size + 2, seed=0), dw.EnsembleKalman(size, update="stochastic", seed=0)]
            methods.append(dw.EnsembleKalman(size, rotate=size < 200, seed=0))
            for k, method in enumerate(methods):
                found["filter", size, dt, k] = numbers(run("filter", method=method, dt=dt, y=Y / 9))
            found["smooth", size, dt] = numbers(run("smooth", method=methods[0], dt=dt, y=Y / 9, **cloud))
    print(pickle.dumps(found).hex())
"""


@pytest.mark.skipif(len(SETS) < 2, reason="needs two instruction sets")
def test_a_seed_gives_the_same_draws_on_every_instruction_set(monkeypatch):
    results = []
    for isa in SETS:
        monkeypatch.setenv("DRIFTWELL_ISA", isa)
        results.append(pickle.loads(bytes.fromhex(run_script(DRAWS))))
    for other in results[1:]:
        for name, values in other.items():
            np.testing.assert_allclose(values, results[0][name], rtol=1e-5, atol=1e-6, err_msg=str(name))


@pytest.mark.parametrize("reader", SETS)
def test_models_and_results_load_on_every_instruction_set(reader, monkeypatch, tmp_path):
    post = dw.filter(DENSE, [0], np.ones((1, 13)), prior=PRIOR)
    estimate = dw.OnlineFilter(DENSE, prior=PRIOR, t0=0).update(0, np.ones(13))
    (stored := tmp_path / "stored").write_bytes(pickle.dumps((DENSE, post, estimate)))
    assert b"_core_" not in stored.read_bytes()
    monkeypatch.setenv("DRIFTWELL_ISA", reader)
    run_script(f"""
        import pickle, scipy.linalg
        model, post, estimate = pickle.loads(Path({str(stored)!r}).read_bytes())
        x = dw.simulate(model, np.ones(13), [0, 1], paths=100, dt=0.01, method="rk4").x[:, 1]
        np.testing.assert_allclose(x - scipy.linalg.expm(np.array({MATRIX.tolist()})).sum(axis=1), 0, atol=1e-8)
        np.testing.assert_allclose([post.fitted[0], estimate.mean], 0.5)
        assert [name for name in sys.modules if "._core_" in name] == ["driftwell._core_{reader}"]
    """)


def objects():
    estimate = dw.OnlineFilter(WHITE, prior=PRIOR, t0=0).update(0, Y[0])
    results = (run(name) for name in CALLS)
    return [WHITE, SMOOTH, estimate, *(result for result in results if hasattr(result, "to_xarray"))]


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_protocol_gives_the_same_object_back(protocol):
    for original in objects():
        copy = pickle.loads(pickle.dumps(original, protocol))
        if isinstance(original, dw.Model):
            original, copy = (dw.filter(model, TIMES, Y, prior=PRIOR) for model in (original, copy))
        if hasattr(original, "to_xarray"):
            assert copy.to_xarray().identical(original.to_xarray())
        else:
            np.testing.assert_array_equal(numbers(copy), numbers(original))
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(dw.OnlineFilter(WHITE, prior=PRIOR, t0=0), protocol)


def test_another_version_refuses_every_pickle(monkeypatch):
    stored = [pickle.dumps(original) for original in objects()]
    monkeypatch.setattr(core, "version", "9.9.9")
    for payload in stored:
        with pytest.raises(ValueError, match=f"pickled by driftwell {dw.__version__}, and this is 9.9.9"):
            pickle.loads(payload)


@pytest.mark.skipif(sys.platform != "linux" or platform.machine() != "x86_64", reason="reads Linux's x86 flags")
def test_the_widest_set_is_the_level_that_the_kernel_reports():
    flags = set(re.search(r"^flags\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[1].split())
    third = "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3 avx avx2 bmi1 bmi2 f16c fma abm movbe xsave"
    fourth = f"{third} avx512f avx512bw avx512cd avx512dq avx512vl"
    assert _cpu.level == sum(flags >= set(level.split()) for level in (third, fourth))
