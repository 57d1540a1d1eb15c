"""Pictures. Each function returns a matplotlib figure. They need the extra `plot`."""

from tnbayes.plot.decomposition import components, rank_selection

__all__ = ["components", "rank_selection"]
