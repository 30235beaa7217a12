"""Well-known systems, ready to use.

Each function returns a plain `Model`. Its named arguments are the model's parameters, so they can be changed, swept
and fitted. Any other keyword goes to `Model` and replaces the default, as in
`lorenz63(noise=dw.White(1.0), obs_noise=dw.Independent(2.0))`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ._support import checks
from .model import MOST_STATES, Model
from .model.noise import White

__all__ = [
    "balloon",
    "double_well",
    "geometric_brownian_motion",
    "lorenz63",
    "lorenz96",
    "lotka_volterra",
    "ornstein_uhlenbeck",
    "spm_lorenz",
    "stochastic_volatility",
    "van_der_pol",
    "wright_fisher",
]


def _model(drift: Callable[..., Any], names: list[str], options: dict[str, Any], **defaults: Any) -> Model:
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
