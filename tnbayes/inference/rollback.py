"""Taking back steps that went astray.

One row that is extreme in several columns can have a gradient that throws every weight off at once, for good.
"""

from collections import deque
from typing import Any

from tnbayes.backend import Array, namespace
from tnbayes.checkpoint import State, restored, stored

_LEAST_SHARE = 2.0**-8


class Rollback:
    """Keeps arrays as they were two rounds ago: damage done late in a round shows only in the next.

    Attributes:
        rate_share: of the learning rate. It halves each time that the arrays are restored.
    """

    def __init__(self, *arrays: Array) -> None:
        self._arrays, self._kept, self.rate_share = arrays, deque[tuple[list[Array], Any]](maxlen=2), 1.0

    def keep(self, *values: Any) -> None:
        """Call this before each round, with whatever else `restore` should return."""
        self._kept.append(([array.copy() for array in self._arrays], values))

    def state(self) -> State:
        return stored({"arrays": self._arrays, "kept": list(self._kept), "rate_share": self.rate_share})

    def go_on_from(self, state: State) -> None:
        xp = namespace(*self._arrays)
        self._set(restored(state["arrays"], xp))
        self._kept.extend(restored(state["kept"], xp))
        self.rate_share = state["rate_share"]

    def _set(self, copies: list[Array]) -> None:
        for array, copy in zip(self._arrays, copies, strict=True):
            array[...] = copy

    def restore(self) -> Any:
        if self.rate_share < _LEAST_SHARE:
            raise FloatingPointError("The fit diverged. Lower learning_rate, or use a bounded feature map.")
        copies, values = self._kept[0]
        self._set(copies)
        self._kept.clear()
        self.rate_share /= 2
        return values
