"""Small objects that, between them, hold every class and field that a file can.

`python -m tests.io.specimens` keeps them in a file of the present format, with what they predict. It overwrites
nothing: once released, a format's file stays for good.
"""

import json
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import tnbayes as tb
from tnbayes import features as f
from tnbayes.inference import Gibbs, MeanField, Structured
from tnbayes.likelihoods import Laplace, StudentT

FOLDER = Path(__file__).parent / "formats"

_i = np.arange(60)
TABLE = pd.DataFrame(
    {
        '$x_1 "é"': np.where(_i % 9 == 0, np.nan, np.sin(_i * _i)),
        "kind": np.array(["漢", "b\\", "a'"])[_i % 3],
        "day": pd.Timestamp("2020-02-28") + pd.to_timedelta(_i * 7 % 60, "D"),
    }
)
NUMBERS = np.c_[np.sin(_i * _i), np.cos(3 * _i)]
Y = NUMBERS[:, 0] + _i % 3 + 0.1 * np.sin(17 * _i)
NEW_TABLE = TABLE[:4].assign(kind=["漢", None, "new", "a'"])


@cache
def specimens():
    seed, short, first = {"random_state": 0}, {"max_iter": 20}, TABLE.columns[0]
    gibbs, maps = Gibbs(**short), {first: f.Spline(5), "day": f.Fourier(3, period=7.0)}
    quantized = [f.QuantizedFourier(2), f.QuantizedFourier(2, relative_period=3)]
    on_table = {
        "gibbs": (tb.BTNRegressor(2, maps, gibbs, **seed), Y),
        "structured": (tb.BTNRegressor(2, f.Polynomial(3), Structured(mean_rank=2, **short), **seed), np.c_[Y, -Y]),
        "als": (tb.KernelCPRegressor(2, f.GaussianBasis(4), 0.1, **short, **seed), Y),
        "classes": (tb.BTNClassifier(1, maps, gibbs, dtype=np.float32, **seed), np.array(["a", "é"])[1 * (Y > 1)]),
        "candidates": (tb.FeatureLearningRegressor([f.Cosine(3), f.GaussianBasis(3)], 2, 0.1, **short, **seed), Y),
    }
    on_numbers = {
        "mean field": (tb.BTNClassifier(2, f.Polynomial(3, unit_norm=False), MeanField(**short), **seed), _i % 3),
        "student": (tb.BTNRegressor(1, f.Polynomial(3), MeanField(**short), StudentT(3), **seed), Y),
        "laplace": (tb.BTNRegressor(1, f.Polynomial(3), Gibbs(n_chains=1, **short), Laplace(scale=1), **seed), Y),
        "sgd": (tb.KernelCPRegressor(2, f.Spline(4), 0.1, "sgd", **short, **seed), Y),
        "quantized": (tb.FeatureLearningRegressor(quantized, 1, solver="gibbs", **short, **seed), Y),
        "shared classes": (tb.FeatureLearningClassifier([f.Cosine(2)], 1, **short, **seed), Y > 1),
    }
    tensor, cp = Y.reshape(3, 4, 5), tb.random_cp((2, 3), 2, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # of such short fits
        return {
            **{name: model.fit(TABLE, y) for name, (model, y) in on_table.items()},
            **{name: model.fit(NUMBERS, y) for name, (model, y) in on_numbers.items()},
            "unfitted": tb.BTNClassifier(class_weight={1: 2.0}, random_state=np.random.default_rng(0)),
            "cp": cp,
            "parafac": tb.parafac(tensor, 2, n_iter_max=5, **seed),
            "selection": tb.select_rank(tensor, [1], n_starts=2, n_iter_max=5, **seed),
            "normal": tb.TensorNormal(cp.to_tensor(), [np.eye(2) + 1, np.arange(1.0, 4)]),
            "cp normal": tb.TensorNormal(cp, [np.ones(2), np.eye(3) + 0.5]),
        }


def results(specimen):
    """What users get from an object, as lists."""
    if isinstance(specimen, tb.TensorNormal):
        found = [specimen.log_prob(np.ones(specimen.shape)), specimen.sample(1, 0)]
    elif isinstance(specimen, tb.CPTensor):
        found = [specimen.to_tensor(), getattr(specimen, "errors", [])]
    elif hasattr(specimen, "best_rank"):
        return results(specimen.models[specimen.best_rank])
    elif not hasattr(specimen, "n_features_in_"):
        found = [specimen.random_state.bit_generator.state["state"]["state"] % 1000]
    else:
        X = NEW_TABLE if hasattr(specimen, "feature_names_in_") else 1.5 * NUMBERS[:4]
        found = [specimen.predict_proba(X) if hasattr(specimen, "classes_") else specimen.predict(X)]
        if hasattr(specimen, "noise_"):
            found += specimen.predict_interval(X)
    return [np.ravel(tb.to_numpy(values)).tolist() for values in found]


if __name__ == "__main__":
    from tnbayes.io.files import MIGRATIONS

    path = FOLDER / f"{1 + len(MIGRATIONS)}.tnb"
    if path.exists():
        raise SystemExit(f"{path} exists. Delete it only if no release has had that format.")
    FOLDER.mkdir(exist_ok=True)
    tb.save(specimens(), path)
    lines = (f"{json.dumps(name)}: {json.dumps(results(specimen))}" for name, specimen in specimens().items())
    path.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
