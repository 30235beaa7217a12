"""DAPPER and `particles`, set up to do the filtering alone: neither gathers its usual diagnostics."""

import contextlib
import importlib.util
import io

import numpy as np

# `particles` runs on NumPy 2 but asks for NumPy 1, so no extra can name it: pip install --no-deps particles
HAS_PARTICLES = importlib.util.find_spec("particles") is not None


class _Means:
    """Stands in for DAPPER's statistics, which would take longer than its filter."""

    def __init__(self, rows, dim):
        self.means = np.empty((rows, dim))
        self.trHK = np.empty(rows)

    def assess(self, step, row=None, stage=None, E=None):
        if row is not None and stage in (None, "s"):
            self.means[row] = E.mean(axis=0)

    def new_series(self, *_):
        pass

    write = new_series


def dapper(name, members, y, dt, steps, variance, **options):
    """A run of the method `name` on a fully observed Lorenz-63, or else Lorenz-96, which returns the means."""
    with contextlib.redirect_stdout(io.StringIO()):
        from dapper import da_methods, mods
        from dapper.mods import Lorenz63, Lorenz96
        from dapper.tools import localization, progressbar

    progressbar.disable_progbar = True
    size, dim = members.shape
    outputs = mods.partial_Id_Obs(dim, np.arange(dim))
    outputs |= {"noise": variance, "localizer": localization.nd_Id_localization((dim,), (2,))}
    model = mods.HiddenMarkovModel(
        {"M": dim, "model": (Lorenz63 if dim == 3 else Lorenz96).step, "noise": 0},
        outputs,
        mods.Chronology(dt, dko=steps, Ko=len(y) - 1, BurnIn=0),
        mods.RV(dim, func=lambda _: members.copy()),
    )
    method = getattr(da_methods, name)(N=size, **options)

    def run():
        method.stats = _Means(len(y), dim)
        type(method).assimilate.__wrapped__(method, model, None, y)
        return method.stats.means

    return run


def particles(start, move, log_likelihood, y, size, smoothing=False):
    """A bootstrap filter as a rival, if `particles` is there. Its run returns the means and the log-likelihood.

    `start(size)` draws the particles, one a row, and `move(x)` takes them to the next row of `y`.
    """
    if not HAS_PARTICLES:
        return {}
    import particles

    class Bootstrap(particles.FeynmanKac):
        def M0(self, size):
            return start(size)

        def M(self, row, x):
            return move(x)

        def logG(self, row, before, x):
            return log_likelihood(x, y[row])

    def run():
        mean = particles.collectors.Moments(mom_func=lambda weights, x: weights @ x)
        smc = particles.SMC(Bootstrap(len(y)), size, collect=None if smoothing else [mean], store_history=smoothing)
        smc.run()
        if smoothing:
            lines = smc.hist.compute_trajectories()
            return np.array([smc.W @ x[line] for x, line in zip(smc.hist.X, lines)]), smc.logLt
        return np.array(smc.summaries.moments), smc.logLt

    return {"particles": run}
