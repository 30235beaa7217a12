"""Parameters that a filter estimates along with the state. Each becomes a cause that never changes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._support import checks
from .._support.checks import Array
from .._tracing import Scope, is_numeric
from ..kernels import Kernel
from ..kernels._markov import Markov
from .equations import START_ROLES
from .noise import Coloured, White
from .starts import Gaussian, distribution

if TYPE_CHECKING:
    from .model import Model


@dataclass(frozen=True)
class _Constant(Kernel):
    is_markov = True
    time_scale = 1.0

    def markov(self, order: int = 4) -> Markov:
        return np.zeros((1, 1)), np.zeros((1, 1)), np.ones((1, 1)), np.ones(1)

    def _slopes(self, h: Array, count: int) -> Array:
        return np.ones((*h.shape, 1)) * (np.arange(count) == 0)


class Learned(NamedTuple):
    """The prior of the cause, which is the parameter's logarithm if that `is_positive`."""

    cause: Coloured
    is_positive: bool

    @classmethod
    def of(cls, mean: Any, cov: Any, is_positive: bool) -> Learned:
        return cls(Coloured(cov, _Constant(), mean), is_positive)


def with_learning(model: Model, learn: Any, earlier: Model | None) -> Model:
    """`learn` is the argument of `filter`. If the prior is a result, what its `earlier` model learned goes on."""
    if earlier is not None and earlier.learned:
        names = list(earlier.learned)
        if not set(names) <= model.params.keys() or (learn is not None and list(learn) != names):
            raise ValueError(
                f"The prior is a result that has learned {names}, and it goes on with those. Keep those parameters and "
                "leave learn out, or start from dw.Gaussian(result.mean[-1], result.cov[-1])."
            )
        return model.learning(earlier.learned)
    if learn is None:
        return model
    if not isinstance(learn, Mapping):
        raise TypeError(
            f'learn must map names to priors, such as {{"rho": dw.Gaussian(28, 25)}}, but got {learn!r:.60}.'
        )
    return model.learning({name: _learned(model, name, prior) for name, prior in learn.items()}) if learn else model


def natural_moments(mean: Array, std: Array, is_log: bool) -> tuple[Array, Array]:
    """Of a parameter, from those of its cause. A logarithm is taken to be normal."""
    if not is_log:
        return mean, std
    natural = np.exp(mean + std**2 / 2)
    return natural, natural * np.sqrt(np.expm1(std**2))


def _learned(model: Model, name: str, prior: Any) -> Learned:
    value = model.params[checks.one_of(name, "A name in learn", model.params)]
    if not is_numeric(value) or name in model.inspected:
        raise ValueError(f"{name} cannot be learned, since the model's code branches or counts on it. Use dw.fit.")
    if any((part := model.part(role)) and name in part.signature.names for role in START_ROLES):
        raise ValueError(
            f"{name} cannot be learned, since the prior depends on it. Give a plain Gaussian as the prior."
        )
    errors = None if isinstance(model.obs_noise, Coloured) else model.part("obs_noise")
    if errors and name in errors.params and (isinstance(model.obs_noise, White) or len(errors.shape) > 1):
        raise ValueError(
            f"{name} cannot be learned in White or correlated errors. Give Independent variances, or use dw.fit."
        )
    checks.instance_of(prior, f"learn[{name!r}]", Gaussian)
    normal = distribution(prior, f"learn[{name!r}]", np.size(value))
    assert isinstance(normal, Gaussian)
    mean, cov = normal.mean, normal.matrix()
    if is_positive := _must_be_positive(model, name):
        if (mean <= 0).any():
            raise ValueError(f"{name} is a variance, a deviation or a width, so learn[{name!r}] needs a positive mean.")
        cov = np.log1p(cov / np.outer(mean, mean))
        mean = np.log(mean) - cov.diagonal() / 2
    return Learned.of(mean, cov, is_positive)


def _must_be_positive(model: Model, name: str) -> bool:
    """Whether it is a kernel's width, or scales a variance or a deviation."""
    for role, noise in model.noises().items():
        widths = [(role, k) for k, _ in enumerate(noise.kernel.functions())] if isinstance(noise, Coloured) else []
        for part in filter(None, map(model.part, [role, *widths])):
            if name not in part.params:
                continue
            if len(part.slots[name]) > 1 or (len(widths) > 1 and part is not model.part(role)):
                raise ValueError(
                    f"{name} cannot be learned: it is a covariance matrix, or a width in a sum of kernels. Learn "
                    "variances and add Coloured noises instead, or use dw.fit."
                )
            given = {slot: np.full(shape, math.pi / 4) for slot, shape in part.slots.items()} | dict(model.params)
            sizes = [part(Scope(), given | {name: np.full(part.slots[name], at)}).constants() for at in (-1.0, 1.0)]
            below, above = (size.diagonal() if size.ndim == 2 else size for size in sizes)
            if np.all(above >= 0) and (not np.all(below >= 0) or np.array_equal(below, above)):
                return True
    return False
