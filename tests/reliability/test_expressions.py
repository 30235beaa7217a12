"""Random expressions agree with NumPy in value, and with finite differences in derivative."""

from types import SimpleNamespace

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import special

import driftwell as dw

EDGES = np.array([0, 5e-324, 1e-310, 1e-160, 1e-9, 0.5, 1, 2, 3, 709.9, 1e9, 1e160, 1.7e308, np.inf, np.nan])
RNG = np.random.default_rng(0)
MILD = RNG.uniform(-3, 3, (60, 2))
POINTS = np.vstack([MILD, np.stack(np.meshgrid(*[np.r_[EDGES, -EDGES[1:]]] * 2), -1).reshape(-1, 2)])
with np.errstate(invalid="ignore"):
    ROOTS_AGREE = np.isnan(np.power([-np.inf], np.float64(0.5))).all()

UNARY = ["-", "abs", "special.erf", "special.expit"]
UNARY += [f"np.{name}" for name in ("sign", "floor", "sqrt", "cbrt", "exp", "expm1", "log", "log1p", "square")]
UNARY += [f"np.{arc}{name}{h}" for arc in ("", "arc") for name in ("sin", "cos", "tan") for h in ("", "h")]
BINARY = ["{} + {}", "{} - {}", "{} * {}", "{} / {}", "np.power({}, {})", "{} % {}", "np.hypot({}, {})"]
BINARY += ["np.minimum({}, {})", "np.maximum({}, {})", "np.arctan2({}, {})", "np.where(x[0] < {}, {}, x[1])"]
CONSTANTS = [f"np.float64({c})" for c in (0, 1, -1, 2, -2, 0.5, -0.5, 1.5, 3, 0.3, -7.1)]

LEAVES = st.sampled_from(["x[0]", "x[1]", "x[0]", "x[1]", "p", *CONSTANTS]).map(lambda leaf: (leaf,))
TREES = st.recursive(
    LEAVES,
    lambda tree: (
        st.tuples(st.sampled_from([f"{name}({{}})" for name in UNARY]), tree)
        | st.tuples(st.sampled_from(BINARY), tree, tree)
    ),
    max_leaves=7,
).filter(lambda tree: "x[" in repr(tree))


# SciPy's expit is zero a little before the true value underflows.
EXACT = SimpleNamespace(**vars(special) | {"expit": lambda x: np.where(x < -700, np.exp(x), special.expit(x))[()]})


def source(tree):
    return f"step({tree[0].format(*map(source, tree[1:]))})" if tree[1:] else tree[0]


def compiled(tree, step=lambda value: value, special=special):
    """`step` is applied to the result of each operation."""
    return eval(f"lambda x, p=np.float64(0.7): [{source(tree)}, x[0]]", {"np": np, "special": special, "step": step})


def reference(tree, points):
    """NumPy's value, and how far rounding in each operation can move it. That is infinite where it can change the
    kind of number, or where the value hangs on the sign of a zero, which the tape does not keep."""
    rng = np.random.default_rng(0)

    def shaken(value):
        moved = value * (1 + 4e-15 * rng.choice([-1, 1], np.shape(value))) + 5e-324 * rng.choice([-1, 1]) * (value != 0)
        return np.where(value == 0, rng.choice([-0.0, 0.0], np.shape(value)), moved)

    with np.errstate(all="ignore"):
        value, *others = (compiled(tree, step, EXACT)(points.T)[0] for step in [np.asarray, *[shaken] * 24])
        gaps = [np.where((v == value) | (np.isnan(v) & np.isnan(value)), 0, np.abs(v - value)) for v in others]
    return value, np.nan_to_num(np.max(gaps, axis=0), nan=np.inf, posinf=np.inf)


@settings(max_examples=150)
@given(TREES)
def test_values_match_numpy_at_mild_and_edge_values_alone_and_in_a_block(tree):
    # Versions of NumPy differ on whether the power 1/2 of minus infinity is a root's NaN.
    assume(ROOTS_AGREE or "np.power" not in source(tree))
    model, (expected, slack) = dw.Model(compiled(tree), dim=2), reference(tree, POINTS)
    block = model.drift(POINTS)[:, 0]
    with np.errstate(all="ignore"):
        close = np.abs(block - expected) <= 30 * slack + 1e-305
    wrong = ~(close | (block == expected) | (np.isnan(block) & np.isnan(expected)) | np.isinf(slack))
    assert not wrong.any(), (source(tree), POINTS[wrong][0], block[wrong][0], expected[wrong][0])
    np.testing.assert_array_equal([model.drift(point)[0] for point in POINTS[::29]], block[::29])


@settings(max_examples=150)
@given(TREES)
def test_derivatives_match_finite_differences_wherever_those_converge(tree):
    model, function = dw.Model(compiled(tree), dim=2), compiled(tree)
    jacobian = model.jacobian(MILD)[:, 0]
    for k, unit in enumerate(np.eye(2)):
        with np.errstate(all="ignore"):
            values = {h: function((MILD + h * unit).T)[0] for h in (-1e-4, -1e-5, 0, 1e-5, 1e-4)}
            coarse, fine = ((values[h] - values[-h]) / (2 * h) for h in (1e-4, 1e-5))
            smooth = (np.abs(coarse - fine) < 1e-5 * (1 + np.abs(fine))) & (np.abs(values[0]) < 1e4)
        np.testing.assert_allclose(jacobian[smooth, k], fine[smooth], rtol=1e-4, atol=1e-5, err_msg=source(tree))
    np.testing.assert_array_equal([model.jacobian(point)[0] for point in MILD[::11]], jacobian[::11])
