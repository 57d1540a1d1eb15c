"""`tnbayes.kernels.khatri_rao`, with components in the lanes: NumPy is slow on an inner loop so short."""

from tnbayes.backend import Array
from tnbayes.kernels.cpu.jit import kernel
from tnbayes.kernels.cpu.simd import lanes_of, load_part, store_part


@kernel
def khatri_rao(left: Array, right: Array, out: Array) -> None:
    for b in range(len(out)):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                for r in range(0, out.shape[3], lanes_of(out)):
                    store_part(out, (b, i, j, r), load_part(left, (b, i, r)) * load_part(right, (b, j, r)))
