"""Active inference: an agent holds a noisy pendulum at an angle that changes, with a torque that is limited."""

import matplotlib.pyplot as plt
import numpy as np

import driftwell as dw

world = dw.Model(
    lambda x, torque: [x[1], torque - np.sin(x[0]) / 4 - x[1] / 8],
    dim=2,
    inputs=["torque"],
    noise=dw.White([0, 4e-4]),
    obs_noise=dw.Independent(1e-5),
)
kernel = dw.kernels.Gaussian(0.5)
mind = dw.Model(
    lambda x, angle: [x[1], (angle - x[0]) / 8 - x[1] / 2],
    dim=2,
    causes={"angle": dw.Coloured(1 / 64, kernel)},
    noise=dw.Coloured(1 / 16, kernel),
    obs_noise=dw.Coloured(1 / 16, kernel),
)
times = np.arange(0, 120, 0.25)
goal = np.select([times < 40, times < 80], [1.0, -0.5], 2.0)
agent = dw.Agent(mind, actions={"torque": (-0.3, 0.3)}, gain=16)
run = dw.act(agent, world, 0, times, prior=0, goals={"angle": goal}, paths=1000, seed=0)
print(f"At the end the angle is {run.x[:, -1, 0].mean():.3f} +- {run.x[:, -1, 0].std():.3f}, for a goal of 2")

figure, (angles, torques) = plt.subplots(2, 1, figsize=(10, 6), sharex=True, layout="constrained")
for panel, values in ((angles, run.x[..., 0]), (torques, run.actions["torque"])):
    panel.fill_between(times, *np.quantile(values, [0.05, 0.95], axis=0), alpha=0.3, label="90% of 1,000 loops")
    panel.plot(times, values[0], linewidth=1, label="one loop")
angles.step(times, goal, "k--", where="post", linewidth=1, label="goal")
angles.set(ylabel="angle")
torques.set(xlabel="t", ylabel="torque")
figure.legend(*angles.get_legend_handles_labels(), loc="outside lower center", ncols=3)
figure.savefig("closed_loop.png")
