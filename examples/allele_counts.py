"""Infers the strength of selection from allele counts in samples of replicate populations."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import xlogy

import driftwell as dw

SAMPLED = 100
model = dw.Model(
    lambda x, selection=0.04: selection * x * (1 - x),
    dim=1,
    noise=dw.White(diffusion=lambda x, copies=500: np.sqrt(x * (1 - x) / copies)),
    log_likelihood=lambda x, y: xlogy(y, x) + xlogy(SAMPLED - y, 1 - x),
    bounds=(0, 1),
)
generations, start = np.arange(0, 161, 10), dw.Gaussian(0.2, 0.03**2)
truth = dw.simulate(model, start, generations, paths=6, dt=0.1, seed=0).x
counts = np.random.default_rng(0).binomial(SAMPLED, truth)

# A grid gives a smooth likelihood, and keeps an allele that has fixed as an atom at the wall.
options = {"prior": start, "method": dw.GridFilter(dw.Grid(0, 1, 200, walls="absorbing"))}
selected = dw.fit(model, generations, counts, free={"selection": (-0.5, 0.5)}, params={"selection": 0.01}, **options)
neutral = dw.filter(model, generations, counts, params={"selection": 0}, **options)
print(selected.summary(), dw.compare({"selection": selected, "drift alone": neutral}), sep="\n\n")

estimate = dw.smooth(selected.model, generations, counts, **options)
figure, axes = plt.subplots(2, 3, figsize=(12, 6), sharex=True, sharey=True, layout="constrained")
for k, panel in enumerate(axes.flat):
    band = np.clip(estimate.mean[k] + 1.645 * estimate.std[k] * [-1, 1], 0, 1)
    panel.fill_between(generations, *band.T, alpha=0.3, label="90% interval")
    panel.plot(generations, truth[k], "k--", label="truth")
    panel.plot(generations, counts[k] / SAMPLED, "C1.", label="samples")
axes[0, 0].legend()
figure.supxlabel("generation")
figure.supylabel("allele frequency")
figure.suptitle(f"Selection {selected.params['selection']:.4f} ± {selected.std['selection']:.4f}; the truth is 0.04")
figure.savefig("allele_counts.png")
