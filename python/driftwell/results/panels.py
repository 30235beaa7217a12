"""The result of filtering or smoothing a panel."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
lazy import pandas as pd

from .._support.checks import Array
from .._support.optional import require
from .._support.pickling import Versioned
from .estimates import Posterior


class PanelPosterior(Mapping[Any, Posterior], Versioned):
    """A mapping from each series' label to its `Posterior`, in the panel's order."""

    def __init__(self, by: tuple[str, ...], results: dict[Any, Posterior]) -> None:
        self._by, self._results = by, results

    @property
    def labels(self) -> tuple[Any, ...]:
        """Those of the series."""
        return tuple(self._results)

    @property
    def log_likelihood(self) -> Array:
        """Shape `(series,)`."""
        return np.array([result.log_likelihood for result in self._results.values()])

    def to_pandas(self, *quantities: str) -> pd.DataFrame:
        """A long table: those of the series one below another, under an index of the label and the time."""
        pandas = require("pandas", "to_pandas()")
        return pandas.concat({label: result.to_pandas(*quantities) for label, result in self.items()}, names=self._by)

    def __getitem__(self, label: Any) -> Posterior:
        if label not in self._results:
            raise KeyError(f"There is no series {label!r}. The labels begin {list(self.labels[:5])}.")
        return self._results[label]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        return f"PanelPosterior({len(self):,} series, log_likelihood={self.log_likelihood.sum():.6g} in all)"
