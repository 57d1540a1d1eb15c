"""Choose a rank for TensorLy's kinetic fluorescence data, which has holes, and plot the chemical components.

Needs matplotlib and TensorLy.
"""

import numpy as np
from tensorly.datasets import load_kinetic

import tnbayes as tb

data = load_kinetic()
tensor = np.ma.masked_array(data.tensor, data.missing_values_position)
tensor = tensor[np.setdiff1d(np.arange(len(tensor)), data.outlier_measurements_idx)]

selection = tb.select_rank(tensor, range(1, 6), non_negative=True, random_state=0)
print(selection)

tb.plot.rank_selection(selection).savefig("fluorescence_ranks.png")
names = ["measurement", "emission", "excitation", "time"]
tb.plot.components(selection.models[selection.best_rank], mode_names=names).savefig("fluorescence_components.png")
print("Saved fluorescence_ranks.png and fluorescence_components.png")
