"""No argument is misread, and no parameter's value goes stale."""

import collections
import dataclasses
import functools
import threading
import types

import numpy as np
import pytest
import scipy.sparse

import driftwell as dw

pytestmark = pytest.mark.any_isa


def end(model, **options):
    return dw.simulate(model, 1, [0, 1], **options).x[..., 0, -1, 0]


@pytest.mark.parametrize("function", [lambda mu=0.5: mu, lambda x=1.0: -x, lambda t, mu=0.5: mu * t])
@pytest.mark.parametrize(
    "use",
    [
        lambda f: dw.Model(f, dim=1),
        lambda f: dw.Model(dw.callback(f), dim=1),
        lambda f: dw.Model(dim=1, observe=f),
        lambda f: dw.Model(dim=1, noise=dw.White(diffusion=f)),
        lambda f: dw.simulate(dw.Model(dim=1), 0, [0, 1], stop=f),
        lambda f: dw.evolve(dw.Model(dim=1), 0, [0, 1], dw.Grid(-1, 1, 8), fitness=f),
    ],
)
def test_an_argument_that_could_be_the_state_or_a_parameter_is_refused(use, function):
    with pytest.raises(ValueError, match="could be the state or a parameter"):
        use(function)


def test_each_way_to_say_that_it_is_a_parameter_works():
    for model in (
        dw.Model(lambda x, mu=0.5: mu, dim=1),
        dw.Model(lambda mu=0.1: mu, dim=1, params={"mu": 0.5}),
        dw.Model(lambda *, mu=0.5: mu, dim=1),
        dw.Model(lambda *x, mu=0.5: mu + 0 * x[0], dim=1),
        dw.Model(lambda mu=0.5, *, x: mu + 0 * x, dim=1),
        dw.Model(functools.partial(lambda mu: mu, mu=0.5), dim=1),
    ):
        assert end(model) == pytest.approx(1.5)


def test_a_stop_whose_state_is_named_like_a_parameter_is_refused():
    with pytest.raises(ValueError, match="could be the state or the model's parameter"):
        end(dw.Model(lambda x, v=1.0: v, dim=1), stop=lambda v: v - 1.5)


def test_two_defaults_for_one_name_are_refused_in_a_stop_or_a_fitness():
    model = dw.Model(lambda x, a=0.5: a, dim=1, noise=dw.White(1.0))
    for changed in (model, model.with_params(a=0.7)):
        with pytest.raises(ValueError, match=r"'a' has two defaults, 0\.5 and 2\.0"):
            end(changed, stop=lambda x, a=2.0: x[0] - a)
    with pytest.raises(ValueError, match="two defaults"):
        dw.stationary(model, dw.Grid(-9, 9, 64), fitness=lambda x, a=2.0: -a * x[0] ** 2)


def test_a_stop_shares_a_parameter_whose_value_is_clear():
    model = dw.Model(lambda x, a=0.5: a, dim=1)

    def time(model, stop, **params):
        return dw.simulate(model, 0, [0, 10], stop=stop, params=params).stop_time[0]

    assert time(model.with_params(a=2), lambda x, a=0.5: x[0] - a * a) == pytest.approx(2)
    assert time(model, lambda x, a: x[0] - a * a) == pytest.approx(0.5)
    assert time(model, lambda x, a=2.0: x[0] - a * a, a=3) == pytest.approx(3)


@dataclasses.dataclass
class Rates:
    k: np.ndarray = dataclasses.field(compare=False)


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    k: np.ndarray


class Plain:
    def __init__(self, k):
        self.k, self.itself = k, self


def read(p):
    return p["k"] if isinstance(p, dict) else p.k


HOLDERS = [
    dict,
    collections.OrderedDict,
    Rates,
    Slotted,
    Plain,
    types.SimpleNamespace,
    collections.namedtuple("T", "k"),
]
HOLDERS += [lambda k: {"k": k, "xp": np}, lambda k: types.SimpleNamespace(k=k, lock=threading.Lock())]
WAYS = {
    "traced": lambda p: dw.Model(lambda x, p: -read(p)[1] * x, dim=1, params={"p": p}),
    "default": lambda p: dw.Model(lambda x, p=p: -read(p)[1] * x, dim=1, observe=lambda x, p=p: read(p)[0] * x),
    "callback": lambda p: dw.Model(dw.callback(lambda x, p: -read(p)[1] * x), dim=1, params={"p": p}),
    "inner callback": lambda p: dw.Model(lambda x, p=p: dw.callback(lambda x, p: -read(p)[1] * x)(x, p), dim=1),
    "stacked": lambda p: dw.stack(
        dw.Model(dim=1), dw.Model(lambda x, u, p=p: -read(p)[1] * x * u, dim=1, inputs="u"), "u"
    ),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("holder", HOLDERS)
def test_an_object_that_holds_arrays_counts_as_it_is_when_given(holder, way):
    p = holder(k=np.array([5.0, 1.0]))
    model = WAYS[way](p)
    read(p)[1] = 3.0
    read(model.params["p"])[1] = 7.0
    assert end(model) == pytest.approx(np.exp(-1))
    assert end(model, params={"p": p}) == pytest.approx(np.exp(-3))
    assert end(model, params={"p": holder(k=np.array([5.0, 2.0]))}) == pytest.approx(np.exp(-2))


def test_a_sparse_matrix_changed_in_place_is_read_again():
    matrix = scipy.sparse.csr_array([[-1.0]])
    model = dw.Model(lambda x, a=matrix: a @ x, dim=1)
    matrix.data *= 2
    assert (end(model), end(model, params={"a": matrix})) == pytest.approx(np.exp([-1, -2]))


def test_defaults_that_hold_arrays_are_compared_by_their_contents():
    def built(second):
        first, other = Rates(np.ones(2)), Rates(np.array(second))
        return dw.Model(lambda x, p=first: -p.k[0] * x, dim=1, observe=lambda x, p=other: p.k[1] * x)

    assert end(built([1.0, 1.0])) == pytest.approx(np.exp(-1))
    with pytest.raises(ValueError, match="two defaults"):
        built([1.0, 2.0])


VECTOR_INPUT = {"u": [[0, 1.0]] * 2}


def repeated(x, u, n=1):
    return u[0] - u[1] * sum(x for _ in range(n))


@pytest.mark.parametrize(
    ("drift", "values"),
    [
        (repeated, [1, 3]),
        (lambda x, u, n=0.0: -u[1] * (3 * x if n > 0 else x), [-1.0, 1.0]),
        (lambda x, u, n=0.0: -np.sum(u) * (3 * x if np.ndim(u) and n > 0 else x), [-1.0, 1.0]),
        (lambda x, u, n=False: -u[1] * (3 * x if n else x), [False, True]),
        (lambda x, u, n="slow": -u[1] * {"slow": 1, "fast": 3}[n] * x, ["slow", "fast"]),
        (lambda x, u, n=None: -u[1] * n["k"] * x, [{"k": 1.0}, {"k": 3.0}]),
    ],
)
def test_a_sweep_may_steer_the_trace(drift, values):
    model = dw.Model(drift, dim=1, inputs=["u"], params={"n": values[0]})
    run = dw.simulate(model, 1, [0, 1], inputs=VECTOR_INPUT, sweep={"n": values})
    assert run.to_pandas()["x"].to_numpy()[1::2, 0] == pytest.approx(np.exp([-1, -3]))


def test_a_parameter_steers_the_trace_of_a_stop_and_of_a_stacked_level():
    model = dw.Model(lambda x, u: u[1], dim=1, inputs=["u"])
    options = {"inputs": VECTOR_INPUT, "sweep": {"n": [1, 4]}}
    run = dw.simulate(model, 0, [0, 2], stop=lambda x, u, n=1: -1 - repeated(x[0], u, n), **options)
    assert run.stop_time[:, 0] == pytest.approx([1, 0.25])
    lower = dw.Model(repeated, dim=1, inputs=["u"])
    stacked = dw.stack(dw.Model(dim=1, observe=lambda x: [0, x[0]]), lower, "u")
    assert end(stacked, sweep={"n": [1, 3]}) == pytest.approx(np.exp([-1, -3]))
    assert end(stacked, params={"n": 2}) == pytest.approx(np.exp(-2))
