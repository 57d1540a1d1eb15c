"""Section 4.2 of the BTN paper: 20 noisy values of x^3, fitted by MF-BTN and by SP-BTN."""

import matplotlib.pyplot as plt
import numpy as np

import tnbayes as tb
from tnbayes.features import Polynomial
from tnbayes.inference import MeanField, Structured

generator = np.random.default_rng(0)
x = generator.uniform(-4, 4, 20)
y = x**3 + generator.normal(0, 3, 20)
grid = np.linspace(-6, 6, 200)

figure, axes = plt.subplots(1, 2, figsize=(9, 4), sharey=True, layout="constrained")
models = {"MF-BTN": (5, MeanField()), "SP-BTN": (2, Structured(mean_rank=10))}
for ax, (name, (rank, inference)) in zip(axes, models.items(), strict=True):
    model = tb.BTNRegressor(rank, Polynomial(4, unit_norm=False), inference, random_state=0).fit(x[:, None], y)
    cubic = model.coefficient([3])
    lower, upper = cubic.interval
    print(f"{name}: coefficient of x^3 = {cubic.mean:.2f} +- {cubic.std:.2f}, 95% interval {lower:.2f} to {upper:.2f}")

    mean, std = model.predict(grid[:, None], return_std=True)
    ax.fill_between(grid, mean - 3 * std, mean + 3 * std, color="0.85", label="3 standard deviations")
    ax.plot(grid, grid**3, "C0", label="true function")
    ax.plot(grid, mean, "C2", label="predictive mean")
    ax.plot(x, y, "kx", label="training rows")
    ax.set(title=name, xlabel="x", ylim=(-150, 150))
axes[0].legend()
figure.savefig("cubic_toy.png", dpi=120)
print("Saved cubic_toy.png")
