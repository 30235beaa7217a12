import numpy as np
import pandas as pd
import pytest
from numpy.polynomial import Polynomial
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import driftwell as dw
from driftwell.generalised import embed

TIMES = np.cumsum(np.random.default_rng(0).uniform(0.05, 0.2, 30))
QUARTIC = Polynomial([1.0, -2.0, 0.5, 0.3, -0.1])
DERIVATIVES = np.column_stack([QUARTIC.deriv(k)(TIMES) for k in range(5)])


@pytest.mark.parametrize("lookahead", [0, 1, 2, 4])
def test_a_polynomial_is_recovered_from_irregular_times(lookahead):
    full = slice(4 - lookahead, None)
    assert_allclose(embed(TIMES, QUARTIC(TIMES), 4, lookahead)[full, :, 0], DERIVATIVES[full], atol=1e-9)


def test_the_taylor_embedding_solves_equation_3_35():
    y, k = np.random.default_rng(1).normal(size=(9, 2)), np.arange(4)
    taylor = (-0.3 * k[:, None]) ** k / special.factorial(k)
    assert_allclose(taylor @ embed(0.3 * np.arange(9), y, 3)[-1], y[:-5:-1])


def test_differences_are_equation_3_34_and_stay_consistent_on_irregular_times():
    y = np.random.default_rng(2).normal(size=12)
    found = embed(0.5 * np.arange(12), y, 3, method="differences")[:, :, 0]
    for k in range(4):
        assert_allclose(found[k:, k], np.diff(y, k) / 0.5**k)
    assert_allclose(embed(TIMES, QUARTIC(TIMES), 4, method="differences")[4:, 4, 0], DERIVATIVES[4:, 4], atol=1e-8)


@pytest.mark.parametrize(("lookahead", "reach"), [(0, 0), ("centred", 2)])
def test_no_row_sees_beyond_its_lookahead(lookahead, reach):
    y = np.sin(TIMES)
    for row in (3, 17):
        before, after = (embed(TIMES, data, 4, lookahead) for data in (y, y + (np.arange(30) >= row)))
        assert_array_equal(before[: row - reach], after[: row - reach])
        assert (before[row - reach] != after[row - reach]).any()


def test_missing_samples_are_skipped_output_by_output():
    y = np.column_stack([QUARTIC(TIMES)] * 2)
    y[[0, 10, 11], 1] = np.nan
    found = embed(TIMES, y, 4)
    assert np.isnan(found[0, :, 1]).all() and np.isfinite(found[1:]).all()
    assert_allclose(found[5:], np.stack([DERIVATIVES[5:]] * 2, axis=-1), atol=1e-8)


def test_dates_count_in_the_given_unit():
    dates = pd.date_range("2024-01-01", periods=5, freq="30min")
    assert_allclose(embed(dates, np.arange(5.0), 1, time_unit="1h")[1:, 1, 0], 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1, 1], [1, 2, 3], 1), "repeats at row 2"),
        (([0, 1, 2], np.ones((2, 3)), 1), "Pass y.T"),
        (([0, 1], [1, 2], 2), "needs 3 samples"),
        (([0, 1, 2], [1, 2, 3], 1, 2), "lookahead must be from 0 to 1"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        embed(*arguments)


def test_derivatives_that_overflow_are_announced():
    with pytest.raises(dw.NumericalError, match="overflowed"):
        dw.generalised.embed(np.arange(5) * 1e-300, np.arange(5) ** 2, 2)
