"""The MTTKRPs of ALS sweeps over dense tensors, by the multi-sweep dimension tree (Ma and Solomonik 2021).

One pass over the tensor sums out a group of modes. What is left serves every update until one of that group changes,
within the sweep or in the next: at best, N / (N - 1) passes a sweep in place of N.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from tnbayes.backend import Array, namespace, require_memory
from tnbayes.backend.threads import Workers
from tnbayes.kernels import form_for

# The planner's costs, in multiply-adds.
_READ = 12  # reading an entry of the tensor
_TRAFFIC = 5  # writing or reading a value of a partial result
_CALL = 1e5  # forming a Khatri-Rao product at all


class _Step(NamedTuple):
    """Sums modes `source[start:stop]` out of the partial result at `depth`, where depth 0 is the tensor."""

    depth: int
    source: tuple[int, ...]
    start: int
    stop: int


class DimensionTree:
    """MTTKRPs of a batch of tensors with the matrices in `columns`, which the caller fills.

    Ask for the `free` modes in turn, sweep after sweep. Between two calls, only the columns of the mode last asked for
    may change; after any other change, call `forget` and start a sweep.

    Args:
        tensors: (B, ...), contiguous in the order of `axes`.
        axes: the modes, from the slowest in memory to the fastest.
        width: the number of columns.
    """

    def __init__(self, tensors: Array, axes: tuple[int, ...], width: int, free: Sequence[int], workers: Workers):
        self._kernels, self._last, self._sweep = form_for("contractions", tensors), free[-1], 0
        (n, *shape), self._workers = tensors.shape, workers
        sweeps, self._repeat, chunk = _plan(tuple(shape), axes, tuple(free), width)
        self.columns = [self._kernels.empty((n, size, width), tensors) for size in shape]
        self._chunks = self.columns
        if chunk < width:  # partial results of full width would dwarf the tensor
            self._chunks = [self._kernels.empty((n, size, chunk), tensors) for size in shape]
        steps = [step for sweep in sweeps for update in sweep for step in update]
        sizes = [0] * (2 + max(step.depth for step in steps))
        for depth, source, start, stop in steps:
            kept = math.prod(shape[mode] for mode in source[:start] + source[stop:])
            sizes[depth + 1] = max(sizes[depth + 1], n * kept * chunk)
        require_memory(sum(sizes) * tensors.itemsize, namespace(tensors), "ALS's workspace", "Use solver='sgd'.")
        self._buffers = [tensors.transpose(0, *(1 + mode for mode in axes)).reshape(-1)]
        self._buffers += [self._kernels.empty((size,), tensors) for size in sizes[1:]]
        self._programs = [dict(zip(free, map(self._bind, sweep), strict=True)) for sweep in sweeps]

    def forget(self) -> None:
        self._sweep = 0

    def mttkrp(self, mode: int) -> Array:
        """(B, size of the mode, width), valid until the next call."""
        calls, result = self._programs[self._sweep][mode]
        if mode == self._last:
            self._sweep = self._sweep + 1 if self._sweep + 1 < len(self._programs) else self._repeat
        if self._chunks is self.columns:
            for call in calls:
                call()
            return result
        whole, chunk = namespace(result).empty_like(self.columns[mode]), result.shape[2]
        for start in range(0, whole.shape[2], chunk):
            part = slice(min(start, whole.shape[2] - chunk), start + chunk)
            for columns, chunks in zip(self.columns, self._chunks, strict=True):
                chunks[...] = columns[..., part]
            for call in calls:
                call()
            whole[..., part] = result
        return whole

    def _bind(self, steps: list[_Step]) -> tuple[list[Callable[[], None]], Array]:
        """The calls of one update, with their arguments ready, and the array in which they leave the result."""
        calls: list[Callable[[], None]] = []
        n, _, width = self._chunks[0].shape
        for depth, source, start, stop in steps:
            parts = source[:start], source[start:stop], source[stop:]
            before, size, after = (math.prod(self._chunks[mode].shape[1] for mode in part) for part in parts)
            factor = self._chunks[source[start]]
            for mode in source[start + 1 : stop]:
                wider = self._kernels.empty((n, factor.shape[1], *self._chunks[mode].shape[1:]), factor)
                calls.append(partial(form_for("khatri_rao", factor).khatri_rao, factor, self._chunks[mode], wider))
                factor = wider.reshape(n, -1, width)
            shape = (n, before, size, after, width)[: 5 if depth else 4]
            operand = self._buffers[depth][: math.prod(shape)].reshape(shape)
            out = self._buffers[depth + 1][: n * before * after * width].reshape(n, before, after, width)
            kernel = self._kernels.contract_partial if depth else self._kernels.contract_tensor
            calls.append(partial(kernel, operand, factor, out, self._workers))
        return calls, out.reshape(n, -1, width)


def memory_order(tensors: Array) -> tuple[Array, tuple[int, ...]]:
    """A batch of tensors and its `axes` for `DimensionTree`. It is copied only if no order of modes is contiguous."""
    axes = tuple(sorted(range(tensors.ndim - 1), key=lambda mode: -tensors.strides[1 + mode]))
    if tensors.transpose(0, *(1 + mode for mode in axes)).flags.c_contiguous:
        return tensors, axes
    require_memory(tensors.nbytes, namespace(tensors), "A contiguous copy of the tensor", "Pass a contiguous one.")
    return namespace(tensors).ascontiguousarray(tensors), tuple(range(tensors.ndim - 1))


@lru_cache(maxsize=256)
def _plan(
    shape: tuple[int, ...], axes: tuple[int, ...], free: tuple[int, ...], width: int
) -> tuple[list[list[list[_Step]]], int, int]:
    """The steps of each update of each sweep, the sweep at which they start to repeat, and the columns in a pass."""
    limit = max(2 * math.prod(shape), 2**17)  # values of workspace
    chunk = min(width, *(limit // max(1, min(_workspace(shape, step) for step in _passes(axes, m))) for m in free))
    if chunk < width:
        chunk = -(-width // -(-width // chunk))  # of even size

    def wait(mode: int, other: int) -> int:
        """How many updates from that of `mode` on see `other` unchanged."""
        return (free.index(other) - free.index(mode)) % len(free) if other in free else len(free)

    def cost(mode: int, step: _Step) -> float:
        group = step.source[step.start : step.stop]
        served = min(wait(mode, other) for other in group) if chunk == width else 1
        traffic = _workspace(shape, step) * max(chunk, 8) * _TRAFFIC * (1 + min(served, 2))
        return (math.prod(shape) * max(chunk, _READ) + traffic + _CALL * (len(group) > 1)) / served

    sweeps: list[list[list[_Step]]] = []
    states, stack = [], list[tuple[int, ...]]()  # the modes that each valid partial result still has
    while stack not in states:
        states.append(stack)
        sweeps.append([])
        for mode in free:
            stack, steps = [kept for kept in stack if mode in kept and len(kept) > 1 and chunk == width], []
            while stack[-1:] != [(mode,)]:
                if stack:
                    at = stack[-1].index(max(set(stack[-1]) - {mode}, key=partial(wait, mode)))
                    step = _Step(len(stack), stack[-1], at, at + 1)
                else:
                    small = [step for step in _passes(axes, mode) if _workspace(shape, step) * chunk <= limit]
                    step = min(small, key=partial(cost, mode))
                steps.append(step)
                stack = [*stack, step.source[: step.start] + step.source[step.stop :]]
            sweeps[-1].append(steps)
    return sweeps, states.index(stack), chunk


def _passes(axes: tuple[int, ...], mode: int) -> Iterator[_Step]:
    """The passes over the tensor that keep a mode. Each sums out modes that are neighbours in memory."""
    for stop in range(len(axes), 0, -1):
        yield from (_Step(0, axes, start, stop) for start in range(stop) if mode not in axes[start:stop])


def _workspace(shape: tuple[int, ...], step: _Step) -> int:
    """Values for each column: the Khatri-Rao product and the partial result, unless they are mere factors."""
    groups = step.source[step.start : step.stop], step.source[: step.start] + step.source[step.stop :]
    return sum(math.prod(shape[mode] for mode in group) for group in groups if len(group) > 1)
