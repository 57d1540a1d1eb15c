"""Pictures. They need the extra `plot`.

Those of a fitted estimator draw on `ax`, by default a new one, and return it. Where the estimator has several targets
or more than two classes, `output` names the one to draw. Those of a decomposition have panels, and return a figure.
"""

from tnbayes.plot.decomposition import components, rank_selection
from tnbayes.plot.explanations import effect, importances, interaction, shapley
from tnbayes.plot.predictions import bands, calibration
from tnbayes.plot.training import history, lambdas, traces

__all__ = [
    "bands",
    "calibration",
    "components",
    "effect",
    "history",
    "importances",
    "interaction",
    "lambdas",
    "rank_selection",
    "shapley",
    "traces",
]
