import numpy as np
import pytest

import tnbayes as tb
from tests import strict_cupy
from tests.helpers import run_python


def test_import_loads_no_heavy_library():
    heavy = "{'cupy', 'sklearn', 'tensorly', 'numba', 'matplotlib', 'dask', 'scipy'}"
    assert run_python(f"import sys, tnbayes; print({heavy} & set(sys.modules))") == "set()"


def test_public_names_resolve():
    assert all(getattr(tb, name) is not None for name in tb.__all__)
    assert not hasattr(tb, "no_such_name")


def test_the_stand_in_refuses_and_counts(strict):
    device = strict.asarray(np.ones(3))
    for refused in (lambda: np.asarray(device), lambda: device + np.ones(3), lambda: strict.exp(np.ones(3))):
        with pytest.raises(TypeError):
            refused()
    assert not hasattr(strict, "errstate")
    assert float(device.sum()) == device.get().sum()
    assert strict_cupy.counts == {"upload": 1, "download": 1, "sync": 2}
