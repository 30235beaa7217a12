import numpy as np
import pandas as pd
import pytest

import driftwell as dw

pytestmark = pytest.mark.any_isa
PAIR = dw.Model(dim=2, noise=dw.White(1.0), obs_noise=dw.Independent(1.0), names=["S", "I"])


def driven_by(correlation):
    noise = dw.Coloured(1.0, dw.kernels.Custom(correlation))
    return dw.Model(lambda x: -np.tanh(x), dim=1, noise=noise, obs_noise=dw.Independent(1.0))


@pytest.mark.parametrize("method", [dw.Kalman(), dw.EnsembleKalman(20, seed=0), dw.Particle(500, seed=0)])
def test_a_kernel_that_its_markov_form_misses_is_reported(method):
    poor = driven_by(lambda h: (np.cos(6 * h) + np.cos(2.3 * h) + np.cos(11 * h)) / 3 * np.exp(-h * h / 30))
    with pytest.warns(dw.AccuracyWarning, match="Markov form"):
        dw.filter(poor, [0, 0.1], [0, 0], prior=0, method=method)
    with pytest.warns(dw.AccuracyWarning, match="Markov form"):
        dw.OnlineFilter(poor, prior=0, t0=0, method=method)
    dw.filter(driven_by(lambda h: np.exp(-h * h)), [0, 0.1], [0, 0], prior=0, method=method)


def test_a_streamed_row_whose_labels_swap_the_states_is_refused():
    online = dw.OnlineFilter(PAIR, prior=dw.Gaussian([96, 0], 1), t0=0)
    with pytest.raises(ValueError, match="in that order"):
        online.update(0, pd.Series({"I": 2, "S": 98}))
    assert online.update(0, pd.Series({"S": 98, "I": 2})).mean == pytest.approx([97, 1])


def test_integer_times_whose_gaps_a_float_would_lose_are_refused():
    epoch, y = np.int64(1577836800e9), np.zeros((4, 2))
    with pytest.raises(ValueError, match="Subtract the first"):
        dw.filter(PAIR, epoch + np.arange(4), y, prior=0)
    assert np.diff(dw.filter(PAIR, epoch + 10**9 * np.arange(4), y, prior=0).t) == pytest.approx(1e9)
