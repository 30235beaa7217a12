"""Unknown causes in the zigzag and the flows, on dx/dt = v x, whose solution is x0 exp(integral of v)."""

import numpy as np
import pytest

import driftwell as dw
from driftwell import generalised

KERNEL = dw.kernels.Gaussian(0.8)
GROWTH = dw.Model(
    lambda x, v: v * x, dim=1, causes={"v": dw.Coloured(0.5, KERNEL, mean=0.3)}, observe=lambda x, v: x + v
)


def exact(paths, times):
    v = paths.cause_coords["v"][..., 0]
    powers = np.arange(1, v.shape[1] + 1)
    return 2 * np.exp((v / np.cumprod(powers)) @ times ** powers[:, None])


def test_given_causes():
    paths = generalised.zigzag(GROWTH, 2.0, 4, causes={"v": [[[0.0], [2.0]], [[1.0], [0.0]]]})
    assert paths.coords[..., 0] == pytest.approx(2 * np.array([[1, 0, 2, 0, 12], [1, 1, 1, 1, 1]]))


def test_drawn_causes_follow_their_prior():
    paths = generalised.zigzag(GROWTH, 2.0, 10, paths=20_000, seed=0)
    v, times = paths.cause_coords["v"][:, :3, 0], np.array([0.1, 0.2])
    assert v.mean(axis=0) == pytest.approx([0.3, 0, 0], abs=0.03)
    assert np.cov(v.T) == pytest.approx(0.5 * KERNEL.covariance(3), abs=0.03)
    assert paths(times)[..., 0] == pytest.approx(exact(paths, times), rel=1e-5)


def test_a_path_is_within_its_tolerance_while_it_is_trusted():
    paths = generalised.zigzag(GROWTH, 2.0, 6, paths=200, seed=1)
    times = np.linspace(0, paths.trusted.min(), 20)
    truth = exact(paths, times)
    assert times[-1] > 0.1
    assert (np.abs(paths(times)[..., 0] - truth).max(axis=1) < 0.02 * np.abs(truth - 2).max(axis=1)).all()


def test_a_sum_of_noises():
    model = dw.Model(dim=1, noise=dw.Coloured(1, KERNEL) + dw.Coloured(2, dw.kernels.Matern(2.5, 1)))
    rates = generalised.zigzag(model, dw.Gaussian(0, 1), 3, paths=40_000, seed=0).coords[..., 0]
    wanted = KERNEL.covariance(3) + 2 * dw.kernels.Matern(2.5, 1).covariance(3)
    assert rates.var(axis=0) == pytest.approx([1, *wanted.diagonal()], rel=0.04)


def test_the_flows_follow_leibniz():
    x, causes = np.array([[2.0], [3], [5], [7]]), {"v": [[0.5], [-1], [4]]}
    assert generalised.flow(GROWTH, x, causes=causes)[:, 0] == pytest.approx([1, 1.5 - 2, 2.5 - 6 + 8])
    assert generalised.flow(GROWTH, x, causes=causes, flow="local")[:, 0] == pytest.approx([1, 1.5 - 2, 2.5 + 8])
    assert generalised.flow(GROWTH, x, causes=causes, of="observe")[:, 0] == pytest.approx([2.5, 2, 9, 7])
    slopes = generalised.flow_jacobian(GROWTH, x, causes=causes)[:, 0, :, 0]
    assert slopes == pytest.approx(np.array([[0.5, 0, 0, 0], [-1, 0.5, 0, 0], [4, -2, 0.5, 0]]))


@pytest.mark.parametrize("causes", [None, {"w": [[1.0]]}, {"v": [1.0, 2.0]}, {"v": np.ones((5, 2, 1))}])
def test_causes_that_do_not_fit_are_refused(causes):
    with pytest.raises(ValueError, match="causes"):
        generalised.flow(GROWTH, np.ones((3, 1)), causes=causes)
