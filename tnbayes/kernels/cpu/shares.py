"""Cutting a kernel's work into shares for threads."""

from itertools import pairwise

from tnbayes.backend.threads import Workers

SHARE_CYCLES = 500_000  # a smaller share is done before another thread has woken


def shares(n_items: int, cycles: float, workers: Workers) -> list[tuple[int, int]]:
    """Ranges of the items: a few for each thread, so that a slow thread holds nobody up."""
    count = max(1, min(n_items, int(cycles / SHARE_CYCLES), 4 * workers.count if workers.count > 1 else 1))
    count -= count % workers.count if count > workers.count else 0
    return list(pairwise(n_items * part // count for part in range(count + 1)))
