"""Parameters that are estimated along with the state, against posteriors on a grid."""

import numpy as np
import pytest
from scipy import stats

import driftwell as dw

pytestmark = pytest.mark.any_isa
TIMES, PRIOR = np.arange(80) * 0.5, dw.Gaussian(0, 1)
LINE = dw.Model(
    lambda x, rate=1.0, level=0.5: level - rate * x,
    dim=1,
    noise=dw.White(lambda q=1.0: q),
    obs_noise=dw.Independent(lambda r=0.2: r),
)
Y = dw.simulate(LINE, PRIOR, TIMES, seed=0, dt=0.01).y[0]


def log_likelihoods(rate=1.0, level=0.5, q=1.0, r=0.2):
    """By the scalar Kalman recursion, for arrays of values."""
    mean, variance, total, decay = 0.0, 1.0, 0.0, np.exp(-rate * 0.5)
    for y in Y[:, 0]:
        total = total + stats.norm(mean, np.sqrt(variance + r)).logpdf(y)
        mean, variance = mean + variance / (variance + r) * (y - mean), variance * r / (variance + r)
        mean, variance = decay * mean + level * (1 - decay) / rate, decay**2 * variance + q * (1 - decay**2) / rate / 2
    return total


def exact(name, mean, variance):
    spread = np.sqrt(np.log1p(variance / mean**2))
    law = stats.lognorm(spread, scale=mean / np.exp(spread**2 / 2)) if name in "qr" else stats.norm(mean, variance**0.5)
    values = law.ppf((np.arange(20_000) + 0.5) / 20_000)
    weights = np.exp(log_likelihoods(**{name: values}))
    centre = np.average(values, weights=weights)
    return centre, np.sqrt(np.average((values - centre) ** 2, weights=weights)), np.log(weights.mean())


METHODS = {
    "default": (None, 0.15),
    "kalman": (dw.Kalman(), 0.7),
    "ensemble": (dw.EnsembleKalman(2000, seed=0), 0.7),
    "particle": (dw.Particle(40_000, seed=0), 0.3),
    # G    "generalised": (dw.Generalised(), 0.7),
}


@pytest.mark.parametrize("kind", METHODS)
@pytest.mark.parametrize(
    ("name", "mean", "variance"), [("level", 1, 1), ("rate", 1.5, 0.1), ("q", 2, 2), ("r", 0.4, 0.1)]
)
def test_the_posterior_of_a_parameter(kind, name, mean, variance):
    method, allowed = METHODS[kind]
    learn = {name: dw.Gaussian(mean, variance)}
    if name in "qr" and kind == "ensemble":
        with pytest.raises(ValueError, match="cannot learn the size of a noise"):
            dw.filter(LINE, TIMES, Y, prior=PRIOR, learn=learn, method=method)
        return
    post, (centre, std, evidence) = (
        dw.filter(LINE, TIMES, Y, prior=PRIOR, learn=learn, method=method),
        exact(name, mean, variance),
    )
    found = post.learned[name]
    assert found.mean.shape == found.std.shape == post.mean.shape == (80, 1) and not post.causes
    assert (found.mean[-1, 0], found.std[-1, 0]) == pytest.approx((centre, std), abs=allowed * std)
    assert post.log_likelihood == pytest.approx(evidence, abs=2 * allowed)
    assert post.fitted == pytest.approx(post.mean)


def test_a_smoother_knows_the_parameter_from_the_start():
    found = dw.smooth(LINE, TIMES, Y, prior=PRIOR, learn={"level": dw.Gaussian(1, 1)})
    centre, std, _ = exact("level", 1, 1)
    assert found.learned["level"].mean == pytest.approx(centre, abs=1e-3)
    assert found.to_pandas("learned_level_std").to_numpy() == pytest.approx(std, abs=1e-3)
    assert found.forecast([1e3]).mean == pytest.approx(centre, abs=1e-3)


def test_the_parameters_of_lorenz():
    model = dw.models.lorenz63(noise=dw.White(1.0), obs_noise=dw.Independent(1.0))
    times, start = np.arange(300) * 0.03, dw.Gaussian([1, 1, 25], 1)
    y = dw.simulate(model, start, times, seed=0).y[0]
    learn = {name: dw.Gaussian(0.8 * value, (0.2 * value) ** 2) for name, value in model.params.items()}
    for name, found in dw.filter(model, times, y, prior=start, learn=learn).learned.items():
        assert abs(found.mean[-1, 0] - model.params[name]) < 4 * found.std[-1, 0] < 0.2 * model.params[name]


def test_the_width_and_the_size_of_coloured_noise():
    noise = dw.Coloured(lambda size=1.0: size, dw.kernels.Exponential(lambda width=1.0: width))
    model = dw.Model(lambda x: -x, dim=1, noise=noise, obs_noise=dw.Independent(0.01))
    y, grid = dw.simulate(model, PRIOR, TIMES, seed=1).y[0], (np.arange(200) + 0.5) / 200
    for name in ("size", "width"):
        values = stats.lognorm(np.sqrt(np.log(1.5)), scale=2 / np.sqrt(1.5)).ppf(grid)
        weights = np.exp(dw.likelihood(model, TIMES, y, prior=PRIOR, free=[name])(values[:, None]))
        found = dw.filter(model, TIMES, y, prior=PRIOR, learn={name: dw.Gaussian(2, 2)}).learned[name]
        assert found.mean[-1, 0] == pytest.approx(np.average(values, weights=weights), abs=0.2 * found.std[-1, 0])


def test_a_stream_learns_through_a_checkpoint(tmp_path):
    learn = {"level": dw.Gaussian(1, 1), "r": dw.Gaussian(0.4, 0.1)}
    batch, online = (
        dw.filter(LINE, TIMES[:30], Y[:30], prior=PRIOR, learn=learn),
        dw.OnlineFilter(LINE, prior=PRIOR, t0=0, learn=learn),
    )
    for k in range(30):
        row = online.update(TIMES[k], Y[k])
        assert row.learned["r"].mean == pytest.approx(batch.learned["r"].mean[k]) and not row.cause_mean.size
        assert row.mean == pytest.approx(batch.mean[k])
        if k == 15:
            online.save(tmp_path / "saved.npz")
            online = dw.OnlineFilter.load(tmp_path / "saved.npz", LINE)


def test_a_vector_beside_a_cause():
    model = dw.Model(
        lambda x, wind, bias=(0.0, 0.0): np.asarray(bias) + wind - x,
        dim=2,
        causes={"wind": dw.Coloured(0.1, dw.kernels.Exponential(1))},
        noise=dw.White(0.01),
        obs_noise=dw.Independent(0.01),
    )
    y = dw.simulate(model, 0, TIMES, params={"bias": [1, -2]}, seed=0).y[0]
    post = dw.filter(model, TIMES, y, prior=0, learn={"bias": dw.Gaussian(0, 9)})
    assert list(post.causes) == ["wind"] and post.learned["bias"].mean[-1] == pytest.approx([1, -2], abs=0.3)


@pytest.mark.parametrize(
    ("learn", "message"),
    [
        (["rate"], "map names to priors"),
        ({"rat": PRIOR}, "rate"),
        ({"rate": 1.0}, "Gaussian"),
        ({"q": PRIOR}, "needs a positive mean"),
        ({"rate": dw.Gaussian([0, 0], 1)}, "learn"),
    ],
)
def test_refusals(learn, message):
    with pytest.raises((ValueError, TypeError), match=message):
        dw.filter(LINE, TIMES, Y, prior=PRIOR, learn=learn)


def test_a_result_goes_on_learning():
    first = dw.filter(LINE, TIMES[:40], Y[:40], prior=PRIOR, learn={"level": dw.Gaussian(1, 1)})
    found = dw.filter(LINE, TIMES[40:], Y[40:], prior=first).learned["level"]
    assert (found.mean[-1, 0], found.std[-1, 0]) == pytest.approx(exact("level", 1, 1)[:2], abs=1e-3)
    with pytest.raises(ValueError, match="has learned"):
        dw.filter(LINE, TIMES[40:], Y[40:], prior=first, learn={"rate": dw.Gaussian(1, 1)})


def test_the_size_of_errors_that_are_not_independent():
    def run(errors):
        model = dw.Model(lambda x: -x, dim=1, noise=dw.White(0.2), obs_noise=errors)
        y = dw.simulate(model, PRIOR, TIMES, seed=0).y[0]
        return dw.filter(model, TIMES, y, prior=PRIOR, learn={"r": dw.Gaussian(0.4, 0.1)}).learned["r"]

    found = run(dw.Coloured(lambda r=0.1: r, dw.kernels.Gaussian(0.2)))
    assert abs(found.mean[-1, 0] - 0.1) < 4 * found.std[-1, 0] < 0.3
    with pytest.raises(ValueError, match="White or correlated errors"):
        run(dw.White(lambda r=0.1: r))
