import numpy as np
import pytest

import tnbayes as tb
from tests.helpers import assert_close, normal
from tnbayes.backend.threads import Workers
from tnbayes.kernels import contractions
from tnbayes.tensor.tree import DimensionTree, memory_order


def tree_of(tensors, width, free, xp=np):
    tree = DimensionTree(*memory_order(tensors), width, free, Workers(1))
    for mode, columns in enumerate(tree.columns):
        columns[...] = xp.asarray(normal(*columns.shape, seed=mode))
    return tree


@pytest.mark.parametrize(
    ("shape", "width", "free"),
    [
        ((9, 7), 3, (0, 1)),
        ((30, 31, 32), 5, (0, 1, 2)),
        ((3, 40, 41), 20, (0, 1, 2)),
        ((12, 13, 14, 15), 4, (0, 2, 3)),
        ((3, 4, 3, 4, 3, 2), 9, range(6)),
        ((20, 21, 22), 700, (0, 1, 2)),  # too wide for one pass
    ],
)
@pytest.mark.parametrize("roll", [0, 1])
def test_each_product_sees_the_latest_columns(xp, shape, width, free, roll):
    order = np.roll(range(1, 1 + len(shape)), roll)
    tensors = normal(2, *shape)
    stored = xp.asarray(np.ascontiguousarray(tensors.transpose(0, *order))).transpose(0, *1 + np.argsort(order))
    tree = tree_of(stored, width, tuple(free), xp)
    for step, mode in enumerate(list(free) * 5):
        expected = tb.mttkrp(tensors[1], (None, [tb.to_numpy(columns)[1] for columns in tree.columns]), mode)
        assert_close(tree.mttkrp(mode)[1], expected)
        tree.columns[mode][...] = xp.asarray(normal(2, shape[mode], width, seed=step))


@pytest.mark.parametrize("shape", [(60,) * 3, (40,) * 4])
def test_a_pass_serves_all_modes_but_one(strict, monkeypatch, shape):
    passes = []
    monkeypatch.setattr(contractions, "contract_tensor", lambda *arguments: passes.append(arguments))
    tree = tree_of(strict.empty((1, *shape)), 2, tuple(range(len(shape))), strict)
    for mode in list(range(len(shape))) * (len(shape) - 1):
        tree.mttkrp(mode)
    assert len(passes) == len(shape)
