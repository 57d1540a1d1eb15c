"""The hot loops.

Each kernel has an array form, which runs on CuPy and is the oracle in tests. Those that need it have a Numba form for
the CPU too, in the module of the same name under `cpu`, which is imported on first use.
"""
