"""Likelihoods from runs of any filter."""

import functools
import itertools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._support.checks import Array
from .._support.executor import MOST_PIECES, Progress, run_pieces
from ..errors import NumericalError
from ..filters.batch import Batch, Request
from ..filters.default import Run, settled_choice
from ..filters.generalised import Generalised
from ..filters.kalman import Kalman
from ..filters.method import Method, RandomMethod
from ..filters.mixture import Mixture
from .engine import Engine
from .setup import Setup

_WORK_FACTOR, _SPARE_WORK = 30, 2000
"""A trial may cost so many times as much as the last point that a search moved to, and a fifth of a second more."""
_WORK_FOR_A_THREAD = 10
_SEED_STRIDE = 1 << 32 | 1


class _Task(NamedTuple):
    values: Array
    batch: int
    series: int | None
    scripts: Any
    method: Method


class Runs(Engine):
    """With `fresh` streams, a random method gives an independent estimate each time."""

    setup: Setup

    def __init__(self, setup: Setup, method: Method, *, fresh: bool = False, finer_kernels: bool = False) -> None:
        self.setup, self.method, self.is_noisy, self._finer_kernels = (
            setup,
            settled_choice(method),
            fresh,
            finer_kernels,
        )
        self.adapts = isinstance(method, Mixture | Generalised)
        self.is_smooth = self.adapts or (setup.equations.is_linear and isinstance(self.method, Kalman))
        self.resolution = 1e-2 if self.adapts else Engine.resolution if setup.equations.is_linear else 1e-4
        self.is_budgeted, self.work = False, 0

    def check(self, values: Array) -> float:
        """The value, or the error that says why there is none."""
        self.evaluations += 1
        runs = [self._run(_Task(values, k, None, None, self.method), None) for k in range(len(self.setup.batches))]
        self.work = 1 + max(run.work for run in runs)
        return float(sum(run.arrays["log_density"].sum() for run in runs))

    def values(self, sets: Array, series: Any = None) -> Array:
        if series is None:
            return self.nearby(None, sets)
        is_panel = len(self.setup.batches) > 1
        tasks = [
            _Task(values, k * is_panel, None if is_panel else k, None, self._method())
            for values, k in zip(sets, series.tolist())
        ]
        return np.array([total for total, *_ in self._results(tasks)])

    def centred(self, centre: Array) -> tuple[float, Any]:
        totals, scripts, work = zip(
            *self._results(self._tasks(centre[None], [[]] * len(self.setup.batches) if self.adapts else None))
        )
        return sum(totals), (scripts, 1 + max(work))

    def nearby(self, decisions: Any, sets: Array) -> Array:
        scripts, self.work = decisions or (None, self.work)
        totals = [total for total, *_ in self._results(self._tasks(sets, scripts))]
        return np.reshape(totals, (len(sets), len(self.setup.batches))).sum(axis=1)

    def _method(self) -> Method:
        self.evaluations += 1
        if not self.is_noisy:
            return self.method
        assert isinstance(self.method, RandomMethod) and self.method.seed is not None
        return replace(self.method, seed=(self.method.seed + self.setup.seed * _SEED_STRIDE + self.evaluations) % 2**64)  # type: ignore[type-var]

    def _tasks(self, sets: Array, scripts: Any) -> list[_Task]:
        numbers, methods = range(len(self.setup.batches)), [self._method() for _ in sets]
        return [
            _Task(values, k, None, scripts and scripts[k], method)
            for values, method in zip(sets, methods)
            for k in numbers
        ]

    def _results(self, tasks: list[_Task]) -> list[tuple[float, Any, int]]:
        executor, threads = self.setup.executor, self.setup.threads
        if executor is not None and len(tasks) == 1:
            return [self._tried(tasks[0], threads, executor)]
        is_shared = executor is None and len(tasks) >= threads and self.work >= _WORK_FOR_A_THREAD
        size = max(math.ceil(len(tasks) / MOST_PIECES), 1)
        pieces = [tasks[k : k + size] for k in range(0, len(tasks), size)]
        work = functools.partial(_run_tasks, self, 1 if is_shared else threads)
        return list(
            itertools.chain.from_iterable(run_pieces(work, pieces, executor, None, threads if is_shared else 1))
        )

    @np.errstate(all="ignore")
    def _tried(
        self, task: _Task, threads: int, executor: Any = None, progress: Progress = None
    ) -> tuple[float, Any, int]:
        most = _WORK_FACTOR * self.work + _SPARE_WORK if self.is_budgeted and self.work else None
        try:
            run = self._run(task, most, threads, executor, progress)
        except ArithmeticError, ValueError:
            return -math.inf, None, 0
        total, scripts = float(run.arrays["log_density"].sum()), run.arrays.get("scripts")
        return total if math.isfinite(total) else -math.inf, None if scripts is None else list(scripts), run.work

    def _run(
        self, task: _Task, most_work: int | None, threads: int = 0, executor: Any = None, progress: Progress = None
    ) -> Run:
        if not np.isfinite(task.values).all():
            raise NumericalError("A parameter is not finite.")
        batch = self.setup.batch_at(task.batch, task.values)
        batch.method, batch.threads = task.method, threads or batch.threads
        batch.problem.has_finer_kernels = self._finer_kernels
        batch = batch if task.series is None else batch.part(range(task.series, task.series + 1))
        return self._filtered(batch, task.scripts, most_work, executor, progress)

    def _filtered(self, batch: Batch, scripts: Any, most_work: int | None, executor: Any, progress: Progress) -> Run:
        return batch.run(executor, progress, Request(scripts=scripts, most_work=most_work))


def _run_tasks(runs: Runs, threads: int, tasks: list[_Task], progress: Progress) -> list[tuple[float, Any, int]]:
    return [runs._tried(task, threads, None, progress) for task in tasks]
