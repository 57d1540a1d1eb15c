"""The Khatri-Rao product of two matrices, for each of B pairs."""

from tnbayes.backend import Array, namespace


def khatri_rao(left: Array, right: Array, out: Array) -> None:
    """`out[b, i, j, r] = left[b, i, r] right[b, j, r]`. All are C-contiguous."""
    namespace(out).multiply(left[:, :, None], right[:, None], out=out)
