"""Weekly CO2 at Mauna Loa, with its dates and blanks: a fitted trend and season, a smoothed plot and a forecast."""

from pathlib import Path

import numpy as np
import pandas as pd

import driftwell as dw

co2 = pd.read_csv(Path(__file__).parent / "data/co2.csv", parse_dates=["date"], index_col="date")
rates = np.zeros((6, 6))  # a level with its growth, and cycles of a year and of half a year
rates[[0, 2, 3, 4, 5], [1, 3, 2, 5, 4]] = 1, 2 * np.pi, -2 * np.pi, 4 * np.pi, -4 * np.pi
model = dw.Model(
    lambda x: rates @ x,
    dim=6,
    noise=dw.White(lambda level=0.3, growth=0.1, season=0.1: np.array([level, growth, *[season] * 4]) ** 2),
    observe=lambda x: x[0] + x[2] + x[4],
    obs_noise=dw.Independent(lambda error=0.5: error**2),
    names=["trend", "growth", "annual", "annual_lead", "half", "half_lead"],
)
given = {"prior": dw.Gaussian([315, 1, 0, 0, 0, 0], 25), "time_unit": "365.25D"}
fit = dw.fit(model, co2.index, co2, free=dict.fromkeys(model.params, (0, np.inf)), **given)
post = dw.smooth(fit.model, co2.index, co2, **given)
now = dw.OnlineFilter(fit.model, prior=dw.Gaussian(post.mean[-1], post.cov[-1]), t0=co2.index[-1], time_unit="365.25D")
ahead = now.forecast(pd.date_range(co2.index[-1], "2012", freq="7D"))

panels = post.plot(outputs="co2", states=["growth", "annual"])
ahead.plot(ax=panels, outputs=0, states=["growth", "annual"])
panels[0].figure.savefig("mauna_loa.png")
post.plot("innovations")[0].figure.savefig("mauna_loa_innovations.png")
print(fit.summary())
