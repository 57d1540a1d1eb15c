"""The CUDA forms of the kernels. Each module launches the kernels of the `.cu` file beside it."""
