import dask
import numpy as np
import pytest
from distributed.stealing import fast_tasks

from tests.helpers import assert_close, normal
from tnbayes.backend import shards
from tnbayes.backend.shards import each, first_rows, gathered, marginal, take, total
from tnbayes.distributed.futures import Futures

X = normal(200, 3)


@pytest.fixture(params=[2, 20])
def rows(client, request):
    blocks = np.split(X, np.sort(np.random.default_rng(0).choice(np.arange(1, 200), request.param - 1, replace=False)))
    return Futures.of_blocks([dask.delayed(block) for block in blocks], [len(block) for block in blocks])


def test_results_are_those_of_the_whole_table(rows):
    def sums(x, scale):
        return scale * x.T @ x, len(x)

    gram, count = total(sums, each(np.add, rows, 1), 2)
    assert_close(gram, sums(X + 1, 2)[0])
    assert count == len(rows) == 200
    assert np.array_equal(gathered(lambda x, first: first + np.arange(len(x)), rows, first_rows(rows)), np.arange(200))


def test_taking_rows_drops_empty_shards(rows):
    taken = take(rows, positions := np.array([0, 3, 4, 199]))
    assert np.array_equal(gathered(np.copy, taken), X[positions])
    assert len(taken) == 4
    assert min(taken.sizes) > 0


def test_a_marginal_is_exact_if_small_and_else_close(rows, monkeypatch):
    assert np.array_equal(np.sort(marginal(rows, 1)), np.sort(X[:, 1]))
    monkeypatch.setattr(shards, "STAND_IN_SIZE", 70)
    assert len(stand_in := marginal(rows, 1)) < 80
    assert np.median(stand_in) == pytest.approx(np.median(X[:, 1]), abs=0.15)


def test_shards_are_dealt_out_evenly(rows, client):
    total(len, rows)
    homes = [client.who_has(part)[part.key][0] for part in rows.parts]
    assert homes == homes[:2] * (len(homes) // 2)
    assert homes[0] != homes[1]


def test_no_task_may_be_stolen_from_its_rows(rows):
    assert {dask.utils.key_split(part.key) for part in each(np.abs, rows.regrouped()).parts} <= fast_tasks
