import numpy as np
import pytest

import tnbayes as tb
from tests.decomposition.cases import X
from tests.helpers import assert_close


def test_the_lines_are_the_model_and_text_stays_text():
    tensor, labels = X.copy(), [r"$\oops{", "$5 to $6", *"abcd"]
    tensor[:, 2] = np.nan
    with pytest.warns(UserWarning, match="missing"):
        cp = tb.parafac(tensor, 2)
    figure = tb.plot.components(cp, mode_names=[r"$\bad$", "b", "c"], ticks=[labels, np.linspace(1, 2, 7), None])
    figure.canvas.draw()
    drawn = [np.array([line.get_ydata() for line in panel.lines]).T for panel in figure.axes]
    assert_close(np.einsum("ir,jr,kr->ijk", *drawn)[:, [0, 1, 3]], X[:, [0, 1, 3]], 1e-6)
    assert np.isnan(drawn[1][2]).all()
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == labels
    assert figure.axes[1].lines[0].get_xdata()[-1] == 2
    with pytest.raises(ValueError, match=r"ticks\[0\] has 2"):
        tb.plot.components(cp, ticks=[[1, 2], None, None])


def test_rank_selection_draws_the_table():
    found = tb.select_rank(X, [1, 2], random_state=0)
    errors = tb.plot.rank_selection(found).axes[0]
    assert list(errors.lines[1].get_ydata()) == [row["held_out_error"] for row in found.table]
    assert errors.lines[-1].get_xdata()[0] == 2
