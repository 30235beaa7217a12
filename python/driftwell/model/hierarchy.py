"""Stacks models into a hierarchy."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._support import checks
from .._tracing import STATE, Scope, Symbolic, same_value
from .model import Model
from .noise import Coloured, Noise

__all__ = ["stack"]


def _call(model: Model, role: str, scope: Scope, values: Mapping[str, Any], default: Any) -> Any:
    """One of a level's functions, inside the trace of the whole."""
    if (part := model.part(role)) is None:
        return default
    own, params = {name: values[name] for name in part.signature.names}, dict(model.params)
    shapes = {name: np.shape(value) for name, value in own.items() if name not in params}
    while True:  # a trace with new shapes or values may look at more parameters than the last
        looked_at = set(part.structural)
        params |= {name: scope.plain(own[name]) for name in looked_at}
        part = part.fitted(shapes, params)
        if part.structural.keys() <= looked_at:
            return part(scope, own)


def _function(names: Collection[str], body: Callable[[Scope, dict[str, Any]], Any]) -> Callable[..., Any]:
    """A function with those arguments, of numbers or of traced values."""
    ordered = sorted(names, key=lambda name: (name != STATE, name))

    def function(*args: Any) -> Any:
        traced = next((arg for arg in args if isinstance(arg, Symbolic)), None)
        scope = Scope() if traced is None else traced.scope
        result = scope.lift(body(scope, dict(zip(ordered, args))))
        return result.constants() if traced is None else result

    spelt = ["_state" if name == STATE else name for name in ordered]
    arguments = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in spelt]
    vars(function)["__signature__"] = inspect.Signature(arguments)
    return function


def _arguments(model: Model, *roles: str) -> set[str]:
    return {name for role in roles if (part := model.part(role)) for name in part.signature.names}


def _cov(model: Model, role: str) -> Any:
    """A covariance as the level was given it."""
    noise = model.noises()[role]
    if model.part(role) is None:
        return noise.cov
    return _function(_arguments(model, role), lambda scope, values: _call(model, role, scope, values, None))


def _terms(model: Model, role: str) -> dict[str, Noise]:
    """Of `"noise"` or `"obs_noise"`, each under the role that it has in the model."""
    added = [f"causes[{name!r}]" for name in model.added if name.startswith(role)]
    return {own: noise for own, noise in model.noises().items() if own in (role, *added)}


def _as_given(model: Model, role: str) -> Any:
    noise = model.noises()[role]
    return replace(noise, cov=_cov(model, role))


def _joint_noise(levels: list[Model]) -> Any:
    """One term for each kernel, and one for white noise."""
    kinds: list[tuple[Noise, dict[int, str]]] = []
    for k, level in enumerate(levels):
        for role, noise in _terms(level, "noise").items():
            if noise.cov is None:
                raise ValueError(
                    "stack takes no diffusion. Give the levels White(cov) or Coloured, or write one Model."
                )
            kernel = getattr(noise, "kernel", None)
            roles = next((own for like, own in kinds if getattr(like, "kernel", None) == kernel and k not in own), {})
            kinds += [(noise, roles)] * (not roles)
            roles[k] = role
    terms = [replace(noise, cov=_block_diagonal(levels, roles)) for noise, roles in kinds]
    return sum(replace(term, mean=0.0) if isinstance(term, Coloured) else term for term in terms) or None


def _block_diagonal(levels: list[Model], roles: dict[int, str]) -> Callable[..., Any]:
    """The covariance of one noise from each of some levels."""

    def body(scope: Scope, values: dict[str, Any]) -> Any:
        covs = [
            scope.lift(_call(level, roles[k], scope, values, level.noises()[roles[k]].cov) if k in roles else 0.0)
            for k, level in enumerate(levels)
        ]
        if all(cov.ndim < 2 for cov in covs):
            return scope.join(*(np.broadcast_to(cov, level.dim) for cov, level in zip(covs, levels)))
        whole, end = scope.lift(np.zeros((sum(level.dim for level in levels),) * 2)), 0
        for cov, level in zip(covs, levels):
            own = slice(end, end := end + level.dim)
            whole[own, own] = cov if cov.ndim == 2 else np.diag(np.broadcast_to(cov, level.dim))
        return whole

    return _function(set().union(*(_arguments(levels[k], role) for k, role in roles.items())), body)


def _merged(first: Mapping[str, Any], second: Mapping[str, Any], kind: str) -> dict[str, Any]:
    for name in first.keys() & second.keys():
        if not same_value(first[name], second[name]):
            raise ValueError(
                f"Both levels have a {kind} {name!r}, but they differ. Make them agree to share it, or rename one."
            )
    return {**first, **second}


def stack(upper: Model, lower: Model, cause: str | None = None) -> Model:
    """One model in which the output of `upper` is a cause of `lower`. Stack the result again for more levels.

    Its states are those of `lower`, then those of `upper`, and its outputs are those of `lower`. Parameters, inputs and
    causes of the same name are shared. If `upper` has `Coloured` observation noise, that is added to its output, and
    stays an unknown cause under the same name.

    Args:
        upper: With no `observe`, its output is its state.
        lower: The level that is observed.
        cause: Which of its causes or inputs `upper` drives. It may be left out if there is only one cause.
    """
    checks.instance_of(upper, "upper", Model)
    checks.instance_of(lower, "lower", Model)
    for level in (upper, lower):
        observe, errors = level.part("observe"), level.part("obs_noise")
        if level.jumps.described() or (observe and observe.laws) or (errors and STATE in errors.slots):
            raise ValueError(
                "stack takes no steps, events or totals, nor errors that depend on the state. Write one Model."
            )
    named = [name for name in lower.causes if name not in lower.added]
    link = checks.one_of(cause or (named[0] if len(named) == 1 else None), "cause", [*named, *lower.inputs])
    if upper.has_likelihood or not isinstance(upper.obs_noise, Coloured | None) or "observe" in upper.added.values():
        raise ValueError(
            "The upper level's output drives a differential equation, so its obs_noise must be one Coloured or None."
        )
    if link in (*upper.causes, *upper.inputs) and upper.obs_noise is not None:
        raise ValueError(f"Both levels use the name {link!r}, which the noise between them needs. Rename one.")
    if link in _arguments(lower, "noise", "obs_noise"):
        raise ValueError(f"A cov of lower depends on {link!r}, which would make it depend on the state. Use one Model.")
    for one, other in ((lower, upper), (upper, lower)):
        for name in one.params.keys() & {*other.inputs, *other.causes} - {link}:
            raise ValueError(f"{name!r} is a parameter of one level, but an input or a cause of the other. Rename one.")
    shape = lower.cause_shape(link) if link in lower.causes else None
    split = lower.dim

    def below(scope: Scope, values: dict[str, Any]) -> dict[str, Any]:
        above = values | {STATE: values[STATE][split:]}
        output = scope.lift(_call(upper, "observe", scope, above, above[STATE])).reshape(-1)
        if shape is not None and output.size != np.prod(shape):
            raise ValueError(f"upper has {output.size} outputs, but the cause {link!r} has shape {shape}")
        output = output + (values[link] if upper.obs_noise else 0)
        return values | {
            STATE: values[STATE][:split],
            link: output.reshape(shape or ()) if output.size == 1 else output,
        }

    def drift(scope: Scope, values: dict[str, Any]) -> Any:
        above = values | {STATE: values[STATE][split:]}
        rates = (
            _call(m, "drift", scope, v, np.zeros(m.dim)) for m, v in ((lower, below(scope, values)), (upper, above))
        )
        return scope.join(*rates)

    def names_for(role: str) -> set[str]:
        return (
            {STATE}
            | (_arguments(lower, role) - {link})
            | _arguments(upper, "observe")
            | ({link} if upper.obs_noise else set())
        )

    def seen_by(role: str) -> Callable[..., Any]:
        return _function(names_for(role), lambda scope, v: _call(lower, role, scope, below(scope, v), v[STATE][:split]))

    def causes_of(level: Model) -> dict[str, Coloured]:
        return {
            name: _as_given(level, f"causes[{name!r}]") if callable(prior.cov) else prior
            for name, prior in level.causes.items()
            if (level is upper or name != link) and name not in level.added
        }

    causes = _merged(causes_of(lower), causes_of(upper), "cause")
    if isinstance(upper.obs_noise, Coloured):
        size = shape if shape is not None else (upper.equations({}).outputs,)
        causes[link] = Coloured(_cov(upper, "obs_noise"), upper.obs_noise.kernel, np.zeros(size))
    dropped = _arguments(lower, f"causes[{link!r}]") - _arguments(
        lower, "drift", "observe", "noise", "obs_noise", "log_likelihood"
    )
    upper_names = upper.names
    while set(lower.names) & set(upper_names):
        upper_names = tuple(f"{link}.{name}" for name in upper_names)
    return Model(
        _function(names_for("drift") | _arguments(upper, "drift"), drift),
        dim=split + upper.dim,
        noise=_joint_noise([lower, upper]),
        observe=None if lower.has_likelihood else seen_by("observe"),
        obs_noise=sum(_as_given(lower, role) for role in _terms(lower, "obs_noise")) or None,
        log_likelihood=seen_by("log_likelihood") if lower.has_likelihood else None,
        params=_merged({k: v for k, v in lower.params.items() if k not in dropped}, upper.params, "parameter"),
        inputs=dict.fromkeys([*(name for name in lower.inputs if name != link), *upper.inputs]),
        causes=causes,
        bounds=(np.r_[lower.bounds[0], upper.bounds[0]], np.r_[lower.bounds[1], upper.bounds[1]]),
        obs_period=lower.obs_period,
        names=[*lower.names, *upper_names],
    )
