"""Does free energy pick a good order? Its choice and that of `choose_order`, scored against the true states."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from stored_cases import FAMILIES, load

import driftwell as dw

ORDERS, ROWS = range(1, 7), 400
SETTINGS = {"rate": 1, "lookahead": "centred"}
warnings.filterwarnings("ignore", ".*Hessian is singular")  # at order 1, whose error bars are not used here

figure, axes = plt.subplots(figsize=(8, 5), layout="constrained")
print("case | best order | by choose_order | its RMSE over the best | by free energy | its RMSE over the best")
for name in FAMILIES:
    case = load(name, ROWS)
    choice = dw.choose_order(
        case.model(), case.t, case.y, prior=case.prior(), orders=ORDERS, method=dw.Generalised(1, **SETTINGS)
    )
    errors = np.full(len(ORDERS), np.inf)
    for k in np.flatnonzero(np.isfinite(choice.distance)):
        errors[k] = case.rmse(case.filter(dw.Generalised(ORDERS[k], **SETTINGS)).mean)
    picks = ORDERS.index(choice.order), choice.free_energy.argmin()
    print(name, ORDERS[errors.argmin()], *(f"{ORDERS[k]} | {errors[k] / errors.min():.2f}" for k in picks), sep=" | ")
    (line,) = axes.semilogy(ORDERS, errors, label=name)
    for k, marker in zip(picks, "ox"):
        axes.plot(ORDERS[k], errors[k], marker, color=line.get_color(), markersize=9, fillstyle="none")
axes.set(xlabel="order", ylabel="RMSE", title="Circles: choose_order. Crosses: least free energy.")
axes.legend(ncols=2)
figure.savefig("choosing_order.png")
