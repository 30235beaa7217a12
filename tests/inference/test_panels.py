import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import optimize, stats

import driftwell as dw

pytestmark = pytest.mark.any_isa
DOSED = dw.Model(
    lambda x, k=0.5, weight=1.0: -k / weight * x,
    dim=1,
    noise=dw.White(lambda q=0.05: q),
    obs_noise=dw.Independent(lambda r=0.1: r),
    events=[dw.Event(lambda x, dose: x + dose, at="dose")],
    inputs=["dose"],
)
PRIOR = dw.Gaussian(0, 0.3)
COLUMNS = {"by": "who", "time": "hour", "y": "level", "inputs": ["dose"], "params": ["weight"]}


def subjects():
    rng = np.random.default_rng(0)
    for who, count in zip(["Eve", "al", "=1+1", "Bo"], [9, 1, 14, 6]):
        hours, doses, weight = np.cumsum(rng.exponential(1, count)), 2.0 * (rng.random(count) < 0.4), rng.uniform(1, 2)
        level = dw.simulate(DOSED, PRIOR, hours, inputs={"dose": doses}, params={"weight": weight}, seed=count).y[
            0, :, 0
        ]
        level[2:3] = np.nan
        yield pd.DataFrame({"who": who, "hour": hours, "level": level, "dose": doses, "weight": weight})


TABLE = pd.concat(subjects(), ignore_index=True)
PANEL = dw.Panel(TABLE, **COLUMNS)


def alone(call, rows, **options):
    params = {"weight": rows.weight.iloc[0], **options.pop("params", {})}
    return call(DOSED, rows.hour, rows.level, prior=PRIOR, inputs={"dose": rows.dose}, params=params, **options)


@pytest.mark.parametrize("call", [dw.filter, dw.smooth])
@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        lambda table: table.sample(frac=1, random_state=0).astype({"who": "category", "level": "Float64"}),
        lambda table: table.set_index(["who", "hour"]),
        lambda table: table.to_dict("list"),
        pl.from_pandas,
        pa.Table.from_pandas,
    ],
)
def test_each_series_has_the_result_of_a_call_of_its_own(call, convert):
    post = call(DOSED, dw.Panel(convert(TABLE), **COLUMNS), prior=PRIOR)
    frame = post.to_pandas()
    assert sorted(post) == sorted(set(TABLE.who)) and len(frame) == len(TABLE)
    for label, total in zip(post.labels, post.log_likelihood):
        wanted = alone(call, TABLE[TABLE.who == label])
        np.testing.assert_allclose(post[label].mean, wanted.mean, rtol=1e-12)
        np.testing.assert_allclose(frame.loc[label]["std"], wanted.std, rtol=1e-12)
        assert total == pytest.approx(wanted.log_likelihood, rel=1e-12)


def test_dates_and_labels_in_two_columns_are_kept():
    table = TABLE.assign(hour=pd.Timestamp("2024-03-30", tz="Europe/Paris") + pd.to_timedelta(TABLE.hour, "h"), arm=1)
    post = dw.filter(DOSED, dw.Panel(table, **COLUMNS | {"by": ["who", "arm"]}), prior=PRIOR, time_unit="1h")
    np.testing.assert_allclose(post.log_likelihood, dw.filter(DOSED, PANEL, prior=PRIOR).log_likelihood, rtol=1e-6)
    assert post.to_pandas().index.equals(pd.MultiIndex.from_frame(table[["who", "arm", "hour"]]))
    assert pickle.loads(pickle.dumps(post))["Eve", 1].mean.shape == (9, 1)


@pytest.mark.filterwarnings("ignore:.*contradict")
def test_the_likelihood_and_the_fit_are_those_of_the_sum():
    def total(theta):
        params = dict(zip("kr", theta))
        return sum(alone(dw.filter, rows, params=params).log_likelihood for _, rows in TABLE.groupby("who"))

    assert dw.likelihood(DOSED, PANEL, prior=PRIOR, free=["k", "r"])([0.3, 0.2]) == pytest.approx(total([0.3, 0.2]))
    found = dw.fit(DOSED, PANEL, prior=PRIOR, free=["k", "r"])
    best = optimize.minimize(lambda logs: -total(np.exp(logs)), np.log([0.5, 0.1]))
    np.testing.assert_allclose(found.estimate, np.exp(best.x), rtol=1e-3)
    assert found.model.params["weight"] == 1
    assert len(dw.compare({"fitted": found, "fixed": dw.filter(DOSED, PANEL, prior=PRIOR)}).names) == 2


@pytest.mark.parametrize("method", [dw.Particle(50, seed=0), dw.EnsembleKalman(50, seed=0)])
def test_each_series_has_its_own_random_stream_however_the_work_is_shared(method):
    model, y = dw.Model(dim=1, noise=dw.White(1.0), obs_noise=dw.Independent(1.0)), np.zeros((200, 5, 1))
    options = {"prior": PRIOR, "method": method}
    totals = dw.filter(model, range(5), y, threads=1, **options).log_likelihood
    table = {"id": np.arange(1000) // 5, "t": np.arange(1000) % 5, "y": y.ravel()}
    with ThreadPoolExecutor(2) as pool:
        for data in ((range(5), y), (dw.Panel(table, by="id", time="t", y="y"),)):
            for sharing in ({"threads": 2}, {"executor": pool}):
                np.testing.assert_array_equal(dw.filter(model, *data, **sharing, **options).log_likelihood, totals)
    assert len(set(totals)) == 200
    assert totals[0] == dw.filter(model, range(5), y[0], **options).log_likelihood
    if isinstance(method, dw.Particle):
        ratios = np.exp(totals - dw.filter(model, range(5), y[0], prior=PRIOR).log_likelihood)
        assert ratios.mean() == pytest.approx(1, abs=4 * ratios.std() / 200**0.5)


@pytest.mark.parametrize(
    ("table", "columns", "message"),
    [
        (TABLE, {"y": "levels"}, "no column 'levels'.*Did you mean 'level'"),
        (TABLE, {"params": ["dose"]}, "'dose' runs from 0.0 to 2.0 in series 'Eve'"),
        (TABLE.assign(who=TABLE.who.where(TABLE.index > 0)), {}, "missing labels"),
        (TABLE.assign(dose=np.nan), {}, "'dose'.* is nan"),
        (TABLE[:0], {}, "at least one"),
        (TABLE.to_numpy(), {}, "dict of columns"),
    ],
)
def test_a_bad_table_is_refused(table, columns, message):
    with pytest.raises((ValueError, TypeError), match=message):
        dw.Panel(table, **COLUMNS | columns)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": [1]}, "in place of both"),
        ({"params": {"weight": 2}}, "both the panel and params"),
        ({"t0": 0.9}, "In series '.*': t0 is 0.9"),
    ],
)
def test_a_call_that_does_not_suit_the_panel_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        dw.filter(DOSED, PANEL, prior=PRIOR, **options)


@pytest.mark.parametrize(("spread", "error"), [(1.0, 0.5), (3.0, 0.01), (0.3, 0.5)])
def test_random_intercepts_are_those_of_the_analysis_of_variance(spread, error):
    rng = np.random.default_rng(1)
    y = 10 + spread * rng.normal(size=(30, 1)) + error * rng.normal(size=(30, 6))
    model = dw.Model(dim=1, observe=lambda x, c=8.0: x + c, obs_noise=dw.Independent(lambda r=1.0: r))
    found = dw.fit(model, range(6), y[..., None], prior=0, free=["r"], random=["c"])
    within, means = y.var(axis=1, ddof=1).mean(), y.mean(axis=1)
    between = means.var() - within / 6
    assert found.params == pytest.approx({"r": within, "c": y.mean()}, rel=2e-3)
    assert found.spread["c"] == pytest.approx(between**0.5, rel=2e-3)
    assert found.std["c"] == pytest.approx(means.std() / 30**0.5, rel=0.01)
    np.testing.assert_allclose(found.effects["c"], (means - y.mean()) * between / means.var(), atol=5e-3 * spread)
    cov = between + within * np.eye(6)
    assert found.log_likelihood == pytest.approx(
        stats.multivariate_normal.logpdf(y - y.mean(), None, cov).sum(), abs=1e-3
    )


def test_two_nonlinear_effects_match_plain_quadrature():
    rng, times = np.random.default_rng(2), np.arange(6.0)
    sizes, rates = rng.normal([[2.0], [-1]], [[0.4], [0.5]], (2, 25))[..., None]
    y = rng.poisson(np.exp(sizes - np.exp(rates) * times))
    model = dw.Model(lambda x, rate=-0.5: -np.exp(rate) * x, dim=1, observe=lambda x: stats.poisson(x))
    found = dw.fit(model, times, y[..., None], prior=lambda size=1.0: np.exp(size), free=[], random=["size", "rate"])
    a, b = (axis.reshape(-1, 1, 1) for axis in np.meshgrid(*[np.linspace(-5, 5, 61)] * 2))

    def total(theta):
        means = np.exp(theta[0] + theta[2] * a - np.exp(theta[1] + theta[3] * b) * times)
        logs = stats.poisson.logpmf(y, means).sum(axis=-1) + (stats.norm.logpdf(a) + stats.norm.logpdf(b))[..., 0]
        return np.log(np.exp(logs).sum(axis=0) / 36).sum()

    assert found.log_likelihood == pytest.approx(total(found.estimate), abs=0.02)
    for shift in np.diag(0.2 * found.error):
        assert max(total(found.estimate + shift), total(found.estimate - shift)) < total(found.estimate)


def test_effects_in_a_nonlinear_flow_are_recovered():
    rng, times = np.random.default_rng(3), np.linspace(0.5, 6, 8)
    rates = rng.normal(1, 0.2, 40)
    y = 1 / (1 + 9 * np.exp(-rates[:, None] * times)) + 0.02 * rng.normal(size=(40, 8))
    model = dw.Model(lambda x, k=0.6: k * x * (1 - x), dim=1, obs_noise=dw.Independent(lambda e=0.1: e * e))
    found = dw.fit(model, times, y[..., None], prior=0.1, t0=0, free=["k", "e"], random=["k"])
    np.testing.assert_allclose(found.params["k"] + found.effects["k"], rates, atol=0.08)
    assert found.spread["k"] == pytest.approx(rates.std(), rel=0.1)


def test_effects_need_several_series_and_a_likelihood_with_no_noise():
    with pytest.raises(ValueError, match="several series"):
        alone(dw.fit, TABLE[:9], free=["k"], random=["k"])
    with pytest.raises(ValueError, match="constant state"):
        dw.fit(DOSED, PANEL, prior=PRIOR, free=["k"], random=["k"], method=dw.Particle(100))
