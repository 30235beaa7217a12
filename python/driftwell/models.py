"""Well-known systems, ready to use.

Each function returns a plain `Model`. Its named arguments are the model's parameters, so they can be changed, swept
and fitted. Any other keyword goes to `Model` and replaces the default, as in
`lorenz63(noise=dw.White(1.0), obs_noise=dw.Independent(2.0))`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy import stats

from ._support import checks
from .model import MOST_STATES, Model
from .model.events import Event
from .model.networks import reactions
from .model.noise import White

__all__ = [
    "balloon",
    "discrete_wright_fisher",
    "double_well",
    "geometric_brownian_motion",
    "heston",
    "integrate_and_fire",
    "lorenz63",
    "lorenz96",
    "lotka_volterra",
    "merton",
    "one_compartment",
    "ornstein_uhlenbeck",
    "ricker",
    "sir",
    "spm_lorenz",
    "stochastic_volatility",
    "van_der_pol",
    "wright_fisher",
]


def _model(drift: Callable[..., Any] | None, names: list[str], options: dict[str, Any], **defaults: Any) -> Model:
    if options.get("log_likelihood") is not None:
        defaults.pop("observe", None)
    if options.keys() & {"observe", "obs_noise"}:
        defaults.pop("log_likelihood", None)
    defaults["names"] = names
    return Model(drift, dim=len(names), **defaults | options)


def _additive(sigma: float) -> White:
    return White(lambda sigma=sigma: sigma**2)


def ornstein_uhlenbeck(rate: float = 1.0, mean: float = 0.0, sigma: float = 1.0, **options: Any) -> Model:
    """`dx = rate (mean - x) dt + sigma dW`. Its stationary variance is `sigma^2 / (2 rate)`."""
    return _model(lambda x, rate=rate, mean=mean: rate * (mean - x), ["x"], options, noise=_additive(sigma))


def geometric_brownian_motion(mu: float = 0.05, sigma: float = 0.2, **options: Any) -> Model:
    """`dx = mu x dt + sigma x dW`, in Ito's sense, so the mean grows as `exp(mu t)`."""
    return _model(lambda x, mu=mu: mu * x, ["x"], options, noise=White(diffusion=lambda x, sigma=sigma: sigma * x))


def double_well(a: float = 1.0, b: float = 1.0, sigma: float = 0.5, **options: Any) -> Model:
    """`dx = (a x - b x^3) dt + sigma dW`. The wells lie at `±sqrt(a / b)`, and the barrier is `a^2 / (4 b)` high."""
    return _model(lambda x, a=a, b=b: a * x - b * x**3, ["x"], options, noise=_additive(sigma))


def lotka_volterra(
    alpha: float = 1.0, beta: float = 1.0, gamma: float = 1.0, delta: float = 1.0, **options: Any
) -> Model:
    """`prey' = (alpha - beta predator) prey` and `predator' = (delta prey - gamma) predator`, neither below zero.

    It has no noise until you give it some.
    """

    def drift(x: Any, alpha: float = alpha, beta: float = beta, gamma: float = gamma, delta: float = delta) -> Any:
        prey, predator = x
        return [(alpha - beta * predator) * prey, (delta * prey - gamma) * predator]

    return _model(drift, ["prey", "predator"], options, bounds=(0, None))


def lorenz63(sigma: float = 10.0, rho: float = 28.0, beta: float = 8 / 3, **options: Any) -> Model:
    """`x' = sigma (y - x)`, `y' = x (rho - z) - y`, `z' = x y - beta z`. It has no noise until you give it some."""

    def drift(state: Any, sigma: float = sigma, rho: float = rho, beta: float = beta) -> Any:
        x, y, z = state
        return [sigma * (y - x), x * (rho - z) - y, x * y - beta * z]

    return _model(drift, ["x", "y", "z"], options)


def spm_lorenz(sigma: float = 18.0, rho: float = 46.92, beta: float = 4.0, **options: Any) -> Model:
    """The Lorenz system of the generalised coordinates paper (section 3.3.7), observed through `x + y + z`.

    `x' = sigma (y - x)`, `y' = x (rho - 2 z) - y`, `z' = 2 x y - beta z`. It has no noise until you give it some.
    """

    def drift(state: Any, sigma: float = sigma, rho: float = rho, beta: float = beta) -> Any:
        x, y, z = state
        return [sigma * (y - x), x * (rho - 2 * z) - y, 2 * x * y - beta * z]

    return _model(drift, ["x", "y", "z"], options, observe=lambda state: state.sum())


def lorenz96(dim: int = 40, forcing: float = 8.0, **options: Any) -> Model:
    """`x[k]' = (x[k+1] - x[k-2]) x[k-1] - x[k] + forcing` on a ring. It has no noise until you give it some."""

    def drift(x: Any, forcing: float = forcing) -> Any:
        return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + forcing

    return _model(drift, [f"x{k}" for k in range(checks.whole_number(dim, "dim", 4, MOST_STATES))], options)


def van_der_pol(mu: float = 1.5, **options: Any) -> Model:
    """`x'' = mu (1 - x^2) x' - x`, as position and velocity. It has no noise until you give it some."""
    return _model(lambda x, mu=mu: [x[1], mu * (1 - x[0] ** 2) * x[1] - x[0]], ["position", "velocity"], options)


def stochastic_volatility(rate: float = 0.03, mean: float = -1.0, sigma: float = 0.2, **options: Any) -> Model:
    """Returns with mean zero and variance `exp(x)`, where `dx = rate (mean - x) dt + sigma dW`.

    The observations are given by a `log_likelihood`, so filter it with `Particle` or `GridFilter`.
    """

    def log_likelihood(x: Any, y: Any) -> Any:
        return -0.5 * (np.log(2 * np.pi) + x[0] + y[0] ** 2 * np.exp(-x[0]))

    defaults = {"noise": _additive(sigma), "log_likelihood": log_likelihood}
    return _model(lambda x, rate=rate, mean=mean: rate * (mean - x), ["log_variance"], options, **defaults)


def wright_fisher(
    size: float = 1000.0, selection: float = 0.0, gain: float = 0.0, loss: float = 0.0, **options: Any
) -> Model:
    """The frequency of an allele, with time in generations.

    `dx = (selection x (1 - x) + gain (1 - x) - loss x) dt + sqrt(x (1 - x) / size) dW`

    Args:
        size: The number of gene copies, which is twice the effective size of a diploid population.
        selection: The allele's advantage in each generation.
        gain: The rate of mutation to the allele.
        loss: The rate of mutation away from it.
        **options: As in `Model`.
    """

    def drift(x: Any, selection: float = selection, gain: float = gain, loss: float = loss) -> Any:
        return selection * x * (1 - x) + gain * (1 - x) - loss * x

    noise = White(diffusion=lambda x, size=size: np.sqrt(x * (1 - x) / size))
    return _model(drift, ["frequency"], options, noise=noise, bounds=(0, 1))


def balloon(
    efficacy: float = 0.5,
    decay: float = 0.65,
    feedback: float = 0.41,
    transit: float = 0.98,
    stiffness: float = 0.32,
    extraction: float = 0.34,
    volume: float = 0.02,
    **options: Any,
) -> Model:
    """The balloon model of fMRI: neural activity `u` drives blood flow, and the output is the BOLD signal in percent.

    Time is in seconds. Flow, volume and deoxyhaemoglobin are the logarithms of their ratios to rest, so they stay
    positive and rest is the state zero. `u` is a known input, unless `causes` declares it.

    Args:
        efficacy: How strongly `u` raises the vasodilatory signal.
        decay: The rate at which that signal decays.
        feedback: The rate at which flow suppresses it.
        transit: The time that blood takes to cross the venous compartment.
        stiffness: Grubb's exponent: in a steady state, volume is flow to this power.
        extraction: The share of oxygen extracted at rest.
        volume: The share of the tissue that is venous blood at rest.
        **options: As in `Model`.
    """

    def drift(
        x: Any,
        u: Any,
        efficacy: float = efficacy,
        decay: float = decay,
        feedback: float = feedback,
        transit: float = transit,
        stiffness: float = stiffness,
        extraction: float = extraction,
    ) -> Any:
        signal, (f, v, q) = x[0], np.exp(x[1:])
        outflow = np.exp(x[2] / stiffness)
        extracted = (1 - (1 - extraction) ** (1 / f)) / extraction
        return [
            efficacy * u - decay * signal - feedback * (f - 1),
            signal / f,
            (f - outflow) / (transit * v),
            (f * extracted / q - outflow / v) / transit,
        ]

    def bold(x: Any, extraction: float = extraction, volume: float = volume) -> Any:
        v, q = np.exp(x[2:])
        return 100 * volume * (7 * extraction * (1 - q) + 2 * (1 - q / v) + (2 * extraction - 0.2) * (1 - v))

    names = ["signal", "log_flow", "log_volume", "log_deoxyhaemoglobin"]
    return _model(drift, names, options, observe=bold, inputs=[] if "u" in (options.get("causes") or ()) else ["u"])


def discrete_wright_fisher(size: int = 1000, fitness: Any = (1.0, 1.0), mutation: float = 0.0, **options: Any) -> Model:
    """The frequencies of some types, in generations. It is the replicator equation in discrete time, with sampling.

    Selection gives `p = fitness x / sum(fitness x)`, which is Bayes' rule with the fitness as the likelihood. A share
    `mutation` of that is spread evenly over the types, and the next generation is a multinomial draw.

    Args:
        size: The number of individuals.
        fitness: Of each type, so its length is the number of states.
        mutation: The chance that an offspring takes a type at random.
        **options: As in `Model`.
    """
    fitness = checks.real_array(fitness, "fitness")
    if fitness.ndim != 1 or len(fitness) < 2:
        raise ValueError(f"fitness has shape {fitness.shape}. Give one number for each of at least two types.")

    def step(x: Any, rng: Any, size: int = size, fitness: Any = fitness, mutation: float = mutation) -> Any:
        selected = fitness * x / np.sum(fitness * x)
        return rng.multinomial(size, (1 - mutation) * selected + mutation / len(x)) / size

    return _model(None, [f"type{k}" for k in range(len(fitness))], options, step=step, bounds=(0, 1))


def sir(beta: float = 0.3, gamma: float = 0.1, size: float = 1000.0, **options: Any) -> Model:
    """An epidemic, as counts `S`, `I` and `R`, with the infections since the last row as `cases`.

    Args:
        beta: Infections come at the rate `beta S I / size`.
        gamma: Recoveries come at the rate `gamma I`.
        size: Of the population.
        **options: As in `reactions`, such as `kind="langevin"` or `observe`.
    """

    def rates(x: Any, beta: float = beta, gamma: float = gamma, size: float = size) -> Any:
        return [beta * x[0] * x[1] / size, gamma * x[1]]

    defaults: dict[str, Any] = {"names": ["S", "I", "R", "cases"], "totals": [3]}
    return reactions([[-1, 1, 0, 1], [0, -1, 1, 0]], rates, **defaults | options)


def one_compartment(ka: float = 1.5, ke: float = 0.08, volume: float = 0.5, **options: Any) -> Model:
    """A drug by mouth: amounts in the `gut` and the `body`, observed as the concentration `body / volume`.

    Each row of the input `dose` that is not zero is added to the gut, as in `inputs={"dose": dw.Signal(times, doses)}`.

    Args:
        ka: The rate of absorption.
        ke: The rate of elimination.
        volume: Of distribution.
        **options: As in `Model`.
    """
    return _model(
        lambda x, ka=ka, ke=ke: [-ka * x[0], ka * x[0] - ke * x[1]],
        ["gut", "body"],
        options,
        events=[Event(lambda x, dose: [x[0] + dose, x[1]], at="dose")],
        inputs=["dose"],
        observe=lambda x, volume=volume: x[1] / volume,
    )


def integrate_and_fire(
    tau: float = 1.0,
    current: float = 1.2,
    sigma: float = 0.0,
    threshold: float = 1.0,
    reset: float = 0.0,
    **options: Any,
) -> Model:
    """A leaky neuron: `dv = (current - v) / tau dt + sigma dW`, and `v` returns to `reset` on reaching `threshold`.

    Its spikes are in a run's `event_counts` and `event_times`. With `sigma=0` it has no noise, and no such parameter.
    """
    spike = Event(lambda v, reset=reset: reset, when=lambda v, threshold=threshold: v[0] - threshold)
    noise = _additive(sigma) if sigma else None
    return _model(lambda v, tau=tau, current=current: (current - v) / tau, ["v"], options, noise=noise, events=[spike])


def merton(
    mu: float = 0.05, sigma: float = 0.2, rate: float = 1.0, jump: float = -0.1, spread: float = 0.15, **options: Any
) -> Model:
    """A price that follows geometric Brownian motion between jumps (Merton, 1976). Its mean grows as `exp(mu t)`.

    Args:
        mu: The expected return, with the jumps included.
        sigma: The volatility between jumps.
        rate: Of the jumps.
        jump: The mean of the log of a jump's factor.
        spread: The deviation of that.
        **options: As in `Model`.
    """

    def drift(x: Any, mu: float = mu, rate: float = rate, jump: float = jump, spread: float = spread) -> Any:
        return (mu - rate * np.expm1(jump + spread**2 / 2)) * x

    shock = Event(
        lambda x, rng, jump=jump, spread=spread: x * rng.lognormal(jump, spread), rate=lambda x, rate=rate: rate
    )
    noise = White(diffusion=lambda x, sigma=sigma: sigma * x)
    return _model(drift, ["price"], options, noise=noise, events=[shock])


def heston(
    mu: float = 0.0, kappa: float = 1.5, theta: float = 0.04, xi: float = 0.3, rho: float = -0.7, **options: Any
) -> Model:
    """The log of a price and its variance (Heston, 1993). The two noises have the correlation `rho`.

    `d log S = (mu - v / 2) dt + sqrt(v) dW`, and `dv = kappa (theta - v) dt + xi sqrt(v) dB`.
    """

    def diffusion(x: Any, xi: float = xi, rho: float = rho) -> Any:
        return np.sqrt(x[1]) * np.array([[1, 0], [xi * rho, xi * np.sqrt(1 - rho**2)]])

    return _model(
        lambda x, mu=mu, kappa=kappa, theta=theta: [mu - x[1] / 2, kappa * (theta - x[1])],
        ["log_price", "variance"],
        options,
        noise=White(diffusion=diffusion),
        bounds=([-np.inf, 0], None),
    )


def ricker(log_r: float = 3.8, sigma: float = 0.3, phi: float = 10.0, **options: Any) -> Model:
    """A population in discrete time, `n <- n exp(log_r - n + sigma z)`, seen as Poisson counts of mean `phi n`.

    `z` is standard normal. The defaults, at which it is chaotic, are those of Wood (2010).
    """

    def step(n: Any, rng: Any, log_r: float = log_r, sigma: float = sigma) -> Any:
        return n * np.exp(rng.normal(log_r - n, sigma))

    counts = {} if "obs_noise" in options else {"observe": lambda n, phi=phi: stats.poisson(phi * n)}
    return _model(None, ["n"], options, step=step, **counts)
