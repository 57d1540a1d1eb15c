"""Complete TensorLy's Indian Pines image from a tenth of its cells, and score new rows of it. Needs TensorLy."""

import numpy as np
from tensorly.datasets import load_indian_pines

import tnbayes as tb

image = load_indian_pines().tensor  # rows x columns x wavelengths
known, new = image[::2], image[1::2]
generator = np.random.default_rng(0)


def error(model, truth):
    return np.linalg.norm(model - truth) / np.linalg.norm(truth)


cp = tb.non_negative_parafac(known, 10, mask=generator.random(known.shape) < 0.1, tol=1e-6, random_state=0)
print(f"{cp.stop_reason} Error on the observed cells: {cp.errors[-1]:.4f}; on all: {error(cp.to_tensor(), known):.4f}")

scores = tb.project(cp, new, mode=0, mask=generator.random(new.shape) < 0.1)
print(
    f"Error on rows that the fit never saw: {error(tb.cp_to_tensor((cp.weights, [scores, *cp.factors[1:]])), new):.4f}"
)
