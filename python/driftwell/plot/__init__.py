"""Pictures of results. Nothing here is imported until `plot()` is called."""

import inspect
from collections.abc import Callable
from typing import Any

from matplotlib.cbook import normalize_kwargs
from matplotlib.lines import Line2D

from .._support import checks
from ..data.layout import Labelled
from . import densities, estimates, fits, misspecified, paths

Picture = Callable[..., Any]

_ON_GRID: dict[str, Picture] = {
    "density": densities.heat_map,
    "curves": densities.curves,
    "animation": densities.animation,
}
# By the name of a result's class, so that drawing one result does not import the modules of all the others.
_KINDS: dict[str, dict[str, Picture]] = {
    "Paths": {"paths": paths.ensemble, "phase": paths.phase, "survival": paths.survival},
    "Posterior": {"estimate": estimates.estimate, "innovations": estimates.innovations, "phase": paths.phase}
    | _ON_GRID,
    "Forecast": {"estimate": estimates.estimate, "phase": paths.phase} | _ON_GRID,
    "Evolution": _ON_GRID | {"estimate": estimates.estimate, "exits": densities.exits},
    "Stationary": {"density": densities.stationary},
    "Shares": {"shares": densities.shares},
    "LinearMoments": {"estimate": estimates.estimate, "phase": paths.phase},
    "GeneralisedDensity": {"estimate": estimates.derivative},
    "Fit": {"parameters": fits.parameters},
    "Profile": {"profile": fits.profile},
    "Chains": {"marginals": fits.marginals, "trace": fits.trace},
    "Comparison": {"evidence": fits.evidence},
    "OrderChoice": {"orders": fits.orders},
    "Optimum": {"map": misspecified.error_map},
    "EmpiricalTuning": {"map": misspecified.tried_pairs},
    "ErrorMoments": {"error": misspecified.error, "map": misspecified.error_map},
    "Loops": {"loops": paths.loops},
    "Zigzag": {"paths": paths.zigzag},
    "LeastAction": {"paths": paths.most_likely, "phase": paths.phase},
}


def draw(result: Labelled, kind: str | None, ax: Any, options: dict[str, Any]) -> Any:
    kinds = next(_KINDS[base.__name__] for base in type(result).__mro__ if base.__name__ in _KINDS)
    if getattr(result, "t", None) is None:
        kinds = {name: picture for name, picture in kinds.items() if picture is not misspecified.error}
    if hasattr(kind, "fill_between"):
        raise TypeError("The first argument of plot is the kind of picture. Pass the Axes as ax=.")
    kind = next(iter(kinds)) if kind is None else checks.one_of(kind, "kind", kinds)
    _check_options(kinds[kind], kind, options)
    return kinds[kind](result, ax, **options)


def _check_options(picture: Picture, kind: str, options: dict[str, Any]) -> None:
    """Before a figure is opened. Pictures that take a `style` pass it to their lines."""
    parameters = inspect.signature(picture).parameters
    known = [name for name, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY]
    for name in options:
        if name not in known and not ("style" in parameters and hasattr(Line2D, f"set_{name}")):
            raise TypeError(f"plot({kind!r}) has no option {name!r}; it has {known}.{checks.suggestion(name, known)}")
    if "style" in parameters:
        styles = normalize_kwargs({name: options.pop(name) for name in list(options) if name not in known}, Line2D)
        options.update(styles)
