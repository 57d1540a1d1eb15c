"""`tnbayes.kernels.triangular` with one pass a mode, at half the multiplications, where a fibre fits in registers."""

from collections.abc import Sequence

from tnbayes.backend import Array, namespace
from tnbayes.backend.cuda import blocks, program
from tnbayes.kernels import triangular as array_form

_LONGEST = 64


def colour(noise: Array, roots: Sequence[Array], mean: Array) -> Array:
    if any(root.ndim == 1 for root in roots) or max(mean.shape) > _LONGEST or not mean.flags.c_contiguous:
        return array_form.colour(noise, roots, mean)
    xp, after = namespace(noise), 1
    for mode, root in reversed(list(enumerate(roots))):
        size, shift = len(root), None if mode else mean
        launch, n = program(xp, __file__, T=noise.dtype, Length=size, After=after), noise.size // size
        launch("multiply", blocks(n, 128), 128, root, noise, n, shift)
        after *= size
    return noise
