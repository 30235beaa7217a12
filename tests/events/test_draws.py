"""`rng` in a step draws from NumPy's laws, also in their tails and at extreme arguments."""

import pickle

import numpy as np
import pytest
from scipy import stats

import driftwell as dw
from driftwell._support.native import core

PATHS = 200_000


def drawn(draw, dim=1, paths=PATHS, **options):
    model = dw.Model(step=lambda x, rng: draw(rng), dim=dim)
    return dw.simulate(model, 0, [0, 1], paths=paths, seed=0, **options).x[:, 1].squeeze()


def assert_follows(values, law):
    """By a chi-squared test on cells that reach far into both tails."""
    tails = np.array([1e-4, 1e-3, 1e-2, 0.05])
    edges = np.unique(law.ppf(np.r_[tails, np.linspace(0.1, 0.9, 17), 1 - tails]))
    edges = edges[(law.cdf(edges) > 5e-5) & (law.sf(edges) > 5e-5)]
    counts = np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1)
    assert stats.chisquare(counts, len(values) * np.diff(np.r_[0, law.cdf(edges), 1])).pvalue > 1e-5


LAWS = {
    "normal": (lambda rng: rng.normal(2, 3), stats.norm(2, 3)),
    "second normal": (lambda rng: rng.standard_normal(3)[2], stats.norm()),
    "lognormal": (lambda rng: rng.lognormal(1, 0.5), stats.lognorm(0.5, scale=np.e)),
    "uniform": (lambda rng: rng.uniform(-1, 4), stats.uniform(-1, 5)),
    "exponential": (lambda rng: rng.exponential(7), stats.expon(scale=7)),
    "t": (lambda rng: rng.standard_t(1.5), stats.t(1.5)),
    **{f"gamma {a}": (lambda rng, a=a: rng.gamma(a, 2), stats.gamma(a, scale=2)) for a in (0.02, 0.9, 1, 4.5, 1e12)},
    **{f"beta {a}": (lambda rng, a=a: rng.beta(*a), stats.beta(*a)) for a in ((0.02, 3), (2, 5), (1e6, 1e9))},
    **{f"poisson {m}": (lambda rng, m=m: rng.poisson(m), stats.poisson(m)) for m in (0.01, 3, 23.9, 24, 300, 1e9)},
    "poisson 1e14": (lambda rng: rng.poisson(1e14), stats.norm(1e14, 1e7)),
    **{
        f"binomial {a}": (lambda rng, a=a: rng.binomial(*a), stats.binom(*a))
        for a in ((1, 0.3), (12, 0.5), (47, 0.5), (48, 0.5), (60, 0.97), (1000, 0.8), (10**9, 0.3), (10**9, 2e-9))
    },
    "binomial of 1e15": (lambda rng: rng.binomial(1e15, 3e-15), stats.poisson(3)),
    "negative binomial": (lambda rng: rng.negative_binomial(2.5, 0.1), stats.nbinom(2.5, 0.1)),
    "multinomial": (lambda rng: rng.multinomial(50, [0.2, 0, 0.5, 0.3])[3], stats.binom(50, 0.3)),
    "choice": (lambda rng: rng.choice([2, 0, 1], p=[0.04, 0.64, 0.32]), stats.binom(2, 0.2)),
    "even choice": (lambda rng: rng.choice(5), stats.randint(0, 5)),
}


@pytest.mark.parametrize("name", LAWS)
def test_a_draw_follows_its_law(name):
    assert_follows(drawn(LAWS[name][0]), LAWS[name][1])


def test_a_poisson_mean_of_a_billionth_is_not_rounded_away():
    # The count is 1 just where the uniform behind it exceeds exp(-mean).
    graph = core.Graph()
    mean, uniform = graph.variables(2, False)
    count = graph.function(graph.draw("poisson", [[mean], [uniform]]), state=[mean, uniform])
    uniforms = [1e-300, 0.5, 1 - 1.001e-9, 1 - 0.999e-9, 1 - 2.0**-53]
    assert count(state=np.c_[np.full(5, 1e-9), uniforms]).ravel().tolist() == [0, 0, 0, 1, 1]
    assert drawn(lambda rng: rng.poisson(1e-5, size=50).sum()).sum() == pytest.approx(100, abs=40)


def test_degenerate_arguments_give_their_limits():
    values = drawn(
        lambda rng: [rng.poisson(0), rng.binomial(0, 0.5), rng.binomial(9, 0), rng.binomial(9, 1), rng.gamma(0)], 5, 99
    )
    assert (values == [0, 0, 0, 9, 0]).all()


@pytest.mark.parametrize(
    "draw",
    [lambda r: r.poisson(-1), lambda r: r.binomial(2.5, 0.5), lambda r: r.binomial(3, 1.1), lambda r: r.normal(0, -1)],
)
def test_invalid_arguments_fail_the_path(draw):
    with pytest.raises(dw.NumericalError, match="invalid arguments"):
        drawn(draw, paths=3)


def test_vectors_are_independent_or_have_their_covariance():
    cov = np.array([[2, -1], [-1, 3]])
    values = drawn(lambda rng: np.r_[rng.multivariate_normal([1, 0], cov), rng.poisson([4, 100])], 4)
    exact = np.block([[cov, np.zeros((2, 2))], [np.zeros((2, 2)), np.diag([4, 100])]])
    deviations = np.sqrt(np.diag(exact))
    np.testing.assert_allclose((np.cov(values.T) - exact) / np.outer(deviations, deviations), 0, atol=0.015)


def test_a_path_depends_only_on_the_seed_and_its_index():
    model = dw.Model(step=lambda x, rng: rng.poisson(1 + 0.9 * x) + rng.binomial(70, 0.4) * (rng.gamma(2) > 3), dim=1)
    many = dw.simulate(model, 0, np.arange(20), paths=1000, seed=3, threads=2).x
    for paths, copy in ((1, model), (11, pickle.loads(pickle.dumps(model)))):
        np.testing.assert_array_equal(dw.simulate(copy, 0, np.arange(20), paths=paths, seed=3).x, many[:paths])


def test_only_a_step_a_reset_or_a_start_may_draw():
    with pytest.raises(ValueError, match="Only a step, a reset or a start may draw"):
        dw.Model(lambda x, rng: rng.normal(), dim=1)
    with pytest.raises(dw.TraceError, match=r"rng\.zipf has no traced form"):
        dw.Model(step=lambda x, rng: rng.zipf(2), dim=1)
