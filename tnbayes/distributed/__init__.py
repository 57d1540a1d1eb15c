"""Rows held by Dask. Its modules import Dask, so import them only once `backend.arrays.is_dask` has said yes."""
