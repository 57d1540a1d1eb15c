"""The candidates' weights: the exact minimum of `l . gram l / 2 - right . l`, plus a penalty. K is tiny."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, nnls

PENALTIES = ("ridge", "l1", "unit_norm")


class Penalty(NamedTuple):
    """`beta |l|^2 / 2`, `beta |l|_1`, or the constraint `|l| <= 1`; each with or without the constraint `l >= 0`."""

    kind: str = "unit_norm"
    beta: float = 0.0
    non_negative: bool = False

    def __call__(self, lambdas: np.ndarray) -> float:
        if self.kind == "unit_norm":
            return 0.0
        return self.beta * float(lambdas @ lambdas / 2 if self.kind == "ridge" else np.abs(lambdas).sum())

    def minimise(self, gram: np.ndarray, right: np.ndarray) -> np.ndarray:
        values, vectors = np.linalg.eigh(gram)
        if min(values[-1], np.abs(right).max()) < 1e-100:  # nothing is left to fit, or nothing to fit it with
            return np.zeros(len(right))
        values = np.maximum(values, 1e-14 * values[-1])  # candidates can be alike to rounding
        along = right @ vectors
        unit = math.sqrt(along @ (along / values))  # no solution's function is larger

        def ridge(beta: float) -> np.ndarray:
            if self.non_negative:
                return _non_negative((vectors * np.sqrt(values + beta)).T, right, unit)
            return vectors @ (along / (values + beta))

        if self.kind == "ridge":
            return ridge(self.beta)
        if self.kind == "l1":
            root = (vectors * np.sqrt(values)).T
            if self.non_negative:
                return _non_negative(root, right - self.beta, unit)
            parts = _non_negative(
                np.concatenate([root, -root], axis=1), np.concatenate([right, -right]) - self.beta, unit
            )
            return parts[: len(right)] - parts[len(right) :]
        # On the sphere, the minimum is that of a ridge. Its norm falls with beta, and is below 1 from |right| on.
        low, high = math.log(1e-16 * values[-1]), math.log(2 * np.linalg.norm(right))
        if np.linalg.norm(free := ridge(math.exp(low))) <= 1:
            return free
        return ridge(math.exp(brentq(lambda log_beta: np.linalg.norm(ridge(math.exp(log_beta))) - 1, low, high)))


def _non_negative(root: np.ndarray, right: np.ndarray, unit: float) -> np.ndarray:
    """The minimum of `|root x|^2 / 2 - right . x` over x >= 0, where `|root x| <= unit` and root may be singular.

    Its dual is a least-distance problem, which is one non-negative least squares (Lawson and Hanson, chapter 23).
    """
    matrix = np.concatenate([root, right[None] / unit])
    solution = nnls(matrix, np.arange(len(matrix)) == len(root), maxiter=100 * len(right))[0]
    return solution * (unit / (1 - matrix[-1] @ solution))
