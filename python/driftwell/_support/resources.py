"""Threads, memory and the progress bar of one call."""

import contextlib
import functools
import math
import os
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

lazy import psutil
lazy from tqdm.auto import tqdm

from . import cgroups, checks
from .executor import Progress

_ALWAYS_FITS = 1 << 26
_QUIET_SECONDS = 1.0
_NO_BAR = contextlib.nullcontext()


_processor_quota = functools.cache(cgroups.processors)


def thread_count(threads: Any) -> int:
    """None means every core that this process may use."""
    if threads is not None:
        return checks.whole_number(threads, "threads", 1, 1024)
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return math.ceil(min(cores, _processor_quota()))


def available_memory() -> float:
    available = min(psutil.virtual_memory().available, cgroups.free_memory())
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for limit, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (cap := process.rlimit(limit)[0]) != psutil.RLIM_INFINITY:
                available = min(available, cap - taken)
    return max(available, 0)


def require_memory(size: float, what: str, remedy: str, *counts: int) -> None:
    """Refuses `size` bytes up front, since the system would grant them lazily and then kill the process.

    The `counts` are formatted into `what`.
    """
    if size > _ALWAYS_FITS and size > (available := available_memory()):
        what = what.format(*counts) if counts else what
        raise ValueError(
            f"{what} would need {size / 1e9:,.1f} GB of memory, but {available / 1e9:,.1f} GB is free. {remedy}"
        )


def _is_watched() -> bool:
    try:
        return "ipykernel" in sys.modules or sys.stderr.isatty()
    except AttributeError, ValueError:  # sys.stderr is None, a logger's stand-in, or closed
        return False


def progress_bar(progress: bool | None, label: str) -> contextlib.AbstractContextManager[Progress]:
    """Gives a function of the fraction done, or None. By default the bar appears only where someone can watch it,
    and only once the work has proved long, so a quick call does not even import tqdm."""
    if progress is not None:
        checks.instance_of(progress, "progress", bool, type(None))
    return _shown(progress, label) if progress or (progress is None and _is_watched()) else _NO_BAR


@contextlib.contextmanager
def _shown(progress: bool | None, label: str) -> Iterator[Progress]:
    bar: Any = None
    due = time.monotonic() + (0 if progress else _QUIET_SECONDS)

    def report(fraction: float) -> None:
        nonlocal bar
        done = min(round(1000 * fraction), 1000)
        if bar is None and time.monotonic() >= due:
            layout = "{l_bar}{bar}| {elapsed}<{remaining}"
            with warnings.catch_warnings(action="ignore"):  # in a notebook without widgets, the text bar will do
                bar = tqdm(total=1000, initial=done, desc=label, bar_format=layout, leave=bool(progress))
        if bar is not None:
            bar.update(max(done - bar.n, 0))

    try:
        report(0)
        yield report
        if bar is not None:
            report(1)
    finally:
        if bar is not None:
            bar.close()
