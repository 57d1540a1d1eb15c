import matplotlib
import pytest
from matplotlib import pyplot

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _close_figures():
    pyplot.close("all")  # those of the docs' snippets
    yield
    pyplot.close("all")
