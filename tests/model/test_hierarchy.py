import pickle

import numpy as np
import pytest

import driftwell as dw
from gaussian_reference import ROWS, TIMES

pytestmark = pytest.mark.any_isa
KERNEL = dw.kernels.Gaussian(0.5)


def levels(between=None):
    lower = dw.Model(
        lambda x, v, leak=1.0: v**2 - leak * x,
        dim=1,
        noise=dw.Coloured(lambda level=0.1: level, KERNEL),
        causes={"v": dw.Coloured(9.0, KERNEL)},
        observe=lambda x, v: [x[0], v],
        obs_noise=dw.Coloured(0.5, KERNEL),
    )
    upper = dw.Model(
        lambda x, u, omega=2.0: [omega * x[1], u - omega * x[0]],
        dim=2,
        noise=dw.Coloured([0.2, 0.3], KERNEL),
        observe=lambda x: x[0] + x[1],
        obs_noise=between,
        inputs=["u"],
    )
    return upper, lower


@pytest.mark.filterwarnings("ignore:.*contradict:driftwell.AccuracyWarning")
@pytest.mark.parametrize("method", [dw.Kalman(), dw.Generalised(3, rate=0.1, errors="laplace")])
@pytest.mark.parametrize("between", [None, dw.Coloured(0.05, KERNEL)])
def test_a_stack_equals_the_model_written_out(between, method):
    def link(x, v):
        return x[1] + x[2] + v

    def drift(x, u, v=0.0):
        return [link(x, v) ** 2 - 3 * x[0], 2 * x[2], u - 2 * x[1]]

    by_hand = dw.Model(
        drift,
        dim=3,
        noise=dw.Coloured([0.4, 0.2, 0.3], KERNEL),
        observe=lambda x, v=0.0: [x[0], link(x, v)],
        obs_noise=dw.Coloured(0.5, KERNEL),
        inputs=["u"],
        causes=between and {"v": between},
    )
    stacked = pickle.loads(pickle.dumps(dw.stack(*levels(between)))).with_params(leak=3, level=0.4)
    options = {"prior": dw.Gaussian(0, 0.1), "inputs": {"u": np.cos(TIMES)}, "method": method}
    found, expected = (dw.filter(model, np.arange(10) / 4, ROWS, **options) for model in (stacked, by_hand))
    np.testing.assert_allclose(found.mean, expected.mean, atol=1e-7)
    assert stacked.names == ("x0", "v.x0", "v.x1")
    assert list(found.causes) == ["v"] * bool(between)


def test_three_levels():
    def level(rate):
        return dw.Model(lambda x, v: v - rate * x, dim=1, causes={"v": dw.Coloured(1.0, KERNEL)})

    tower = dw.stack(dw.stack(level(3), level(2)), level(1))
    np.testing.assert_array_equal(tower.drift([1, 10, 100], v=1000), [9, 80, 700])


def test_levels_that_do_not_fit_are_refused():
    upper, lower = levels()
    with pytest.raises(ValueError, match="takes no diffusion"):
        dw.stack(dw.Model(dim=1, noise=dw.White(diffusion=lambda x: x)), lower)
    with pytest.raises(ValueError, match="upper has 2 outputs"):
        dw.stack(dw.Model(dim=2), lower)
    with pytest.raises(ValueError, match="parameter 'leak'"):
        dw.stack(dw.Model(lambda x, leak=5: leak * x, dim=1), lower)
    with pytest.raises(ValueError, match="cause must be one of 'u'"):
        dw.stack(lower, upper)


def test_a_level_can_be_stacked_on_itself_again_and_again():
    level = dw.Model(lambda x, v: v - x, dim=1, causes={"v": dw.Coloured(1.0, dw.kernels.Gaussian(1.0))})
    chain = dw.stack(level, dw.stack(level, level))
    assert chain.names == ("x0", "v.x0", "v.v.x0")
    assert chain.drift([1, 3, 7], v=15).tolist() == [2, 4, 8]


@pytest.mark.parametrize(
    ("upper", "noise", "message"),
    [
        (dw.Model(lambda x, k: -k * x, dim=1, inputs=["k"]), None, "parameter of one level"),
        (dw.Model(dim=1), dw.White(lambda v: v * v), "depends on 'v'"),
    ],
)
def test_levels_that_cannot_be_joined_are_explained(upper, noise, message):
    with pytest.raises(ValueError, match=message):
        dw.stack(upper, dw.Model(lambda x, v, k=1.0: v - k * x, dim=1, inputs=["v"], noise=noise), "v")
