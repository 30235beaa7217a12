"""Events at times, at thresholds and at rates, against closed forms."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import driftwell as dw

PATHS = 20_000


@pytest.mark.parametrize("options", [{}, {"dt": 0.02, "method": "rk4"}])
def test_a_neuron_without_noise_fires_on_time(options):
    run = dw.simulate(dw.models.integrate_and_fire(current=1.2), 0, [0, 5, 20], **options)
    np.testing.assert_allclose(run.event_times.time, np.log(6) * np.arange(1, 12), rtol=2e-7)
    assert run.event_counts[0, :, 0].tolist() == [0, 2, 11]
    assert run.x[0, 2, 0] == pytest.approx(-1.2 * np.expm1(11 * np.log(6) - 20), abs=1e-5)


@pytest.mark.parametrize(("current", "sigma"), [(1.2, 0.3), (0.5, 0.6)])
def test_a_noisy_neuron_fires_at_siegerts_rate(current, sigma):
    run = dw.simulate(dw.models.integrate_and_fire(current=current, sigma=sigma), 0, [0, 15, 45], paths=4000, seed=0)
    interval = np.sqrt(np.pi) * integrate.quad(lambda u: special.erfcx(-u), -current / sigma, (1 - current) / sigma)[0]
    assert np.diff(run.event_counts[:, 1:, 0]).mean() == pytest.approx(30 / interval, rel=0.02)


def test_a_perfect_integrator_is_exact_at_any_step():
    spike = dw.Event(lambda v: v - 1, when=lambda v: v[0] - 1)
    model = dw.Model(lambda v: [2], dim=1, noise=dw.White(1.0), events=[spike])
    counts = dw.simulate(model, 0, [0, 3], paths=PATHS, dt=1.5, seed=0).event_counts[:, 1, 0]
    levels = np.arange(1, 30)
    reached = stats.invgauss(1 / (2 * levels), scale=levels**2).cdf(3)
    np.testing.assert_allclose((counts[:, None] >= levels).mean(axis=0), reached, atol=0.013)


@pytest.mark.parametrize(
    "noise",
    [None, dw.White(1.0), dw.Coloured(1.0, dw.kernels.Exponential(0.5)), dw.Coloured(1.0, dw.kernels.Matern(2.5, 0.5))],
    ids=repr,
)
def test_shot_noise_has_campbells_moments_beside_any_noise(noise):
    shot = dw.Event(lambda x, rng: x + rng.exponential(0.5), rate=3)
    calm = dw.simulate(dw.Model(lambda x: -2 * x, dim=1, noise=noise), 0, [0, 5], paths=PATHS, seed=1).std[1, 0]
    run = dw.simulate(dw.Model(lambda x: -2 * x, dim=1, noise=noise, events=[shot]), 0, [0, 5], paths=PATHS, seed=0)
    assert run.mean[1, 0] == pytest.approx(0.75, abs=0.025)
    assert run.std[1, 0] ** 2 == pytest.approx(3 * 0.5 / 4 + calm**2, rel=0.05)
    assert run.event_counts[:, 1, 0].var() == pytest.approx(15, rel=0.04)


@pytest.mark.parametrize("options", [{}, {"dt": 0.05, "method": "rk4"}])
def test_a_hawkes_process_has_its_mean_count(options):
    model = dw.Model(lambda x: 2 * (1 - x), dim=1, events=[dw.Event(lambda x: x + 1.2, rate=lambda x: x[0])])
    counts = dw.simulate(model, 1, [0, 10], paths=PATHS, seed=0, **options).event_counts[:, 1, 0]
    assert counts.mean() == pytest.approx(25 + 1.5 * np.expm1(-8) / 0.8, rel=0.014)


@pytest.mark.parametrize("noise", [None, dw.White(1.0)], ids=repr)
def test_rates_that_change_with_time_share_out_the_events(noise):
    rates = [lambda t: 2 + 2 * np.sin(7 * t), lambda t: 500 * (abs(t - 1.3) < 1e-3), lambda t: 0.0]
    model = dw.Model(dim=1, noise=noise, events=[dw.Event(lambda x: x, rate=rate) for rate in rates])
    counts = dw.simulate(model, 0, [0, 2], paths=PATHS, seed=0).event_counts[:, 1]
    np.testing.assert_allclose(counts.mean(axis=0), [4 + 2 * (1 - np.cos(14)) / 7, 1, 0], rtol=0.03)


@pytest.mark.parametrize("dt", [None, 0.01])
def test_mertons_option_price(dt):
    model = dw.models.merton(mu=0.05, sigma=0.2, rate=3, jump=-0.1, spread=0.15)
    ends = dw.simulate(model, 100, [0, 1], paths=200_000, dt=dt, seed=0).x[:, 1, 0]
    jumps = np.arange(40)
    forward = 100 * np.exp(0.05 - 3 * np.expm1(-0.1 + 0.15**2 / 2) + jumps * (-0.1 + 0.15**2 / 2))
    deviation = np.sqrt(0.04 + jumps * 0.15**2)
    d = np.log(forward / 100) / deviation + deviation / 2
    price = stats.poisson(3).pmf(jumps) @ (forward * special.ndtr(d) - 100 * special.ndtr(d - deviation))
    assert np.maximum(ends - 100, 0).mean() == pytest.approx(price, abs=0.25)


@pytest.mark.parametrize("noise", [None, dw.White(1e-8)], ids=repr)
def test_a_jump_over_a_threshold_fires_it_at_once(noise):
    events = [dw.Event(lambda x: x + 1, rate=5), dw.Event(lambda x: 0 * x, when=lambda x: x[0] - 2.5)]
    run = dw.simulate(dw.Model(dim=1, noise=noise, events=events), 0, [0, 4], paths=200, seed=0)
    np.testing.assert_array_equal(run.event_counts[:, 1, 1], run.event_counts[:, 1, 0] // 3)
    np.testing.assert_allclose(run.x[:, 1, 0], run.event_counts[:, 1, 0] % 3, atol=1e-2)


@pytest.mark.parametrize("options", [{}, {"dt": 0.01, "method": "rk4"}])
def test_thresholds_that_are_met_together_or_leave_the_state_alone_each_fire_once(options):
    events = [dw.Event(lambda x: x, when=lambda x: x[0])] * 2 + [dw.Event(lambda x: x, when=lambda x: x[1] - 0.5)]
    run = dw.simulate(dw.Model(lambda x: [x[1], -x[0]], dim=2, events=events), [0, 1], [0, 30], **options)
    assert run.event_counts[0, 1].tolist() == [4, 4, 4]


BALL = dw.Model(lambda x: [x[1], -2], dim=2, events=[dw.Event(lambda x: [x[0], -0.8 * x[1]], when=lambda x: -x[0])])


@pytest.mark.parametrize("options", [{}, {"dt": 0.01, "method": "rk4"}])
def test_a_ball_bounces_until_its_bounces_pile_up(options):
    times = dw.simulate(BALL, [1, 0], [0, 8], **options).event_times.time
    np.testing.assert_allclose(times, 9 - 8 * 0.8 ** np.arange(10), rtol=1e-6)
    with pytest.raises(dw.NumericalError, match=r"At t = (9|8\.9).*piled up"):
        dw.simulate(BALL, [1, 0], [0, 12], **options)


@pytest.mark.parametrize("noise", [None, dw.White(0.01)], ids=repr)
@pytest.mark.parametrize(("rate", "message"), [(lambda x: (1 + x[0]) ** 3, "piled up"), (lambda t: 1 - t, "negative")])
def test_a_rate_that_explodes_or_is_negative_is_refused(noise, rate, message):
    with pytest.raises(dw.NumericalError, match=message):
        dw.simulate(dw.Model(dim=1, noise=noise, events=[dw.Event(lambda x: x + 1, rate=rate)]), 0, [0, 9], seed=0)


def concentration(times, doses, ka=1.5, ke=0.08):
    ages = np.maximum(np.subtract.outer(times, list(doses)), 0)
    return ka / (ka - ke) * (np.exp(-ke * ages) - np.exp(-ka * ages)) @ list(doses.values()) / 0.5


def test_repeated_doses_add_up():
    times, doses = np.linspace(0, 48, 17), {0: 4, 12: 2, 13.5: 0, 25: 3, 99: 1}
    signal = dw.Signal(list(doses), list(doses.values()))
    run = dw.simulate(dw.models.one_compartment(), 0, times, inputs={"dose": signal})
    np.testing.assert_allclose(run.y[0, :, 0], concentration(times, doses), rtol=1e-7)
    assert run.x[0, 0, 0] == 4 and run.event_times.time.tolist() == [0, 12, 25]
    rows = dw.simulate(dw.models.one_compartment(), 0, times, inputs={"dose": 5.0 * (times % 24 == 0)})
    np.testing.assert_allclose(rows.y[0, :, 0], concentration(times, {0: 5, 24: 5}), rtol=1e-7)


def test_a_row_sees_an_event_whose_time_differs_by_rounding_or_is_a_date():
    counter = dw.Model(dim=1, events=[dw.Event(lambda x: x + 1, at=[0.1 * 3, 0.1 * 3])])
    assert dw.simulate(counter, 0, [0, 0.3, 1]).x[0, :, 0].tolist() == [0, 2, 2]
    days = pd.date_range("2020-01-01", periods=3)
    dated = dw.Model(dim=1, events=[dw.Event(lambda x: x + 1, at=pd.to_datetime(["2020-01-01 12:00"]))])
    assert dw.simulate(dated, 0, days, time_unit="D").x[0, :, 0].tolist() == [0, 1, 1]


@pytest.mark.parametrize("noise", [None, dw.White(1e-8)], ids=repr)
def test_a_dose_can_carry_a_path_over_its_stop(noise):
    model = dw.Model(lambda x: -x, dim=1, noise=noise, events=[dw.Event(lambda x: x + 1, at=np.arange(9.0))])
    run = dw.simulate(model, 0, [0, 9], stop=lambda x: x[0] - 1.52, seed=0)
    assert run.stop_time[0] == 3 and run.x[0, 1, 0] == pytest.approx(np.exp(-np.arange(4)).sum(), abs=1e-3)


INTEGRATED = dw.Model(
    lambda x: [-x[0], x[0]],
    dim=2,
    noise=dw.White([2, 0]),
    totals=[1],
    observe=lambda x: x[1],
    obs_noise=dw.Independent(0.1),
)


def covariance_of_totals(times):
    """Of the integrals of a stationary Ornstein-Uhlenbeck process between those times."""
    gaps = np.abs(np.subtract.outer(times, times))
    return -np.diff(np.diff(np.exp(-gaps) + gaps, axis=0), axis=1)


def test_totals_are_the_integrals_between_rows():
    times = np.array([0, 1, 1.5, 4])
    run = dw.simulate(INTEGRATED, "stationary", times, paths=100_000, seed=0)
    np.testing.assert_allclose(np.cov(run.x[:, 1:, 1].T), covariance_of_totals(times), rtol=0.03, atol=0.01)


@pytest.mark.parametrize("method", [None, dw.EnsembleKalman(10_000, seed=0), dw.Particle(30_000, seed=0)], ids=repr)
def test_filters_take_totals_and_doses_with_missing_rows(method):
    times, y = np.array([0, 1, 1.5, 4, 5]), np.array([0.5, np.nan, 2, 0.1])
    dose = dw.Event(lambda x: x + np.array([1, 0]), at=[0, 2])
    model = dw.Model(
        lambda x: [-x[0], x[0]],
        dim=2,
        noise=dw.White([2, 0]),
        totals=[1],
        events=[dose],
        observe=lambda x: x[1],
        obs_noise=dw.Independent(0.1),
    )
    mean = np.diff(-np.expm1(-np.maximum(np.subtract.outer(times, [0, 2]), 0)).sum(axis=1))
    cov, seen, tolerance = covariance_of_totals(times), [0, 2, 3], 0.06 if method else 1e-9
    rows = cov[np.ix_(seen, seen)] + 0.1 * np.eye(3)
    post = dw.smooth(model, times[1:], y, prior="stationary", t0=0, method=method)
    assert post.log_likelihood == pytest.approx(
        stats.multivariate_normal(mean[seen], rows).logpdf(y[seen]), abs=tolerance
    )
    np.testing.assert_allclose(
        post.mean[:, 1], mean + cov[:, seen] @ np.linalg.solve(rows, (y - mean)[seen]), atol=tolerance
    )
    online = dw.OnlineFilter(model, prior="stationary", t0=0, method=method)
    ahead = online.forecast(times[1:])
    np.testing.assert_allclose(ahead.mean[:, 1], mean, atol=tolerance)
    for t, row in zip(times[1:], y):
        online.update(t, row)
    assert online.log_likelihood == pytest.approx(post.log_likelihood)


def test_a_stream_takes_a_dose_only_in_the_row_that_gives_it():
    model, times = dw.models.one_compartment(obs_noise=dw.Independent(1.0)), [0.0, 1, 2, 3]
    online = dw.OnlineFilter(model, prior=0, t0=0)
    rows = [online.update(t, None, inputs).mean[1] for t, inputs in zip(times, [{"dose": 4}, None, {"dose": 4}, {}])]
    np.testing.assert_allclose(np.array(rows) / 0.5, concentration(times, {0: 4, 2: 4}), atol=1e-9)
    again = online.forecast([3, 4], {"dose": dw.Signal([2, 3], [4, 4])}).predicted[:, 0]
    np.testing.assert_allclose(again, concentration([3, 4], {0: 4, 2: 4}), atol=1e-9)
    for inputs, doses in ((None, {}), ({"dose": [0, 2, 0]}, {5: 2}), ({"dose": dw.Signal([2, 4.5], [4, 1])}, {4.5: 1})):
        ahead = online.forecast([4, 5, 6], inputs).predicted[:, 0]
        np.testing.assert_allclose(ahead, concentration([4, 5, 6], {0: 4, 2: 4} | doses), atol=1e-9)


@pytest.mark.parametrize("variance", [0, 0.3])
def test_particles_find_a_hidden_jump(variance):
    noise = dw.White(variance) if variance else None
    model = dw.Model(dim=1, noise=noise, events=[dw.Event(lambda x: x + 1, rate=0.7)], obs_noise=dw.Independent(0.2))
    post, jumps = dw.filter(model, [2], [2.6], prior=0, t0=0), np.arange(30)
    weights = stats.poisson(1.4).pmf(jumps) * stats.norm(jumps, np.sqrt(0.2 + 2 * variance)).pdf(2.6)
    assert post.log_likelihood == pytest.approx(np.log(weights.sum()), abs=0.06)
    with pytest.raises(ValueError, match="Kalman cannot take events at a threshold or a rate"):
        dw.filter(model, [2], [2.6], prior=0, t0=0, method=dw.Kalman())


@pytest.mark.parametrize(("sigma", "dt"), [(0, None), (0.4, 0.05)])
def test_paths_depend_only_on_the_seed_and_their_index(sigma, dt):
    events = [
        dw.Event(lambda x, rng: x + rng.normal(0, 0.3), rate=2),
        dw.Event(lambda x: 0 * x, when=lambda x: x[0] - 1),
    ]
    model = dw.Model(lambda x, a=1.0: a - x, dim=1, noise=dw.White(sigma**2) if sigma else None, events=events)

    def run(paths, **options):
        return dw.simulate(model, 0, [0, 2, 5], paths=paths, dt=dt, seed=4, **options)

    many, swept = run(700, threads=2), run(3, sweep={"a": [2.0, 1.0]})
    with ThreadPoolExecutor(2) as executor:
        np.testing.assert_array_equal(run(700, executor=executor).event_counts, many.event_counts)
    np.testing.assert_array_equal(run(1).x, many.x[:1])
    np.testing.assert_allclose(swept.x[1], many.x[:3], atol=1e-6)
    np.testing.assert_allclose(run(700, keep="moments").mean, many.mean, atol=1e-12)
    table = pd.DataFrame(pickle.loads(pickle.dumps(swept)).event_times)
    assert (
        table.groupby(["sweep", "path"]).size().tolist() == swept.event_counts[:, :, -1].sum(axis=-1).ravel().tolist()
    )


def test_given_increments_are_followed_through_jumps():
    increments = np.random.default_rng(0).normal(0, 0.1, (50, 100, 1))
    model = dw.Model(dim=1, noise=dw.White(1.0), events=[dw.Event(lambda x: x + 1, rate=9)])
    run = dw.simulate(model, 0, [0, 1], paths=50, dt=0.25, increments=increments, seed=0)
    np.testing.assert_allclose(run.x[:, 1], increments.sum(axis=1) + run.event_counts[:, 1], atol=1e-12)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: dw.Event(np.sin), "exactly one of"),
        (lambda: dw.Event(np.sin, rate=-1), "must not be negative"),
        (lambda: dw.Model(dim=1, events=[dw.Event(np.sin, at="dose")]), "not an input"),
        (lambda: dw.Model(dim=2, events=[dw.Event(lambda x: x[0], at=[1])]), r"events\[0\].reset returned shape"),
        (lambda: dw.Model(dim=1, totals=["cases"]), "A name in totals"),
        (lambda: dw.Model(step=np.sin, dim=1, events=[dw.Event(np.sin, rate=1)]), "rng.poisson"),
    ],
)
def test_a_bad_event_is_refused_with_the_remedy(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    ("rate", "gain", "mean"),
    [(lambda x: 1.0 * (x[0] > 0), lambda x: 1, 0.5), (lambda x: np.exp(x[0]), lambda x: x[0], np.exp(0.5))],
)
def test_a_rate_that_follows_a_noisy_state_favours_the_states_where_it_is_high(rate, gain, mean):
    event = dw.Event(lambda x: [x[0], x[1] + gain(x)], rate=rate)
    model = dw.Model(lambda x: [-x[0], 0], dim=2, noise=dw.White([2, 0]), events=[event])
    run = dw.simulate(model, dw.Gaussian(0, [1, 0]), [0, 50], paths=PATHS, keep="moments", seed=0)
    assert run.mean[1, 1] / 50 == pytest.approx(mean, abs=0.04 * run.std[1, 1] / 50)


def test_an_exponential_spike_under_weak_noise_takes_few_steps():
    def drift(x):
        return [
            (800 - 30 * (x[0] + 70.6) + 60 * np.exp((x[0] + 50.4) / 2) - x[1]) / 281,
            (4 * (x[0] + 70.6) - x[1]) / 144,
        ]

    spike = dw.Event(lambda x: [-70.6, x[1] + 80.5], when=lambda x: x[0])
    calm, noisy = (
        dw.simulate(dw.Model(drift, dim=2, noise=noise, events=[spike]), [-70.6, 0], [0, 200], seed=0)
        for noise in (None, dw.White([1e-6, 0]))
    )
    assert noisy.steps < 1e6
    np.testing.assert_allclose(noisy.event_times.time, calm.event_times.time, atol=0.3)


def test_thresholds_on_rough_causes_are_refused():
    def run(kernel, event, **options):
        model = dw.Model(lambda x, v: v - x, dim=1, causes={"v": dw.Coloured(1.0, kernel)}, events=[event])
        return dw.simulate(model, 0.0, [0, 1], paths=4, seed=1, **options)

    rough, on_cause = dw.kernels.Exponential(1.0), dw.Event(lambda x: x, when=lambda x, v: v - 3)
    with pytest.raises(ValueError, match=r"when uses a cause, and causes\['v'\] is rough"):
        run(rough, on_cause)
    with pytest.raises(ValueError, match="stop uses a cause"):
        run(rough, dw.Event(lambda x: x, rate=lambda x: 1.0), stop=lambda x, v: v - 3)
    assert np.isfinite(run(dw.kernels.Gaussian(1.0), on_cause).x).all()
    assert np.isfinite(run(rough, dw.Event(lambda x: x, when=lambda x: x[0] - 3)).x).all()
