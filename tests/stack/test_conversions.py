"""Names and times carry through to pandas and xarray, and survive those libraries' own writers."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import driftwell as dw

NAMES = ["$x_1", "=a", "_hidden"]
DATES = pd.date_range("2024-10-27", periods=5, freq="h", tz="Europe/Berlin", name="when")
MODEL = dw.Model(
    lambda x, v, mean=0.0: mean - x + v,
    dim=3,
    noise=dw.White(1.0),
    observe=lambda x: x[:2],
    obs_noise=dw.Independent(1.0),
    causes={"v": dw.Coloured(1.0, dw.kernels.Exponential(1.0))},
    names=NAMES,
)
RUN = dw.simulate(MODEL, 0, DATES, paths=4, dt=0.1, time_unit="1h", seed=2**63 + 1)
TABLE = pd.DataFrame(RUN.y[0], index=DATES, columns=["north", "south"])
POST = dw.filter(MODEL, TABLE.index, TABLE, prior=0, time_unit="1h")


def test_a_posterior_keeps_the_time_index_and_all_names():
    frame = POST.to_pandas()
    pd.testing.assert_index_equal(frame.index, DATES)
    pd.testing.assert_frame_equal(frame["mean"], pd.DataFrame(POST.mean, DATES, NAMES))
    pd.testing.assert_frame_equal(frame["y"], TABLE)
    assert frame["log_density"].sum() == pytest.approx(POST.log_likelihood)
    assert frame["cause_v_std", "0"].tolist() == POST.causes["v"].std[:, 0].tolist()


def test_paths_and_series_add_levels_to_the_index():
    frame = RUN.to_pandas()
    assert frame.index.names == ["path", "when"]
    assert frame.loc[(2, DATES[3]), ("x", "=a")] == RUN.x[2, 3, 1]
    assert frame.loc[3, "cause_v"].tolist() == RUN.causes["v"][3].tolist()
    many = dw.filter(MODEL, DATES, RUN.y, prior=0, time_unit="1h").to_pandas()
    np.testing.assert_array_equal(many.loc[0]["mean"], POST.mean)


def test_quantities_can_be_named_and_are_repeated_to_fit():
    assert RUN.to_pandas("mean", "cov").loc[DATES[4], ("cov", "$x_1", "_hidden")] == RUN.cov[4, 0, 2]
    assert RUN.to_pandas("mean", "x").loc[(1, DATES[2])].tolist() == [*RUN.mean[2], *RUN.x[1, 2]]
    with pytest.raises(ValueError, match="Did you mean 'mean'"):
        RUN.to_pandas("means")


def test_only_moments_give_a_table_of_moments():
    run = dw.simulate(MODEL, 0, [0, 1, 1, 2], paths=4, dt=0.1, keep="moments")
    assert run.to_pandas().index.tolist() == [0, 1, 1, 2]
    assert run.to_pandas().columns.unique(0).tolist() == ["mean", "std"]
    with pytest.raises(ValueError, match="holds no x"):
        run.to_pandas("x")


def test_a_large_model_leaves_out_the_covariance_that_it_did_not_keep():
    run = dw.simulate(dw.models.lorenz96(), 1, [0, 0.1])
    assert "cov" not in run.to_xarray() and run.to_xarray().sizes["state"] == 40
    with pytest.raises(AttributeError, match="full_cov=True"):
        run.to_pandas("cov")


def test_a_swept_parameter_labels_its_axis_even_if_an_array_has_its_name():
    run = dw.simulate(MODEL, 0, [0, 1], paths=2, dt=0.1, sweep={"mean": [5.0, -1.0]})
    np.testing.assert_array_equal(run.to_xarray()["mean"].sel(mean_=-1), run.mean[1])
    np.testing.assert_array_equal(run.to_pandas("mean").loc[-1], run.mean[1])


def test_editing_a_table_leaves_the_result_alone():
    frame = POST.to_pandas("mean")
    frame.iloc[:] = np.nan
    assert np.isfinite(POST.mean).all()


@pytest.mark.parametrize("result", [RUN, POST], ids=["paths", "posterior"])
def test_the_libraries_own_writers_save_everything(result, tmp_path):
    frame, dataset = result.to_pandas(), result.to_xarray()
    frame.to_parquet(tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "a.parquet"), frame, check_freq=False)
    frame.to_csv(tmp_path / "a.csv")
    text = pd.read_csv(tmp_path / "a.csv", header=[0, 1], index_col=list(range(frame.index.nlevels)))
    assert text.columns[:3].get_level_values(1).tolist() == NAMES and text.to_numpy() == pytest.approx(frame.to_numpy())
    dataset.to_netcdf(tmp_path / "a.nc", engine="scipy")
    saved = xr.load_dataset(tmp_path / "a.nc", engine="scipy")
    xr.testing.assert_identical(saved, dataset)
    assert saved.state.values.tolist() == NAMES and saved.t.values.tolist() == [0, 1, 2, 3, 4]
    assert (saved.time.to_index().tz_localize("UTC") == DATES).all()
    np.testing.assert_array_equal(saved["cov"].sel(state="=a", state2="_hidden"), result.cov[:, 1, 2])


def test_the_seed_is_saved_exactly():
    assert int(RUN.to_xarray().seed) == 2**63 + 1


def test_a_missing_extra_is_named():
    script = """
import sys
sys.modules.update(pandas=None, xarray=None, matplotlib=None)
import driftwell as dw
run = dw.simulate(dw.models.ornstein_uhlenbeck(), 0, [0, 1])
for call in (run.plot, run.to_pandas, run.to_xarray):
    try:
        call()
    except ImportError as error:
        print(error)
"""
    lines = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.splitlines()
    assert [line.split("pip install ")[1] for line in lines] == ["matplotlib", "pandas", "xarray"]


def test_models_may_be_named_by_tuples():
    model = dw.Model(dim=1, obs_noise=dw.Independent(1.0))
    ranked = dw.compare({("shift", k): dw.filter(model, [0], [2.0], prior=k) for k in (0, 2)})
    assert ranked.to_pandas().index.tolist() == [("shift", 2), ("shift", 0)]
    assert ranked.to_xarray()["probability"].sel(model="('shift', 2)") == pytest.approx(1 / (1 + np.exp(-2)))
