"""Rows held by Dask. Nothing here imports Dask until it is handed one of Dask's collections."""

from typing import Any


def is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__")
