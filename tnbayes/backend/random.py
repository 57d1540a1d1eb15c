"""Counter-based random numbers: the same values on either device, on any shard of rows, and after a restart."""

import math
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, Self

import numpy as np

from tnbayes.backend.arrays import Array, namespace, scipy_module
from tnbayes.backend.cuda import blocks, program

type Seed = Any
"""None, an integer, or NumPy's `SeedSequence`, `BitGenerator`, `Generator` or `RandomState`."""


@dataclass(frozen=True)
class Stream:
    """An endless sequence of random values, each a function of the key, the stream's address and its position.

    A stream has no state: asking twice gives the same values. For new ones, go to another address with `at`.
    Every transform inverts a distribution function, so position n always uses word n, whatever the parameters.
    """

    key: tuple[int, int]
    chain: int = 0
    step: int = 0
    purpose: int = 0

    @classmethod
    def from_seed(cls, random_state: Seed) -> Self:
        """The first stream of a seed. A generator is advanced, as if drawn from."""
        try:
            if isinstance(random_state, np.random.RandomState):
                random_state = random_state.randint(2**32, size=4, dtype=np.uint32)
            key = np.random.default_rng(random_state).integers(2**64, size=2, dtype=np.uint64)
        except (TypeError, ValueError) as error:
            raise type(error)(
                f"random_state must be None, a non-negative integer or a NumPy generator, got {random_state!r}."
            ) from None
        return cls((int(key[0]), int(key[1])))

    def at(self, **address: int) -> Self:
        """The independent stream with another `chain`, `step` or `purpose`."""
        return replace(self, **address)  # type: ignore[arg-type]

    def host(self) -> np.random.Generator:
        """A NumPy generator on this stream, for small draws."""
        return np.random.Generator(self._philox(0))

    def uniform(self, shape: tuple[int, ...], xp: ModuleType = np, *, start: int = 0) -> Array:
        """The float64 values in (0, 1), ends excluded, from position `start` on."""
        if xp is not np:
            return self._on_gpu(xp.empty(shape), start, is_normal=False)
        first, skip = divmod(start, 4)
        words = self._philox(first).random_raw(skip + math.prod(shape))[skip:]
        return (((words >> np.uint64(12)).astype(np.float64) + 0.5) * 2.0**-52).reshape(shape)

    def normal(self, shape: tuple[int, ...], xp: ModuleType = np, *, start: int = 0, dtype: Any = np.float64) -> Array:
        """Standard normal values, in float64 or float32."""
        if xp is not np:
            return self._on_gpu(xp.empty(shape, dtype=dtype), start, is_normal=True)
        return scipy_module("special", np).ndtri(self.uniform(shape, start=start)).astype(dtype, copy=False)

    def truncated_normal(self, lower: Array, *, start: int = 0) -> Array:
        """One standard normal value above each lower bound."""
        xp = namespace(lower)
        special, uniform = scipy_module("special", xp), self.uniform(lower.shape, xp, start=start)
        # The tail's mass underflows beyond 37. There, x^2 / 2 - lower^2 / 2 is exponential to one part in 1,000.
        far = xp.sqrt(lower**2 - 2 * xp.log(uniform))
        return xp.where(lower < 35, -special.ndtri(uniform * special.ndtr(-lower)), far)

    def _philox(self, block: int) -> np.random.Philox:
        counter = np.array([block, self.step, self.chain, self.purpose], dtype=np.uint64)
        return np.random.Philox(counter=counter, key=np.array(self.key, dtype=np.uint64))

    def _on_gpu(self, out: Array, start: int, *, is_normal: bool) -> Array:
        address = *map(np.uint64, self.key), int(self.step), int(self.chain), int(self.purpose)
        launch, grid = program(namespace(out), __file__, T=out.dtype), blocks(out.size + 4, 1024)
        launch("draw", grid, 256, *address, int(start), out.size, int(is_normal), out)
        return out
