"""`tnbayes.kernels.elbo` as a CUDA graph: five launches a step for the mean field, and nine if structured."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate

import numpy as np

from tnbayes.backend import Array, move, namespace
from tnbayes.backend.cuda import blocks, program, repeat
from tnbayes.backend.threads import Workers
from tnbayes.kernels import formulas
from tnbayes.kernels.elbo import Objective, Parameters
from tnbayes.kernels.gpu.formulas import as_cuda
from tnbayes.kernels.gpu.products import Product

_FORMULAS = as_cuda(formulas.adam) + as_cuda(formulas.multiply_moments) + as_cuda(formulas.multiply_moments_back)
_ROW_BLOCKS = 512  # that share out the rows of a batch


def can_fuse(shape: tuple[int, int, int], batch_size: int) -> bool:
    """A thread holds five numbers a column, and indices have 32 bits."""
    n_columns, dim, rank = shape
    return n_columns <= 128 and max(8 * n_columns * dim * rank, batch_size * max(rank, dim, 4 * n_columns)) < 2**31


class FusedSteps:
    """The CUDA form of `ArraySteps`, for the exact gradient."""

    def __init__(self, q: Parameters, shape: tuple[int, int, int], batch_size: int, workers: Workers) -> None:
        xp, (p, d, r), b, m = namespace(q.flat), shape, batch_size, len(q.component_factor)
        planes, empty = p if m else 2 * p, partial(xp.empty, dtype=q.flat.dtype)
        self._q, self._old, self.moments = q, empty(len(q.flat)), xp.zeros((4, len(q.flat)), dtype=q.flat.dtype)
        self.added_gradient, self.slowness = self.moments[2], self.moments[3]
        self._design, self._rows = empty((planes, d, b)), empty((2 * p + 2) * b + 1)
        self._dense = self._shift = empty(p * d * (m + 1) + r if m else (planes, d, r))
        self._d_u, self._d_rows, self._totals = empty((p, b)), empty(p * d), empty((min(b, _ROW_BLOCKS), 2 * r + 2))
        self._before, self._after = [], []
        if m:
            pairs, components = self._dense[: p * d * m].reshape(1, -1, m), q.like(self._old).component_factor[None]
            self._before = [Product(pairs, components)]
            self._shift = self._before[0].out.reshape(p, d, r)
        self._forward = Product(self._design.transpose(0, 2, 1), self._shift)
        self._backward = Product(self._design, self._forward.out[0], split=True)
        sizes = {"P": p, "D": d, "R": r, "M": m, "B": b, "Count": len(q.flat), "PairParts": 0, "ComponentParts": 0}
        if m:
            d_shift = self._backward.out[0].reshape(1, p * d, r)
            operands = (d_shift, components.transpose(0, 2, 1)), (pairs.transpose(0, 2, 1), d_shift)
            self._after = [Product(*pair, split=True) for pair in operands]
            sizes |= {"PairParts": len(self._after[0].out), "ComponentParts": len(self._after[1].out)}
        starts = accumulate((view.size for view in q[1:]), initial=0)
        sizes |= {f"{name.title().replace('_', '')}At": at for name, at in zip(q._fields[1:], starts, strict=False)}
        self._launch = program(xp, __file__, _FORMULAS, T=q.flat.dtype, WeightParts=len(self._backward.out), **sizes)

    def __call__(self, objective: Objective, batches: np.ndarray, rates: np.ndarray) -> Array:
        xp, q, old, rows, dense = namespace(self._old), self._q, self._old, self._rows, self._dense
        (p, d), m, r, b = objective.prior_mean.shape, len(q.component_factor), len(q.weights), batches.shape[1]
        *table, precision = map(xp.ascontiguousarray, objective[:5])
        step, error = xp.zeros((), dtype=np.int64), xp.zeros(())
        course = move(np.ascontiguousarray(batches), xp, np.int64), move(rates, xp, old.dtype), step
        optimiser, sums = (old, q.flat, self.moments, rows), (self._d_u, self._totals)

        def phase(name: str, threads: int, *arguments: object, block: int = 256) -> Callable[[], None]:
            return partial(self._launch, name, blocks(threads, block), block, *arguments)

        width, noise = min(256, 32 * blocks(r, 32)), float(objective.noise_precision)
        threads = 256 * blocks(p * b, 32) + max(len(old), p * d * m)
        launches = [phase("prepare", threads, *table, *course, q.flat, old, self._design, rows, dense)]
        launches += [*self._before, self._forward]
        threads, values = len(self._totals) * width, self._forward.out
        launches += [phase("differentiate", threads, old, rows, dense, noise, values, *sums, step, block=width)]
        threads = 256 * (p * d * (m > 0) + blocks(2 * r + 2, 8)) + self._shift.size
        inputs = self._design, dense, self._shift, *sums, len(self._totals), precision, float(objective.kl_weight)
        outputs = self._backward.out, self._d_rows, error
        launches += [self._backward, phase("combine", threads, *optimiser, *inputs, *outputs), *self._after]
        if m:
            gradients = *(product.out for product in self._after), self._d_rows
            launches += [phase("pull_back", 32 * (p + d) * (m + 1) + m * r, *optimiser, *gradients)]
        repeat(xp, launches, len(rates))
        return error
