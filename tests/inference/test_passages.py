"""Likelihoods of passage times, against series, Wald's law and the Volterra equations."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import driftwell as dw

MODEL = dw.Model(lambda x, v=1.0, strength=1.0: v * strength + 0 * x, dim=1, noise=dw.White(1.0))
FIXED = dw.Grid(-1, 1, walls="absorbing")
COLLAPSING = dw.Grid(
    lambda t, b=1.5, tau=1.0: -b * np.exp(-t / tau), lambda t, b=1.5, tau=1.0: b * np.exp(-t / tau), walls="absorbing"
)


def wiener(t, exits, drift, start=0.0):
    """The density between walls at -1 and 1, by the method of images."""
    sign = 2 * np.asarray(exits) - 1
    distance = 1 - sign * start
    images = distance + 4 * np.arange(-40, 41)[:, None]
    free = (images * np.exp(-(images**2) / (2 * t))).sum(axis=0) / np.sqrt(2 * np.pi * t**3)
    return free * np.exp(sign * drift * distance - drift**2 * t / 2)


def drawn(times, lower, upper, count, seed):
    densities = np.r_[lower, upper].clip(0)
    chosen = np.random.default_rng(seed).choice(len(densities), count, p=densities / densities.sum())
    return times[chosen % len(times)], chosen // len(times), densities[chosen]


def fixed_trials(drift, count, seed, start=0.0):
    times = np.arange(1, 8001) * 1e-3
    return drawn(times, *(wiener(times, side, drift, start) for side in (0, 1)), count, seed)


@functools.cache
def volterra(steps=2000, end=2.0):
    """For unit drift and the collapsing walls, by the second-kind equations of Buonocore and others (1990)."""
    h, t = end / steps, np.arange(1, steps + 1) * end / steps
    walls, found = np.outer([-1.5, 1.5], np.exp(-t)), np.zeros((2, steps))

    def kernel(side, k, y, since):
        lag = t[k] - since
        gap = walls[side, k] - y - lag
        return stats.norm._pdf(gap / lag**0.5) / lag**0.5 * (-walls[side, k] - 1 - gap / lag)

    for k in range(steps):
        for side in (0, 1):
            earlier = (found[:, :k] * kernel(side, k, walls[:, :k], t[:k])).sum()
            found[side, k] = (2 * side - 1) * (h * earlier - kernel(side, k, 0, 0))
    return t, *found


@pytest.mark.parametrize(("drift", "start"), [(1, 0), (0, -0.8), (-3, 0.4), (8, 0), (0.5, 0.96)])
def test_fixed_walls_match_the_series(drift, start):
    times, exits, densities = fixed_trials(drift, 500, 1, start)
    ll = dw.likelihood(MODEL, dw.Passages(times, exits, FIXED), prior=start, free=["v"])
    assert ll([drift]) == pytest.approx(np.log(densities).sum(), abs=0.05)


def test_a_start_a_thousandth_from_a_wall_is_resolved():
    times, exits = np.array([0.3, 0.5, 1.0]), [1, 0, 1]
    ll = dw.likelihood(MODEL, dw.Passages(times, exits, FIXED), prior=0.999, free=["v"])
    assert ll([1]) == pytest.approx(np.log(wiener(times, exits, 1, 0.999)).sum(), abs=0.05)


def test_a_trial_far_in_either_tail_keeps_its_digits():
    for time in (0.01, 25.0):
        times, exits = np.array([time, 0.3, 0.5, 1.0]), [1, 0, 1, 1]
        ll = dw.likelihood(MODEL, dw.Passages(times, exits, FIXED), prior=0.0, free=["v"])
        exact = np.log(wiener(times[1:], exits[1:], 1)).sum()
        exact += np.log(wiener(time, 1, 1)[0]) if time < 1 else np.log(np.pi / 4) + 1 - (0.5 + np.pi**2 / 8) * time
        assert ll([1]) == pytest.approx(exact, rel=3e-3)


def test_collapsing_walls_match_the_volterra_equations_and_are_recovered():
    times, exits, densities = drawn(*volterra(), 2000, 2)
    data, truth = (
        dw.Passages(times + 0.3, exits, COLLAPSING, delay=lambda t0=0.6: t0),
        {"v": 1, "b": 1.5, "tau": 1, "t0": 0.3},
    )
    ll = dw.likelihood(MODEL, data, prior=0.0, free=list(truth), params={"t0": 0.3})
    assert ll(truth) == pytest.approx(np.log(densities).sum(), abs=0.02)
    found = dw.fit(MODEL, data, prior=0.0, free=list(truth), params={"v": 0.2, "b": 1.0, "tau": 3.0})
    assert pickle.loads(pickle.dumps(found)).params == found.params
    assert found.converged and 0 < found.log_likelihood - ll(truth) < stats.chi2(4).isf(1e-4) / 2
    assert np.abs(ll.value_and_grad(found.estimate)[1] * found.error).max() < 0.1
    assert dw.evolve(found.model, 0.0, [0, 5], COLLAPSING).lost[-1, 0, 1] == pytest.approx(exits.mean(), abs=0.02)


def test_the_gradient_in_the_drift_is_girsanovs():
    times, exits, _ = fixed_trials(1, 300, 3)
    ll = pickle.loads(pickle.dumps(dw.likelihood(MODEL, dw.Passages(times, exits, FIXED), prior=0.0, free=["v"])))
    assert ll.value_and_grad([[0.2], [2.0]])[1][:, 0] == pytest.approx(
        (2 * exits - 1).sum() - np.array([0.2, 2]) * times.sum(), rel=1e-3
    )


def test_the_posterior_of_the_drift_is_normal():
    times, exits, _ = fixed_trials(1, 200, 4)
    chains = dw.sample(
        MODEL, dw.Passages(times, exits, FIXED), prior=0.0, free={"v": stats.norm(0, 2)}, seed=1, draws=500
    )
    precision = times.sum() + 1 / 4
    assert chains.draws["v"].mean() == pytest.approx((2 * exits - 1).sum() / precision, abs=0.2 / precision**0.5)
    assert chains.draws["v"].std() == pytest.approx(precision**-0.5, rel=0.1)


def test_conditions_a_delay_and_lapses_combine_as_they_should():
    rng = np.random.default_rng(5)
    table = pd.DataFrame(
        {"time": rng.uniform(0.05, 2, 60), "exit": rng.random(60) < 0.7, "strength": rng.choice([0, 1, 3], 60)}
    )
    table["hand"] = pd.Categorical(rng.choice(["left", "right"], 60))
    data = dw.Passages(
        pd.to_timedelta(table.time, unit="s"),
        table.exit,
        FIXED,
        params={"strength": table.strength, "hand": table.hand},
        delay=lambda hand, slow=0.3: slow if hand == "left" else 0.2,
        lapse=lambda lapse=0.1: lapse,
    )
    ll = dw.likelihood(MODEL, data, prior=lambda bias=0.2: bias, free=["v", "slow", "lapse", "bias"], time_unit="1s")
    decided = table.time.to_numpy() - np.where(table.hand == "left", 0.3, 0.2)
    own = (decided > 0) * wiener(np.abs(decided), table.exit.to_numpy(int), table.strength.to_numpy(), 0.2)
    assert ll(ll.start) == pytest.approx(np.log(0.9 * own + 0.1 / 2 / table.time.max()).sum(), abs=0.02)
    assert ll([1, 0.3, 1.5, 0.2]) == ll([1, -0.1, 0.1, 0.2]) == ll([1, 0.3, 0.1, 1.2]) == -np.inf


def test_one_wall_and_unfinished_trials_follow_walds_law():
    times, wald = np.array([0.4, 1, 2, 3, 3, 0.05]), stats.invgauss(1 / 2, scale=4)
    data = dw.Passages(times, [1, 1, 1, None, np.nan, np.nan], dw.Grid(-6, 2, walls=(None, "absorbing")))
    ll = dw.likelihood(MODEL, data, prior=0.0, free=["v"])
    assert ll([1]) == pytest.approx(wald.logpdf(times[:3]).sum() + wald.logsf(times[3:]).sum(), abs=0.02)
    with pytest.warns(dw.AccuracyWarning, match="open end"):
        dw.likelihood(
            MODEL, dw.Passages(times, np.ones(6), dw.Grid(-0.5, 2, walls=(None, "absorbing"))), prior=0.0, free=["v"]
        )


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        (dw.Gaussian(0.1, lambda spread=0.04: spread), stats.norm(0.1, 0.2)),
        (dw.Density(lambda x: np.abs(x) < 0.5), stats.uniform(-0.5, 1)),
    ],
)
def test_a_start_that_varies_between_trials_is_averaged_over(prior, law):
    times, exits, _ = fixed_trials(1, 100, 6)
    densities = np.mean([wiener(times, exits, 1, start) for start in law.ppf((np.arange(400) + 0.5) / 400)], axis=0)
    ll = dw.likelihood(MODEL, dw.Passages(times, exits, FIXED), prior=prior, free=["v"])
    assert ll([1]) == pytest.approx(np.log(densities).sum(), abs=0.05)


def test_a_leak_a_pulse_and_a_noise_that_depends_on_the_state_agree_with_the_density():
    noise = dw.White(diffusion=lambda x: 1 + x / 3)
    model = dw.Model(lambda x, t, leak=1.0: np.where(abs(t - 0.4) < 0.02, 10, 0.5) - leak * x, dim=1, noise=noise)
    times = np.array([0.2, 0.39, 0.5, 1, 2])
    rates = dw.evolve(model, 0.0, np.r_[0, times], FIXED, spatial_tol=1e-4).loss_rate[1:, 0]
    ll = dw.likelihood(model, dw.Passages(np.tile(times, 2), np.repeat([0, 1], 5), FIXED), prior=0.0, free=["leak"])
    assert ll([1]) == pytest.approx(np.log(rates).sum(), abs=0.03)


def fitted(data, model=MODEL, prior=0.0, **options):
    return dw.fit(model, data, prior=prior, free=["v"], **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dw.Passages([1, 2], [-1, 1], FIXED), "0 for the lower wall"),
        (lambda: dw.Passages([1, 2], [1], FIXED), "one for each"),
        (lambda: dw.Passages([1, np.nan], [1, 0], FIXED), "durations"),
        (lambda: dw.Passages([1], [1], dw.Grid(-1, 1)), "absorbing"),
        (lambda: dw.Passages([1], [0], dw.Grid(-1, 1, walls=("reflecting", "absorbing"))), "does not absorb"),
        (lambda: dw.Passages([1], [0], FIXED, lapse=5), "share"),
        (lambda: dw.Passages([1, 2], [0, 1], FIXED, params={"strength": 1}), "each of 2 trials"),
        (lambda: dw.Passages(pd.Series([1, 2]), pd.Series([0, 1], [1, 0]), FIXED), "different indexes"),
        (lambda: fitted(dw.Passages([-1, 2], [0, 1], FIXED)), "start of its trial"),
        (lambda: fitted(dw.Passages([1, 2], [0, 1], FIXED, params={"v": [1, 2]})), "cannot be free"),
        (lambda: fitted(dw.Passages([1, 2], [0, 1], FIXED), method=dw.Kalman()), "takes no method"),
        (lambda: fitted(dw.Passages([1, 2], [0, 1], FIXED), dw.Model(lambda x, v=1: v * x, dim=1)), "needs noise"),
        (lambda: fitted(dw.Passages([1, 2], [0, 1], FIXED, delay=1.5)), "the fastest trial"),
        (lambda: fitted(dw.Passages([1, 2], [0, 1], FIXED), prior=3.0), "between the walls"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises((ValueError, TypeError, dw.NumericalError), match=message):
        call()
