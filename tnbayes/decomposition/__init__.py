"""CP decomposition of tensors that are dense, sparse, incomplete, or many."""

from tnbayes.decomposition.diagnostics import core_consistency, factor_match_score
from tnbayes.decomposition.fit import batched_parafac, non_negative_parafac, parafac, project
from tnbayes.decomposition.results import CPBatch, CPFit
from tnbayes.decomposition.selection import RankSelection, select_rank

__all__ = [
    "CPBatch",
    "CPFit",
    "RankSelection",
    "batched_parafac",
    "core_consistency",
    "factor_match_score",
    "non_negative_parafac",
    "parafac",
    "project",
    "select_rank",
]
