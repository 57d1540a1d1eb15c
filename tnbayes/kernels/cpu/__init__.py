"""Numba forms of the kernels. They release the GIL, and allocate nothing: callers pass the workspace."""
