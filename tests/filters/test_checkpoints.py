import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import driftwell as dw

STORED = Path(__file__).parent / "checkpoints"
ERRORS, SMOOTH = dw.Independent(0.3), dw.Coloured(0.3, dw.kernels.Gaussian(0.5))
PRIOR, TIMES = dw.Gaussian([0.5, 0], 0.5), 0.4 * np.arange(60)
ROWS = np.where(np.arange(60) % 17 == 5, np.nan, np.sin(TIMES) + 0.5 * np.sin(40 * TIMES))


def pendulum(noise=None, obs_noise=ERRORS, **options):
    return dw.Model(
        lambda x, pull=1.0: [x[1], -pull * np.sin(x[0]) - 0.1 * x[1]],
        dim=2,
        noise=noise or dw.White([0.02, 0.3]),
        observe=lambda x: x[0],
        obs_noise=obs_noise,
        **options,
    )


def spring(**options):
    return dw.Model(lambda x: [x[1], -x[0] - x[1]], dim=2, observe=lambda x: x[0], obs_noise=ERRORS, **options)


KICK = dw.Event(lambda x, rng: [x[0], x[1] + rng.normal(0, 0.3)], rate=lambda x: 1.0)
SETUPS = {
    "kalman": (spring(noise=dw.White(1.0)), None),
    "gated": (pendulum(), dw.Kalman(0.9, -0.1, gate=3)),
    "mixture": (pendulum(), None),
    "coloured": (pendulum(SMOOTH, SMOOTH), None),
    "particle": (pendulum(), dw.Particle(100, seed=2**63 + 5)),
    "jittered": (spring(), dw.Particle(100, seed=1, jitter=0.5)),
    "jumps": (pendulum(events=[KICK]), dw.Particle(100, seed=1)),
    "ensemble": (pendulum(), dw.EnsembleKalman(30, update="stochastic", rotate=True, localisation=2, seed=1)),
    "grid": (pendulum(), dw.GridFilter(dw.Grid(-4, 4, [20, 22], walls=["periodic", "absorbing"]))),
    "generalised": (pendulum(SMOOTH, SMOOTH), dw.Generalised(3)),
    "embedded": (pendulum(SMOOTH, SMOOTH), dw.Generalised(3, rate=1)),
}
pytestmark = pytest.mark.filterwarnings("ignore::driftwell.AccuracyWarning")


def begun(name, rows):
    model, method = SETUPS[name]
    online = dw.OnlineFilter(model, prior=PRIOR, t0=0, method=method)
    for t, y in zip(TIMES[:rows], ROWS):
        online.update(t, y)
    return online


def continued(online, first, last=None):
    rows = [online.update(t, y) for t, y in zip(TIMES[first:last], ROWS[first:])]
    return np.array([[*row.mean, *row.std, row.log_density] for row in rows])


@pytest.mark.parametrize("rows", [0, 1, 6, 50])
@pytest.mark.parametrize("name", SETUPS)
def test_a_loaded_filter_goes_on_bit_for_bit(name, rows, tmp_path):
    online = begun(name, rows)
    online.save(tmp_path / "state")
    loaded = dw.OnlineFilter.load(tmp_path / "state", SETUPS[name][0])
    assert (loaded.t, loaded.log_likelihood) == (online.t, online.log_likelihood)
    expected = continued(begun(name, rows), rows)
    np.testing.assert_array_equal(continued(online, rows), expected)
    np.testing.assert_array_equal(continued(loaded, rows), expected)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (dw.Model(lambda x: -x, dim=1, noise=dw.White(1.0), obs_noise=ERRORS), None),
        (dw.Model(lambda x: -x, dim=1, noise=dw.White(1.0), obs_noise=ERRORS), dw.GridFilter(dw.Grid(-4, 4, 30))),
        (dw.Model(lambda x, t: -1e6 * (x**3 + x - np.sin(t)), dim=1, obs_noise=ERRORS), dw.Kalman()),
    ],
    ids=["a settled gain", "a remembered propagator", "implicit steps"],
)
def test_what_a_filter_has_learnt_to_save_work_is_kept(model, method, tmp_path):
    online = dw.OnlineFilter(model, prior=dw.Gaussian(0, 1), t0=0, method=method)
    for k in range(300):
        online.update(0.1 * k, np.sin(k))
    online.save(tmp_path / "state")
    loaded = dw.OnlineFilter.load(tmp_path / "state", model)
    for k in range(300, 320):
        first, second = (each.update(0.1 * k, np.sin(k)) for each in (online, loaded))
        assert (first.mean, first.std) == (second.mean, second.std)


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_dates_inputs_events_and_totals_are_kept(zone, tmp_path):
    dates = pd.date_range("2024-03-30 20:00", periods=12, freq="90min", tz=zone)
    model = dw.Model(
        lambda x, u: [u[0] - u[1] * x[0] - 0.1 * x[0] ** 3, x[0]],
        dim=2,
        noise=dw.White([0.1, 0]),
        observe=lambda x: x[1],
        obs_noise=ERRORS,
        inputs=["u"],
        totals=[1],
        events=[dw.Event(lambda x: [x[0] + 1, x[1]], at=dates[[3, 8]])],
    )
    online = dw.OnlineFilter(model, prior=PRIOR, t0=dates[0], time_unit="1h", dt="20min")
    for date in dates[:4]:
        online.update(date, 1.0, {"u": [0.5, 1]})
    online.save(tmp_path / "state")
    loaded = dw.OnlineFilter.load(tmp_path / "state", model)
    for date in dates[3:]:
        np.testing.assert_array_equal(loaded.update(date, 1.0).mean, online.update(date, 1.0).mean)


@pytest.mark.parametrize("name", SETUPS)
def test_a_stored_checkpoint_of_the_first_format_opens_whole(name):
    """They hold 20 rows. Running this file writes those that are missing, and none may ever be written again."""
    loaded, fresh = dw.OnlineFilter.load(STORED / f"{name}-1.npz", SETUPS[name][0]), begun(name, 20)
    with np.load(STORED / f"{name}-1.npz") as stored:
        assert (loaded.t, loaded.log_likelihood) == (TIMES[19], stored["log_likelihood"].item())
    assert type(loaded.method) is type(fresh.method)
    found, expected = continued(loaded, 20, 23), continued(fresh, 20, 23)
    # Rounding differs between processors, and sends a random filter elsewhere.
    np.testing.assert_allclose(found[:, :4], expected[:, :4], atol=0.6 if hasattr(fresh.method, "seed") else 0.02)


def rewritten(path, change):
    with np.load(path) as stored:
        entries = dict(stored)
    header = json.loads(entries["header"].tobytes())
    change(header, entries)
    np.savez(path, **entries | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


@pytest.mark.any_isa
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(b""), "damaged, or is not a checkpoint"),
        (lambda path: path.write_bytes(path.read_bytes()[:-30]), "damaged"),
        (lambda path: path.write_bytes(pickle.dumps({})), "not a checkpoint"),
        (lambda path: np.savez(path, mean=np.zeros(2)), "not a checkpoint"),
        (lambda path: rewritten(path, lambda header, _: header.update(format=2)), "format 2.*Upgrade"),
        (lambda path: rewritten(path, lambda _, entries: entries.pop("filter.weights")), "filter.weights is missing"),
        (lambda path: rewritten(path, lambda _, e: e.update({"filter.components": np.ones((1, 3))})), "does not fit"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused_by_name(spoil, message, tmp_path):
    begun("mixture", 3).save(path := tmp_path / "state.npz")
    spoil(path)
    with pytest.raises(ValueError, match=f"state.npz.*{message}"):
        dw.OnlineFilter.load(path, pendulum())


@pytest.mark.any_isa
def test_no_flipped_bit_goes_unnoticed(tmp_path):
    online = begun("kalman", 3)
    online.save(path := tmp_path / "state")
    whole, expected, refused = path.read_bytes(), continued(online, 3, 5), 0
    for place in range(0, len(whole), 29):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :])
        try:
            loaded = dw.OnlineFilter.load(path, SETUPS["kalman"][0])
        except ValueError:
            refused += 1
        else:
            np.testing.assert_array_equal(continued(loaded, 3, 5), expected)
    assert refused > len(whole) / 29 / 2


@pytest.mark.any_isa
@pytest.mark.parametrize(
    ("other", "message"),
    [
        (pendulum().with_params(pull=1.001), "drift"),
        (pendulum(obs_noise=dw.Independent(0.31)), "obs_noise"),
        (pendulum(obs_period=6.28), "obs_period"),
        (dw.Model(dim=3, obs_noise=ERRORS), "number of states"),
        (dw.Model(lambda x, u: u * x, dim=2, obs_noise=ERRORS, inputs=["u"]), "inputs"),
    ],
)
def test_another_model_is_refused(other, message, tmp_path):
    begun("mixture", 3).save(tmp_path / "state")
    with pytest.raises(ValueError, match=f"another model.*{message}"):
        dw.OnlineFilter.load(tmp_path / "state", other)


@pytest.mark.any_isa
def test_a_failed_save_leaves_the_old_checkpoint_whole(tmp_path, monkeypatch):
    online = begun("mixture", 3)
    online.save(path := tmp_path / "state")
    before = path.read_bytes()
    online.update(TIMES[3], 0.0)

    def fill_the_disk(file, **entries):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="not saved: No space"):
        online.save(path)
    assert [*tmp_path.iterdir()] == [path]
    assert path.read_bytes() == before


if __name__ == "__main__":
    from driftwell.filters.checkpoint import FORMAT

    for name in sys.argv[1:] or SETUPS:
        if not (path := STORED / f"{name}-{FORMAT}.npz").exists():
            begun(name, 20).save(path)
