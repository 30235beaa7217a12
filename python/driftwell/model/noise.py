"""The kinds of noise that drive a model or corrupt its observations."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .._support import checks, covariance
from ..data.labels import shared_labels
from ..kernels import Kernel

type Covariance = Any
"""A scalar (times the identity), a vector (the diagonal), a matrix, or a function of named parameters and inputs
that returns one of those. It is always a variance, and may be singular."""


def _settle_cov(noise: Any, **others: Any) -> None:
    object.__setattr__(noise, "_labels", shared_labels(type(noise).__name__, **others, cov=noise.cov))
    if not callable(noise.cov):
        object.__setattr__(noise, "cov", covariance.checked(noise.cov, f"The cov of {type(noise).__name__}"))


class _Addable:
    def __add__(self, other: Any) -> NoiseSum:
        if not isinstance(other, _Addable):
            return NotImplemented
        return NoiseSum(tuple(term for side in (self, other) for term in getattr(side, "terms", [side])))

    def __radd__(self, other: Any) -> Any:
        return self if type(other) is int and other == 0 else NotImplemented


@dataclass(frozen=True, eq=False)
class White(_Addable):
    """White noise.

    As `noise`, it gives `dx = f dt + cov^(1/2) dW`, or `dx = f dt + g(x) dW`. As `obs_noise`, a row has the variance
    `cov / interval`, the interval being the time since the row before.

    Attributes:
        cov: The variance per unit time.
        diffusion: In place of `cov`, a model function `g`. It returns `(dim,)` for an independent noise on each
            component, or `(dim, k)` for `k` shared ones. Inside it, the root of a negative number is 0.
        calculus: `"ito"` or `"stratonovich"`. Every method solves the same equation.
    """

    cov: Covariance = None
    diffusion: Callable[..., Any] | None = None
    calculus: str = "ito"
    _labels: tuple[Any, ...] = field(default=(), init=False, repr=False)

    def __post_init__(self) -> None:
        if (self.cov is None) == (self.diffusion is None):
            raise ValueError("White needs either cov or diffusion, and not both: White(1.0) or White(diffusion=g).")
        checks.one_of(self.calculus, "calculus", ("ito", "stratonovich"))
        if self.diffusion is None:
            _settle_cov(self)
        elif not callable(self.diffusion):
            raise TypeError("diffusion must be a function of the state. For a constant matrix G, use White(G @ G.T).")


@dataclass(frozen=True, eq=False)
class Coloured(_Addable):
    """Gaussian noise with `E[w(t) w(t + h)'] = cov * kernel(h)`, for `noise`, `obs_noise` or a cause.

    Attributes:
        cov: The variance at one time.
        kernel: The correlation in time, from `dw.kernels`.
        mean: For a cause only, its prior mean.
    """

    cov: Covariance
    kernel: Kernel
    mean: Any = 0.0
    _labels: tuple[Any, ...] = field(default=(), init=False, repr=False)

    def __post_init__(self) -> None:
        _settle_cov(self, mean=self.mean)
        if not isinstance(self.kernel, Kernel):
            raise TypeError(f"kernel must come from dw.kernels, such as dw.kernels.Gaussian(0.1); got {self.kernel!r}.")
        object.__setattr__(self, "mean", checks.frozen(checks.real_array(self.mean, "The mean of Coloured")))


@dataclass(frozen=True, eq=False)
class Independent(_Addable):
    """An independent Gaussian error on each observed row, for `obs_noise`, or on each `step`, for `noise`.

    Attributes:
        cov: The variance of one. For `obs_noise`, a function may take the state first, and then returns one variance
            or one for each output.
    """

    cov: Covariance
    _labels: tuple[Any, ...] = field(default=(), init=False, repr=False)

    def __post_init__(self) -> None:
        _settle_cov(self)


type Noise = White | Coloured | Independent


@dataclass(frozen=True, eq=False)
class NoiseSum(_Addable):
    """Independent noises, added with `+`. All but one must be `Coloured`."""

    terms: tuple[Noise, ...]

    def __post_init__(self) -> None:
        if sum(not isinstance(term, Coloured) for term in self.terms) > 1:
            raise ValueError("A sum of noises takes only one that is White or Independent. Add their covs instead.")


def split_sum(noise: Noise | NoiseSum | None, role: str) -> tuple[Noise | None, dict[str, Coloured]]:
    """The one that is not coloured, or else the first; and the others, named by their role and their place."""
    if not isinstance(noise, NoiseSum):
        return noise, {}
    main = min(range(len(noise.terms)), key=lambda k: isinstance(noise.terms[k], Coloured))
    others = {f"{role}[{k}]": term for k, term in enumerate(noise.terms) if k != main and isinstance(term, Coloured)}
    return noise.terms[main], others
