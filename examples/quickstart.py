"""Predict the progress of diabetes, with intervals, from the table that scikit-learn ships (Efron et al. 2004)."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

import tnbayes as tb

X, y = load_diabetes(return_X_y=True, scaled=False)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

model = tb.BTNRegressor(random_state=0).fit(X_train, y_train)
mean = model.predict(X_test)
lower, upper = model.predict_interval(X_test, coverage=0.95)

print(f"Test RMSE: {np.sqrt(np.mean((mean - y_test) ** 2)):.1f} (the target's standard deviation is {y.std():.1f})")
print(f"95% intervals cover {np.mean((lower <= y_test) & (y_test <= upper)):.0%} of the test rows")

order = np.argsort(mean)
figure, ax = plt.subplots(layout="constrained")
ax.fill_between(range(len(order)), lower[order], upper[order], alpha=0.25, label="95% interval")
ax.plot(mean[order], label="prediction")
ax.plot(y_test[order], "k.", label="observed")
ax.set(xlabel="test rows, by prediction", ylabel="disease progression")
ax.legend()
figure.savefig("quickstart.png", dpi=120)
print("Saved quickstart.png")
