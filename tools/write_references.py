"""Writes examples/data/nonlinear.npz, in about ten minutes: python tools/write_references.py"""

import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
sys.path += [str(ROOT / "bench"), str(ROOT / "examples")]

from nonlinear_cases import AHEAD, CASES, REFERENCES, ROWS, Case  # noqa: E402

from baselines.bootstrap import bootstrap, compiled, draw_prior  # noqa: E402

PARTICLES = 1_000_000


def rows_of(case: Case, move: object, rng: np.random.Generator) -> np.ndarray:
    """With a gap of five rows, and a tenth of the others missing."""
    x, seen = draw_prior(case, 1, rng), []
    for t in case.times[:ROWS]:
        seen.append(case.observe(x[0], t))
        move(x, t, case.substeps, rng)
    seen = np.array(seen)
    y = {
        "norm": lambda: rng.normal(seen, case.error),
        "t": lambda: seen + case.error * rng.standard_t(4, seen.shape),
        "poisson": lambda: rng.poisson(seen) + 0.0,
        "volatility": lambda: rng.normal(0, seen),
    }[case.law]()
    y[20:25] = y[1:][rng.random(ROWS - 1) < 0.1] = np.nan
    return y % case.period if case.period else y


def traced_back(history: list) -> np.ndarray:
    """The smoothed moments, from the ancestors of the last particles."""
    weights, moments = history[-1][1], []
    for points, _, parents in history[::-1]:
        mean = weights @ points
        moments.append([mean, np.sqrt(weights @ (points - mean) ** 2)])
        weights = weights if parents is None else np.bincount(parents, weights, len(weights))
    return np.array(moments[::-1]).transpose(1, 0, 2)


if __name__ == "__main__":
    stored = {}
    for seed, (name, case) in enumerate(CASES.items()):
        functions, history = compiled(case), []
        y = rows_of(case, functions[0], np.random.default_rng(seed))
        padded = np.pad(y, ((0, AHEAD), (0, 0)), constant_values=np.nan)
        moments, total = bootstrap(case, functions, padded, PARTICLES, case.substeps, seed, history)
        found = {"y": y, "filtered": moments[:, :ROWS], "forecast": moments[:, ROWS:], "log_likelihood": total}
        found["smoothed"] = traced_back(history[:ROWS])
        stored |= {f"{name}/{kind}": values for kind, values in found.items()}
        print(name, total, flush=True)
    np.savez_compressed(REFERENCES, **stored)
