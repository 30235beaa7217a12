"""The zigzag in JAX: Taylor-mode differentiation by `jet`, compiled and mapped over paths."""

import os

# One thread against one thread: this sizes XLA's pool, which otherwise takes every core.
os.environ["PJRT_NPROC"] = "1"

import jax
import jax.numpy as jnp
from jax.experimental.jet import jet

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)


def zigzag(drift, start):
    """A function from noise (paths, order, dim) to coordinates. `drift` maps states to a list of slopes."""

    def one(noise):
        coords = [jnp.asarray(start, float)]
        coords.append(jnp.stack(drift(coords[0])) + noise[0])
        for k in range(1, len(noise)):
            _, series = jet(lambda x: jnp.stack(drift(x)), (coords[0],), (coords[1:],))
            coords.append(series[-1] + noise[k])
        return jnp.stack(coords)

    compiled = jax.jit(jax.vmap(one))
    return lambda noise: compiled(noise).block_until_ready()


on_device = jnp.asarray
