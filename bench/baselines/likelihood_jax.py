"""The likelihoods of likelihood_numba.py as jitted JAX scans, NumPyro's NUTS on them, and pathwise derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import hmc
from scipy.linalg import expm

from baselines.likelihood_numba import THETA, H, skew

jax.config.update("jax_enable_x64", True)


def product(a, b):
    return sum(a[:, k, None] * b[k] for k in range(len(b)))


def kalman(n, predictor):
    def likelihood(theta, y):
        predict = predictor(theta[0], theta[1])

        def step(belief, row):
            (m, p, total), (value, seen) = belief, row
            s, e = p[0, 0] + theta[2], value - m[0]
            gain = seen * p[0] / s
            total -= 0.5 * seen * (jnp.log(2 * jnp.pi * s) + e * e / s)
            return (*predict(m + gain * e, p - gain[:, None] * p[0]), total), None

        return jax.lax.scan(step, (jnp.zeros(n), jnp.eye(n), 0.0), (jnp.nan_to_num(y), 1.0 * (y == y)))[0][2]

    return likelihood


def linear(n):
    def predictor(a, q):
        f, noise = jnp.exp(-a * H) * expm(H * skew(n)), q * -jnp.expm1(-2 * a * H) / (2 * a) * np.eye(n)
        return lambda m, p: (product(f, m[:, None])[:, 0], product(product(f, p), f.T) + noise)

    return kalman(n, predictor)


def drift(x, a):
    return jnp.stack([x[1], a * (1 - x[0] ** 2) * x[1] - x[0]])


def extended(a, q):
    def flow(x):
        k1 = drift(x, a)
        k2 = drift(x + H / 2 * k1, a)
        k3 = drift(x + H / 2 * k2, a)
        return (x + H / 6 * (k1 + 2 * (k2 + k3) + drift(x + H * k3, a)),) * 2

    def predict(m, p):
        (f, m), half = jax.jacfwd(flow, has_aux=True)(m), q * H / 2 * np.eye(2)
        return m, product(product(f, p + half), f.T) + half

    return predict


def forward(likelihood):
    return jax.jacfwd(lambda theta, y: (likelihood(theta, y),) * 2, has_aux=True)


def nuts(likelihood, y, differentiate_forward, draws):
    """A compiled function that gives so many more draws of log theta, after a warm-up, under N(0, 1) priors."""
    start, sample = hmc(lambda z: 0.5 * z @ z - likelihood(jnp.exp(z), y))
    state = start(jnp.log(THETA), 1000, dense_mass=True, forward_mode_differentiation=differentiate_forward)
    chain = jax.jit(lambda s: jax.lax.scan(lambda s, _: (s := sample(s), s.z), s, length=draws))
    state = chain(state)[0]
    return lambda: np.asarray(chain(state)[1])


def lorenz_mean(theta, key, paths, steps, h):
    """Of the last state of noisy Lorenz-63, by Euler steps."""

    def step(state, w):
        x, y, z = state
        slopes = theta[0] * (y - x), x * (theta[1] - z) - y, x * y - theta[2] * z
        return tuple(state[k] + h * slopes[k] + h**0.5 * w[k] for k in range(3)), None

    start = tuple(jnp.full(paths, value) for value in (1.0, 1.0, 25.0))
    return jnp.mean(jax.lax.scan(step, start, jax.random.normal(key, (steps, 3, paths)))[0][2])


FILTERS = {"1 state": linear(1), "2 states": linear(2), "4 states": linear(4), "van der Pol": kalman(2, extended)}
