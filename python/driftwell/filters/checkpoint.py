"""Checkpoints of an `OnlineFilter`.

One is a NumPy .npz archive. Its entry `header` is JSON in UTF-8, and the others are the matrices of the core's state.
It is a stored format: whatever changes in it needs a higher `FORMAT`, and a migration from the ones before.
"""

import json
import math
import os
import uuid
import zipfile
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from .._support.checks import Array
from ..data.timeline import Clock, Timeline
from ..density.grid import Grid
from ..model import Model
from ..model.learning import Learned
from .ensemble import EnsembleKalman, Localisation
from .generalised import Generalised
from .grid import GridFilter
from .kalman import Kalman
from .method import Method, Problem
from .mixture import Mixture
from .particle import Particle
from .schedule import Schedule

KIND, FORMAT = "driftwell checkpoint", 1
_CLASSES = {
    kind.__name__: kind
    for kind in (EnsembleKalman, Generalised, Grid, GridFilter, Kalman, Localisation, Mixture, Particle)
}
_PROBES = np.array([0.37, 1.9, -0.83])
_UNREADABLE = (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError, AttributeError, RuntimeError, OSError)


class Checkpoint(NamedTuple):
    problem: Problem
    method: Method
    schedule: Schedule
    with_cov: bool
    state: dict[str, Array]


def _encoded(value: Any) -> Any:
    if is_dataclass(value):
        own = {f.name: _encoded(getattr(value, f.name)) for f in fields(value) if f.name != "_labels"}
        return {"class": type(value).__name__, "fields": own}
    return [*map(_encoded, value)] if isinstance(value, list | tuple) else np.asarray(value).tolist()


def _decoded(value: Any) -> Any:
    if isinstance(value, dict):
        return _CLASSES[value["class"]](**{name: _decoded(entry) for name, entry in value["fields"].items()})
    return value


def _encoded_clock(clock: Clock) -> list[Any]:
    """Each time as its count, its NumPy type, and whether it has a zone, in which case it is in UTC."""
    times = () if clock.unit is None else (clock.unit, clock.origin)
    return [[int(t.asm8.view("i8")), t.asm8.dtype.str, getattr(t, "tz", None) is not None] for t in times]


def _decoded_clock(entries: list[Any]) -> Clock:
    if not entries:
        return Clock()
    values = [(np.array(count, "<i8").view(kind)[()], "UTC" if is_zoned else None) for count, kind, is_zoned in entries]
    return Clock(*(pd.Timedelta(t) if t.dtype.kind == "m" else pd.Timestamp(t, tz=zone) for t, zone in values))


def _fingerprint(problem: Problem) -> dict[str, list[float]]:
    """What the model does, at a few points. Its graphs would differ between versions."""
    model, equations = problem.model, problem.equations
    lower, upper = model.bounds
    found: dict[str, Any] = {
        "number of states": model.dim,
        "bounds": model.bounds,
        "obs_period": equations.periods,
        "kinds of noise": [equations.obs_white, equations.is_stratonovich, len(equations.kernels)],
        "events and totals": [len(model.jumps.triggers), model.jumps.period, *model.jumps.totals],
    }
    for role, kernel in equations.kernels.items():
        found[f"kernel of {role}"] = kernel(kernel.time_scale * abs(_PROBES))
    for role, function in equations.functions.items():
        if role == "draw_row" or function.is_opaque:
            continue
        groups = {
            group: np.outer(_PROBES, 1 + np.cos(np.arange(count)) / 2)
            for group in ("state", "time", "inputs", "signals", "data", "draws")
            if (count := function.count(group))
        }
        states = groups["state"]
        groups["state"] = np.where((lower < states) & (states < upper), states, np.clip(abs(states) % 1, lower, upper))
        if "draws" in groups:
            groups["draws"] = abs(groups["draws"]) % 1
        found[role] = equations.evaluate(role, **groups)
    return {name: np.ravel(values).astype(float).tolist() for name, values in found.items()}


def write(path: Any, checkpoint: Checkpoint) -> None:
    problem, method, schedule, with_cov, state = checkpoint
    header = {
        "kind": KIND,
        "format": FORMAT,
        "method": _encoded(method),
        "model": _fingerprint(problem),
        "learned": {
            name: [cause.mean.tolist(), cause.cov.tolist(), is_positive]
            for name, (cause, is_positive) in problem.model.learned.items()
        },
        "outputs": problem.outputs,
        "dt": problem.dt,
        "full_cov": with_cov,
        "t0": schedule.t0,
        "clock": _encoded_clock(schedule.clock),
        "inputs": {name: values.tolist() for name, values in schedule.inputs.items()},
        "has_fired_at": schedule.has_fired_at,
    }
    target = Path(path).resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **state)  # type: ignore[arg-type]
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise type(error)(error.errno, f"The checkpoint was not saved: {error.strerror or error}", str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def unusable(path: Any, cause: str) -> ValueError:
    return ValueError(f"{os.fspath(path)!r} cannot be loaded: {cause}.")


def read(path: Any, model: Model) -> Checkpoint:
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                header = json.loads(archive["header"].tobytes())
                if header["kind"] != KIND:
                    raise KeyError(KIND)
                is_known = header["format"] <= FORMAT
                state = {name: archive[name].astype(float) for name in archive.files if name != "header" and is_known}
            if is_known:
                method, clock = _decoded(header["method"]), _decoded_clock(header["clock"])
                inputs = {name: np.array(values, float) for name, values in header["inputs"].items()}
                learned = {name: Learned.of(*entries) for name, entries in header.get("learned", {}).items()}
                model = model.learning(learned) if learned and learned.keys() <= model.params.keys() else model
                schedule = Schedule(model, clock, float(header["t0"]), inputs, float(header["has_fired_at"]))
                outputs, dt, saved, with_cov = (header[name] for name in ("outputs", "dt", "model", "full_cov"))
        except _UNREADABLE:
            raise unusable(path, "it is damaged, or is not a checkpoint. Give a file from OnlineFilter.save") from None
    if not is_known:
        raise unusable(path, f"it has format {header['format']}, and this driftwell reads up to {FORMAT}. Upgrade it")
    remedy = "Give the model that it was saved with, at the same parameters"
    if not set(model.inputs) <= inputs.keys() <= {*model.inputs, *model.causes}:
        raise unusable(path, f"it was saved with another model, whose inputs were {list(inputs)}. {remedy}")
    known = {name: values.shape for name, values in model.given_inputs(inputs).items()}
    problem = Problem(model, "result", known, outputs, schedule.t0, dt)
    problem.opening = Timeline.of([schedule.t0], {name: np.ones((1, *shape)) for name, shape in known.items()})
    own = _fingerprint(problem)
    for name in [*saved, *own]:
        a, b = saved.get(name, [math.inf]), own.get(name, [])
        if len(a) != len(b) or not np.allclose(a, b, rtol=1e-9, atol=0, equal_nan=True):
            raise unusable(path, f"it was saved with another model, which differs in its {name}. {remedy}")
    return Checkpoint(problem, method, schedule, with_cov, state)
