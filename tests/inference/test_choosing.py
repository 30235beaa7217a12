import numpy as np
import pytest

import cases
import driftwell as dw

pytestmark = pytest.mark.any_isa


@pytest.mark.filterwarnings("ignore:.*contradict:driftwell.AccuracyWarning")
@pytest.mark.parametrize(("level", "best"), [(0.0, "centred"), (2.0, "offset")])
def test_evidence_prefers_the_model_that_made_the_data(level, best):
    model = dw.Model(
        lambda x, rate=1.0, level=0.0: rate * (level - x), dim=1, noise=dw.White(1.0), obs_noise=dw.Independent(0.1)
    )
    times, options = np.arange(500) * 0.5, {"prior": dw.Gaussian(0, 4)}
    y = dw.simulate(model, level, times, params={"level": level}, seed=1).y[0]
    y += level - y.mean()  # by chance, the mean may lie far enough off to favour an offset
    ranking = dw.compare(
        {
            "wrong": dw.filter(model, times, y, params={"rate": 9}, **options),
            "offset": dw.fit(model, times, y, free=["rate", "level"], **options),
            "centred": dw.fit(model, times, y, free=["rate"], **options),
        }
    )
    assert (ranking.best, ranking.names[-1]) == (best, "wrong")
    assert ranking.probability[0] > 0.8
    with pytest.raises(ValueError, match="same data"):
        dw.compare({k: dw.filter(model, times, k * y, **options) for k in (1, 2)})


@pytest.mark.parametrize("name", ["A32_low", "Asm_high", "C"])
def test_the_chosen_order_is_nearly_the_best_by_the_true_states(name):
    case, method = cases.load(name), dw.Generalised(1, rate=1, lookahead="centred", errors="laplace")
    choice = dw.choose_order(case.model(), case.t, case.y, prior=case.prior(), method=method, orders=range(2, 7))
    errors = [
        case.rmse(case.filter(dw.Generalised(k, rate=1, lookahead="centred", errors="laplace")).mean)
        for k in range(2, 7)
    ]
    assert errors[choice.order - 2] < 1.1 * min(errors)


def test_the_sampling_interval_is_the_first_zero_of_the_autocovariance():
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0, 2000, 20_000))
    y = np.column_stack([np.sin(times / 3), 5 + np.sin(times)])
    y[rng.random(y.shape) < 0.2] = np.nan
    assert dw.sampling_interval(times, y) == pytest.approx(np.pi / 2, rel=0.01)
    assert dw.sampling_interval(times, y[:, 0]) == pytest.approx(3 * np.pi / 2, rel=0.01)
