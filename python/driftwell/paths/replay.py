"""What would slow every run, or fill memory, is found on demand by running the same paths again."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._support.checks import Array
from .._support.resources import require_memory
from .job import Job, run_jobs


@dataclass
class Replay:
    jobs: list[Job]
    is_swept: bool
    counted: Any
    """The events since the row before, if the first run counted them."""

    def _check(self, name: str) -> None:
        if self.jobs[0].method == "tau":
            raise AttributeError(f'{name} needs single events, and method="tau" leaps. Add a state that counts them.')

    def counts(self) -> Any:
        self._check("event_counts")
        if self.counted is None:
            first = self.jobs[0]
            entries = (
                self.jobs[-1].values.stop * first.total * len(first.timeline.times) * first.model.jumps.count_of_events
            )
            require_memory(16.0 * entries, "event_counts", "Use fewer paths or saved times.")
            self.counted = run_jobs([replace(job, counts=True) for job in self.jobs], None, None).arrays["counts"]
        return self.counted.cumsum(axis=2)[slice(None) if self.is_swept else 0]

    def table(self) -> Any:
        self._check("event_times")
        total = int(self.counts()[..., -1, :].sum())
        require_memory(120.0 * total, f"The table of {total:,} events", "Use fewer paths, or event_counts.")
        parts: list[Array] = []
        for job in self.jobs:
            replace(job, counts=False, listed=parts)(None)
            parts[-1][:, 0] += job.values.start * job.total
        rows = np.concatenate(parts)
        paths, events, times = rows[rows[:, 0].argsort(kind="stable")].T
        values, paths = np.divmod(paths.astype(int), self.jobs[0].total)
        columns = {"sweep": values} if self.is_swept else {}
        columns |= {"path": paths, "event": events.astype(int), "time": times}
        return np.rec.fromarrays(list(columns.values()), [(name, column.dtype) for name, column in columns.items()])
